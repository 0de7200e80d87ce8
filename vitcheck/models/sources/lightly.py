"""`lightly:<package>/<name>`: lightly-train's backbones.

Its model API is internal. Only this file uses it, and pyproject.toml holds it to a version range.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from vitcheck.core.spec import ModelSpec, Recipe
from vitcheck.core.text import listed
from vitcheck.errors import ModelError, suggest
from vitcheck.models.network import Network, Raw, downloading, random_weights
from vitcheck.models.sources import _recipes

# From each family's published image processor.
_DINOV3 = Recipe(fit="squash", crop_fraction=1.0, interpolation="bilinear")
_SIBLINGS = {
    "dinov2": ("vits14", "vits14-noreg", "vitb14", "vitb14-noreg"),
    "dinov3": ("vitt16", "vitt16plus", "vits16", "vits16plus", "vitb16"),
}


def _helpers() -> Any:
    os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")
    from lightly_train._models import package_helpers

    return package_helpers


def names() -> list[str]:
    """The DINO families. The other packages that it wraps have sources of their own."""
    return [name for name in _helpers().list_model_names() if name.startswith(tuple(_SIBLINGS))]


def labels(spec: ModelSpec) -> list[str]:
    """It holds backbones only."""
    return []


def load(spec: ModelSpec) -> Network:
    channels = len(spec.preprocess.get("bands") or "RGB")
    wrapped = _build(spec, channels)
    family, _, name = spec.target.partition("/")
    network = _network(wrapped, spec.target, assumed=bool(spec.checkpoint))
    network = replace(network, channels=spec.args.get("in_chans", channels))
    if "sat493m" in f"{name} {spec.args.get('weights')}" or spec.args.get("is_sat493m_weights"):
        satellite = replace(_DINOV3, mean=_recipes.SATELLITE_MEAN, std=_recipes.SATELLITE_STD)
        network = replace(network, recipe=satellite)
    if spec.checkpoint:
        return network
    if ("notpretrained" in name or name.startswith("_")) and not spec.args.get("weights"):
        note = f"its weights are random, and differ on each run: {name} is an untrained model"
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
            return _helpers().get_wrapped_model(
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


def adopt(module: Any, spec: ModelSpec) -> Network:
    wrapped = _helpers().get_wrapped_model(module, 3)
    family = "dinov3" if "dinov3" in type(wrapped).__module__ else "dinov2"
    return _network(wrapped, family, assumed=True)


def _network(wrapped: Any, name: str, *, assumed: bool) -> Network:
    family = name.partition("/")[0]
    wrapper = type(wrapped)

    def forward(module: torch.nn.Module, images: torch.Tensor) -> Raw:
        # The wrapper has buffers of its own, which TIPSv2 reads.
        raw: Raw = wrapper(module).to(images.device).forward_features(images)
        return raw

    def siblings() -> Iterator[tuple[str, dict[str, tuple[int, ...]]]]:
        for sibling in _SIBLINGS.get(family, ()):
            model = (
                _helpers()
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
        patch_size=wrapped.patch_size() if hasattr(wrapped, "patch_size") else None,
        libraries=("lightly-train",),
        siblings=siblings,
    )
