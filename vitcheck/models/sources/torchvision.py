"""`torchvision:<name>`: torchvision's classifiers, detectors and segmenters."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torchvision import models

from vitcheck.errors import ModelError, suggest
from vitcheck.models.network import Network, Raw, downloading, shapes_of, tapped, tokens_to_grid
from vitcheck.models.sources import _recipes, _torchvision_whole
from vitcheck.spec import ModelSpec, Recipe

_RENORMALISING = ("googlenet", "inception_v3")
"""Their builders turn `transform_input` on only when they load the published weights."""


def names() -> list[str]:
    kinds = (models, models.detection, models.segmentation)
    return [name for kind in kinds for name in models.list_models(module=kind)]


def labels(spec: ModelSpec) -> list[str]:
    """The classes' names, with no download."""
    categories = _weights(spec).meta["categories"]
    return list(categories) if _classifies(spec) else []


def _classifies(spec: ModelSpec) -> bool:
    return spec.target in models.list_models(module=models)


def _weights(spec: ModelSpec) -> Any:
    if spec.target not in names():
        raise ModelError(f"torchvision has no {spec.target!r}. {suggest(spec.target, names())}")
    choices = models.get_model_weights(spec.target).__members__
    if spec.weights and spec.weights not in choices:
        raise ModelError(
            f"{spec.target} has no weights {spec.weights!r}. {suggest(spec.weights, choices)}"
        )
    return choices[spec.weights or "DEFAULT"]


def load(spec: ModelSpec) -> Network:
    weights = _weights(spec)
    if spec.checkpoint and spec.target in _RENORMALISING and "transform_input" not in spec.args:
        return _as_published(spec, weights)
    if spec.checkpoint:
        usual: dict[str, Any] = {} if _classifies(spec) else {"weights_backbone": None}
        if spec.target.startswith("vit_"):
            usual["image_size"] = weights.meta["min_size"][0]
        module = models.get_model(spec.target, weights=None, **usual | dict(spec.args))
    else:
        with downloading("torchvision"):
            module = models.get_model(spec.target, weights=weights, progress=False, **spec.args)
    return _network(module, weights, assumed=bool(spec.checkpoint and not spec.weights))


def _as_published(spec: ModelSpec, weights: Any) -> Network:
    # The published GoogLeNet drops the auxiliary heads that its file holds.
    defaults = {
        "transform_input": True,
        "init_weights": False,
        "aux_logits": spec.target != "googlenet",
    }
    module = models.get_model(spec.target, weights=None, **{**defaults, **spec.args})
    network = _network(module, weights, assumed=not spec.weights)
    note = (
        "transform_input is on, as in the published model; for weights trained from scratch, "
        "set `args: {transform_input: false}`"
    )
    return replace(
        network,
        convert=None if module.aux_logits else _without_auxiliary_heads,
        notes=(*network.notes, note),
    )


def _without_auxiliary_heads(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {key: value for key, value in state.items() if not key.startswith(("aux1.", "aux2."))}


def adopt(module: Any, spec: ModelSpec) -> Network:
    if spec.prefix == "torchvision":
        return _network(module, _weights(spec), assumed=not spec.weights)
    is_vit = isinstance(module, models.VisionTransformer)
    usual = models.ViT_B_16_Weights if is_vit else models.ResNet18_Weights
    return _network(module, usual.IMAGENET1K_V1, assumed=True)


def _network(module: Any, weights: Any, *, assumed: bool) -> Network:
    if hasattr(module, "backbone"):
        published = weights.meta["categories"] if "COCO" in weights.name else None
        return _torchvision_whole.network(module, getattr(module, "labels", published))
    preset = weights.transforms()
    is_vit = isinstance(module, models.VisionTransformer)
    recipe = Recipe(
        size=preset.crop_size[0],
        crop_fraction=preset.crop_size[0] / preset.resize_size[0],
        rounding="round",
        interpolation=preset.interpolation.value,
        mean=tuple(preset.mean),
        std=tuple(preset.std),
    )
    found = _recipes.difference(recipe, preset(_recipes.picture()))
    convolutions = (part for part in module.modules() if isinstance(part, torch.nn.Conv2d))
    return Network(
        module,
        _forward,
        recipe=replace(recipe, size=module.image_size) if is_vit else recipe,
        recipe_assumed=assumed,
        patch_size=module.patch_size if is_vit else None,
        fixed_size=is_vit,
        labels=weights.meta["categories"],
        libraries=("torchvision",),
        siblings=_vits if is_vit else None,
        channels=next((first.in_channels for first in convolutions), None),
        notes=_recipes.note("torchvision's transform", found),
    )


def _vits() -> Iterator[tuple[str, dict[str, tuple[int, ...]]]]:
    for name in models.list_models(module=models, include="vit_*"):
        yield f"torchvision:{name}", shapes_of(functools.partial(models.get_model, name))


def _forward(module: Any, images: torch.Tensor) -> Raw:
    if isinstance(module, models.VisionTransformer):
        with tapped(module.encoder) as seen:
            logits = module(images)
        side = module.image_size // module.patch_size
        return {"logits": logits, **tokens_to_grid(seen[1], side, side)}
    if isinstance(module, models.ShuffleNetV2):  # it pools with no layer
        with tapped(module.conv5) as seen:
            return {"logits": module(images), "features": seen[1]}
    if not hasattr(module, "avgpool"):
        return {"logits": module(images)}
    with tapped(module.avgpool) as seen:
        logits = module(images)
    return {"logits": logits, "features": seen[0][0]}
