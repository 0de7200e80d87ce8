"""What the dense tasks share: reading a network at several strides, as a neck would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vitcheck.checks.base.check import NotApplicableError
from vitcheck.errors import ModelError
from vitcheck.golden import ALL_IMAGES
from vitcheck.lazy import torch
from vitcheck.metrics import sketch
from vitcheck.metrics.basics import unit
from vitcheck.tasks.base.task import Task

if TYPE_CHECKING:
    from vitcheck.models.model import Model

COARSE = 20
"""A stride of 32 reads as less where it does not divide the size."""
LEVEL_WIDTH = 128
"""Each map is projected to this, so that a wide network takes no more room than a ViT."""
MAX_CELLS = 48 * 48
"""A finer map is left out, for the same reason."""


def basis(model: Model) -> dict[str, list[int]]:
    """What a baseline must know of how the model was read."""
    return {"strides": model.strides} if len(model.strides) > 1 else {}


def verify_comparable(task: Task[Any]) -> None:
    """An export shows only its last map, and would lose for want of the finer ones."""
    model, spec = task.model, task.model.spec
    entry = task.context.goldens.entry(task.spec.name, ALL_IMAGES) if spec.golden_of else None
    finer = entry and "strides" in entry.data.get("basis", {}) and not basis(model)
    if finer and not task.options.floors():
        raise NotApplicableError(
            f"{task.spec.name} was not scored: only its last map can be read, and the baseline of "
            f"{spec.golden_of} rests on finer ones"
        )
    if spec.reference or not (spec.started_from or spec.teachers) or model.strides[0] < COARSE:
        return
    if not any(isinstance(part, torch.nn.Conv2d) for part in model.network.module.modules()):
        raise ModelError(
            f"only its last map, at a stride of {model.strides[0]}, can be read, so it cannot be "
            "set beside other networks on boxes or masks. Give the model that it was exported from"
        )


def hypercolumns(levels: Sequence[torch.Tensor]) -> torch.Tensor:
    """Each cell of the finest map, with every map's vector there (Hariharan et al., 1411.5752).

    `(D, h, w)` maps from fine to coarse `-> (h, w, D')`. Each map counts equally.
    """
    used = [each for each in levels[:-1] if each[0].numel() <= MAX_CELLS] + [levels[-1]]
    narrow = (sketch.project(each.movedim(0, -1), LEVEL_WIDTH).movedim(-1, 0) for each in used)
    enlarged = (
        torch.nn.functional.interpolate(each[None], used[0].shape[1:], mode="bilinear")[0]
        for each in narrow
    )
    return torch.cat([unit(each.movedim(0, -1)) for each in enlarged], -1)
