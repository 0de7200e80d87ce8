"""Boxes as what each cell of a grid predicts, and back, as in FCOS (Tian et al., 2019)."""

from __future__ import annotations

from dataclasses import dataclass

from vitcheck.lazy import torch
from vitcheck.metrics import basics
from vitcheck.metrics.average_precision import MIN_IOU, Detections, TrueBoxes

Grid = tuple[int, int]

MAX_DETECTIONS = 100
"""In one image, as in COCO."""
_CANDIDATES = 1000


@dataclass(frozen=True)
class CellTargets:
    """For the `N` cells of one image, row by row."""

    heat: torch.Tensor
    """`(N, classes)`: how central the cell is in a box of each class, from 0 to 1."""
    sides: torch.Tensor
    """`(N, 4)`: the logarithm of its distance to each side of that box, plus one cell."""
    counts: torch.Tensor
    """`(N,)`: False where only an ignored box lies."""


def centres(grid: Grid) -> torch.Tensor:
    """`(N, 2)`: x and y, as shares of the image."""
    return basics.centres(grid, torch.device("cpu")).flip(1)


def _cell(grid: Grid) -> torch.Tensor:
    return 1 / torch.tensor([grid[1], grid[0]] * 2)


def encode(truth: TrueBoxes, grid: Grid, classes: int) -> CellTargets:
    """A cell belongs to the box in which it is most central. Even a tiny box has a cell."""
    points = centres(grid)[:, None]
    corners, ignored = torch.from_numpy(truth.corners).float(), torch.from_numpy(truth.ignored)
    distances = torch.cat([points - corners[:, :2], corners[:, 2:] - points], 2)
    masked = (distances[:, ignored].amin(2) > 0).any(1)
    distances, labels = distances[:, ~ignored], torch.from_numpy(truth.classes)[~ignored]
    heat, cells = torch.zeros(len(points), classes), torch.arange(len(points))
    if not len(labels):
        return CellTargets(heat, torch.zeros(len(points), 4), ~masked)
    before, after = distances.split(2, 2)
    balance = before.minimum(after).clamp_min(0) / before.maximum(after).clamp_min(1e-9)
    central = balance.prod(2).sqrt()
    central[(before - after).square().sum(2).argmin(0), torch.arange(len(labels))] = 1
    best, owner = central.max(1)
    heat[cells, labels[owner]] = best
    sides = (distances[cells, owner] + _cell(grid)).clamp_min(1e-4).log()
    return CellTargets(heat, sides, ~masked | (best > 0))


def corners_of(sides: torch.Tensor, grid: Grid) -> torch.Tensor:
    """`(..., N, 4)`: the box that each cell predicts."""
    points = centres(grid).to(sides.device)
    before, after = (sides.clamp_max(1).exp() - _cell(grid).to(sides.device)).split(2, -1)
    return torch.cat([points - before, points + after], -1)


def decode(heat: torch.Tensor, sides: torch.Tensor, grid: Grid) -> Detections:
    """Non-maximum suppression. A box that stays is the weighted mean of those that overlap it."""
    from torchvision.ops import batched_nms, box_iou

    confidence, order = heat.flatten().sort(descending=True, stable=True)
    confidence, order = confidence[:_CANDIDATES].cpu(), order[:_CANDIDATES].cpu()
    confidence, order = confidence[confidence > 0], order[confidence > 0]
    labels = order % heat.shape[1]
    corners = corners_of(sides.cpu(), grid).clamp(0, 1)[order // heat.shape[1]]
    corners[:, 2:] = corners[:, 2:].maximum(corners[:, :2] + 1e-4)
    # By rank, so that ties fall the same way everywhere.
    ranks = -torch.arange(len(order)).float()
    kept = batched_nms(corners, ranks, labels, MIN_IOU)[:MAX_DETECTIONS]
    alike = (box_iou(corners[kept], corners) > MIN_IOU) & (labels[kept, None] == labels)
    votes = alike * confidence
    merged = votes @ corners / votes.sum(1, keepdim=True)
    return Detections(merged.numpy(), labels[kept].numpy(), confidence[kept].numpy())
