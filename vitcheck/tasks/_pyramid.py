"""What the dense tasks share: reading a network at several strides, as a neck would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vitcheck.errors import ModelError
from vitcheck.lazy import torch
from vitcheck.metrics import sketch
from vitcheck.metrics.basics import unit

if TYPE_CHECKING:
    from vitcheck.models.model import Model

LEVEL_WIDTH = 128
"""Each map is projected to this, so that a wide network takes no more room than a ViT."""
MAX_CELLS = 48 * 48
"""A finer map is left out, for the same reason."""


def verify_comparable(model: Model) -> None:
    """An export shows only its last map, and would lose for want of the finer ones."""
    spec = model.spec
    if spec.reference or not (spec.started_from or spec.teachers) or model.strides[0] < 32:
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
