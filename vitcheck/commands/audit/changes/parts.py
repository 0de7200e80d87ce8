"""Faults after the backbone: in a whole model's neck, its heads, and what they give."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vitcheck.commands.audit.changes.base import Change, ModelMutator, need
from vitcheck.metrics import output_sketch
from vitcheck.models.anatomy import Part
from vitcheck.models.model import Model
from vitcheck.models.network import Raw


def _in_part(part: Part, alter: Callable[[Tensor, Tensor], Tensor], mutator: ModelMutator) -> Model:
    """`alter` makes each matrix anew from itself and from noise of its shape."""
    module, stream = mutator.copy(), torch.Generator().manual_seed(0)
    matrices = [
        weight
        for name, weight in module.named_parameters()
        if weight.ndim > 1 and mutator.model.part_of(name) == part
    ]
    for weight in need(matrices, f"{part} after a backbone"):
        weight.data = alter(weight.data, torch.randn(weight.shape, generator=stream).to(weight))
    return mutator.with_module(module)


def _each_image(
    alter: Callable[[Tensor], Tensor], names: list[str], mutator: ModelMutator
) -> Model:
    def altered(raw: Raw) -> dict[str, Any]:
        found = {name: [alter(own) for own in raw[name]] for name in names}
        return {k: v if isinstance(raw[k], list) else torch.stack(v) for k, v in found.items()}

    return mutator.with_outputs(altered)


def _outputs(mutator: ModelMutator) -> dict[str, output_sketch.OutputSketch]:
    others = need(mutator.model.canary.others, "output besides features and logits")
    return output_sketch.capture(others[0], mutator.model.recipe.shape)


def _floats(alter: Callable[[Tensor], Tensor], mutator: ModelMutator) -> Model:
    names = [name for name, each in _outputs(mutator).items() if each.shape and not each.discrete]
    return _each_image(alter, names, mutator)


def _reordered(mutator: ModelMutator) -> Model:
    names = [name for name, each in _outputs(mutator).items() if each.is_list]
    return _each_image(lambda rows: rows.flip(0), need(names, "list of detections"), mutator)


_IN_WEIGHTS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "weights-zero": ("are zero", lambda weight, _: torch.zeros_like(weight)),
    "unloaded": ("are not loaded", lambda weight, noise: noise * (3 * weight[0].numel()) ** -0.5),
    "noise-0.01": (
        "get noise of 1% of their spread",
        lambda weight, noise: weight + 0.01 * weight.std(correction=0) * noise,
    ),
}
_PARTS: tuple[Part, ...] = ("neck", "head")

CHANGES = (
    *(
        Change(
            f"{part}-{name}",
            part,
            f"The {part}'s matrices {what}",
            partial(_in_part, part, alter),
        )
        for part in _PARTS
        for name, (what, alter) in _IN_WEIGHTS.items()
    ),
    Change(
        "outputs-scaled",
        "head",
        "Boxes, masks and the like are 1% too large",
        partial(_floats, lambda values: values * 1.01),
    ),
    Change(
        "outputs-reversed",
        "head",
        "Boxes, masks and the like are reversed along their last axis",
        partial(_floats, lambda values: values.flip(-1)),
    ),
)
HARMLESS = (Change("detection-order", "harmless", "The detections are reversed", _reordered),)
