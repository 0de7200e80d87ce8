"""`lightly:<package>/<name>`: lightly-train's backbones.

Its model API is internal, so pyproject.toml holds it to a version range.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from vitcheck.errors import ModelError, suggest
from vitcheck.models.network import Network, Raw, downloading, random_weights
from vitcheck.models.sources import _recipes
from vitcheck.spec import ModelSpec, Recipe
from vitcheck.text import listed

FINE_TUNED = "fine-tuned"
# From each family's published image processor.
_DINOV3 = Recipe(fit="squash", crop_fraction=1.0, interpolation="bilinear")
_SEED = 7919
_SIBLINGS = {
    "dinov2": ("vits14", "vits14-noreg", "vitb14", "vitb14-noreg"),
    "dinov3": ("vitt16", "vitt16plus", "vits16", "vits16plus", "vitb16"),
}


def package_helpers() -> Any:
    """Imports the library, with its telemetry off."""
    os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    from lightly_train._models import package_helpers as helpers

    return helpers


def names() -> list[str]:
    """Its own families. The other packages that it wraps have sources of their own."""
    packages = map(package_helpers().get_package, (*_SIBLINGS, "edgecrafter"))
    return sorted(name for package in packages for name in package.list_model_names())


def backbone_of(init_args: Mapping[Any, Any]) -> tuple[str, dict[str, Any]] | None:
    """A fine-tuned task model's backbone and its arguments. PicoDet's is not a model by itself."""
    name = str(init_args.get("model_name") or init_args.get("model") or "")
    args = dict(init_args.get("backbone_args") or {})
    if "ltdetr" in name:
        package_helpers()
        from lightly_train._task_models.ltdetr_instance_segmentation import config as masks
        from lightly_train._task_models.ltdetr_object_detection import config as boxes

        registry = (
            masks.LTDETR_SEG_MODEL_REGISTRY if "-seg" in name else boxes.LTDETR_MODEL_REGISTRY
        )
        with suppress(KeyError):
            name = registry.get(alias=name)().backbone_name
        if patch := init_args.get("patch_size"):
            args.setdefault("patch_size", patch)
    name = re.sub(r"-(eomt|ltdetr|linear|classification|semantic-segmentation)\b.*", "", name)
    return (name, args) if "/" in name and not name.startswith("picodet") else None


def is_published_task_model(name: str) -> bool:
    package_helpers()
    from lightly_train._task_models import task_model_helpers

    return name in task_model_helpers.DOWNLOADABLE_MODEL_URL_AND_HASH


def labels(spec: ModelSpec) -> list[str]:
    """It holds backbones only."""
    return []


def load(spec: ModelSpec) -> Network:
    if spec.target == FINE_TUNED:
        from vitcheck.models.sources import _lightly_fine_tuned

        return _lightly_fine_tuned.load(spec)
    family, _, name = spec.target.partition("/")
    if family in ("ultralytics", "rfdetr"):  # these packages would run the pickle of their weights
        raise ModelError(f"name this model as {family}:{name}")
    channels = len(spec.preprocess.get("bands") or "RGB")
    # EdgeCrafter's published weights leave out its last projection, which must not vary.
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(_SEED)
        wrapped = _build(spec, channels)
    network = _network(wrapped, spec.target, assumed=bool(spec.checkpoint))
    network = replace(network, channels=spec.args.get("in_chans", channels))
    if "sat493m" in f"{name} {spec.args.get('weights')}" or spec.args.get("is_sat493m_weights"):
        satellite = replace(_DINOV3, mean=_recipes.SATELLITE_MEAN, std=_recipes.SATELLITE_STD)
        network = replace(network, recipe=satellite)
    if spec.checkpoint:
        return network
    if ("notpretrained" in name or name.startswith("_")) and not spec.args.get("weights"):
        note = f"its weights are random: {name} is an untrained model"
        return replace(network, notes=(note,))
    if family.startswith("dino"):
        return network
    # The packages that it wraps start from random weights unless `args:` says otherwise.
    unfilled = random_weights(network.module, _build(spec, channels).get_model())
    if 2 * len(unfilled) > sum(weight.ndim > 1 for weight in network.module.parameters()):
        published = f", or use {family}:{name} for the published ones"
        raise ModelError(
            f"lightly-train gives {spec.target} random weights. Name yours with `checkpoint:`"
            f"{published if family in ('timm', 'torchvision') else ''}."
        )
    notes = (f"some of its weights are random: {listed(sorted(unfilled), 5)}",) if unfilled else ()
    return replace(network, notes=notes)


def _build(spec: ModelSpec, channels: int) -> Any:
    try:
        with downloading("lightly-train"):
            return package_helpers().get_wrapped_model(
                spec.target,
                channels,
                model_args=dict(spec.args) or None,
                load_weights=not spec.checkpoint,
            )
    except (KeyError, ValueError) as error:
        if spec.target in names() or "input channels" in str(error):
            raise
        raise ModelError(
            f"lightly-train has no {spec.target!r}. {suggest(spec.target, names())}"
        ) from error


def adopt(module: Any, spec: ModelSpec | None) -> Network:
    wrapped = package_helpers().get_wrapped_model(module, 3)
    family = "dinov3" if "dinov3" in type(wrapped).__module__ else "dinov2"
    return _network(wrapped, "edgecrafter" if wrapped is module else family, assumed=True)


def _network(wrapped: Any, name: str, *, assumed: bool) -> Network:
    family = name.partition("/")[0]
    wrapper, is_own_wrapper = type(wrapped), wrapped.get_model() is wrapped
    patch = getattr(wrapped, "patch_size", None)

    def forward(module: Any, images: torch.Tensor) -> Raw:
        raw: Raw = (module if is_own_wrapper else wrap(module, images)).forward_features(images)
        return raw

    def wrap(module: torch.nn.Module, images: torch.Tensor) -> Any:
        """Anew on each pass, as the module may be a copy. It must not change the module's mode."""
        modes = {part: part.training for part in module.modules()}
        made = wrapper(module)
        made.training = modes[module]
        for part, training in modes.items():
            if part.training != training:
                part.training = training
        for name, buffer in made.named_buffers(recurse=False):  # TIPSv2 reads them
            setattr(made, name, buffer.to(images.device))
        return made

    def siblings() -> Iterator[tuple[str, dict[str, tuple[int, ...]]]]:
        for sibling in _SIBLINGS.get(family, ()):
            model = (
                package_helpers()
                .get_wrapped_model(f"{family}/{sibling}", 3, load_weights=False)
                .get_model()
            )
            yield (
                f"lightly:{family}/{sibling}",
                {k: tuple(v.shape) for k, v in model.state_dict().items()},
            )

    own_normalisation = name.endswith("-tipsv2") or family not in _SIBLINGS
    return Network(
        wrapped.get_model(),
        forward,
        recipe=_DINOV3 if family == "dinov3" else Recipe(),
        recipe_assumed=assumed or own_normalisation,
        patch_size=patch() if callable(patch) else patch,
        libraries=("lightly-train",),
        siblings=siblings,
    )
