"""`lightly:<package>/<name>`: lightly-train's backbones.

Its model API is internal, so pyproject.toml holds it to a version range.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from vitcheck.errors import ModelError, suggest
from vitcheck.models.network import Network, downloading, random_weights
from vitcheck.models.sources import _recipes
from vitcheck.models.sources._lightly_backbones import DINOV3, SIBLINGS, network_of, package_helpers
from vitcheck.models.sources._lightly_backbones import adopt as adopt
from vitcheck.spec import ModelSpec
from vitcheck.text import listed

FINE_TUNED = "fine-tuned"
_SEED = 7919


def names() -> list[str]:
    """Its own families. The other packages that it wraps have sources of their own."""
    packages = map(package_helpers().get_package, (*SIBLINGS, "edgecrafter"))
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
    network = network_of(wrapped, spec.target, assumed=bool(spec.checkpoint))
    network = replace(network, channels=spec.args.get("in_chans", channels))
    if "sat493m" in f"{name} {spec.args.get('weights')}" or spec.args.get("is_sat493m_weights"):
        satellite = replace(DINOV3, mean=_recipes.SATELLITE_MEAN, std=_recipes.SATELLITE_STD)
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
