"""From the tensors that a library returns to vitcheck's form of a prediction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from vitcheck.errors import NotFiniteError
from vitcheck.inference.predictions import (
    LOWEST_CONFIDENCE,
    MASK_CONFIDENCE,
    MASK_SIDE,
    ClassMap,
    Objects,
)
from vitcheck.models.network import named_outputs

BOXES_ONLY = "only its boxes are scored against labels, and not its {}"


def objects(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    labels: torch.Tensor,
    mask: Callable[[int], torch.Tensor] | None = None,
    keypoints: torch.Tensor | None = None,
) -> Objects:
    """`boxes` `(N, 4)` are in the photo's pixels. `mask` gives a row's `(H, W)` flags over it."""
    refuse_nan(scores)
    order = scores.argsort(descending=True, stable=True)
    order = order[scores[order] >= LOWEST_CONFIDENCE]
    boxes, scores = boxes[order].float(), scores[order].float()
    crops = None
    if mask is not None:
        crops = torch.zeros(len(order), MASK_SIDE, MASK_SIDE, dtype=torch.bool)
        for row in range(int((scores >= MASK_CONFIDENCE).sum())):
            crops[row] = _within(mask(int(order[row])), boxes[row])
    return Objects(
        boxes.cpu().numpy(),
        scores.cpu().numpy(),
        labels[order].long().cpu().numpy(),
        None if crops is None else crops.numpy(),
        None if keypoints is None else keypoints[order].float().cpu().numpy(),
    )


def _within(mask: torch.Tensor, box: torch.Tensor) -> torch.Tensor:
    steps = (torch.arange(MASK_SIDE, device=box.device) + 0.5) / MASK_SIDE
    columns, rows = (
        box[axis].lerp(box[axis + 2], steps).long().clamp(0, side - 1)
        for axis, side in enumerate(mask.shape[::-1])
    )
    return mask[rows][:, columns]


def outlined(masks: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor) -> Objects:
    """For a model that gives masks and no boxes. An empty mask is no object."""
    from torchvision.ops import masks_to_boxes

    seen = masks.flatten(1).any(1)
    masks = masks[seen]
    boxes = masks_to_boxes(masks).float()
    boxes[:, 2:] += 1  # it gives the last pixel's index, and not its far edge
    return objects(boxes, scores[seen], labels[seen], lambda row: masks[row])


def class_map(classes: torch.Tensor) -> ClassMap:
    return ClassMap(classes.int().cpu().numpy())


def refuse_nan(output: Any) -> None:
    """A threshold or an argmax would turn NaN into a plausible answer."""
    for value in named_outputs(output, 0).values():
        if isinstance(value, torch.Tensor) and value.isnan().any():
            raise NotFiniteError


@contextmanager
def refusing_nan(layers: Iterable[torch.nn.Module]) -> Iterator[None]:
    """For a library that decodes its outputs before we see them."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda *call: refuse_nan(call[2])))
        yield
