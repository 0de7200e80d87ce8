"""A linear detector on frozen features, fitted in closed form by ridge regression.

A cell of the finest map reads every map at its own centre, and predicts its `CellTargets`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vitcheck.lazy import torch
from vitcheck.metrics import box_coding
from vitcheck.metrics.average_precision import Detections, TrueBoxes

Levels = Sequence["torch.Tensor"]
"""One image's `(D, h, w)` maps, from fine to coarse."""

PENALTY = 0.5
"""On features of unit variance, beside the mean squared error."""
CELLS = 256
"""The most cells that an image gives from inside its boxes, and again from outside them."""


class _Ridge:
    """A weighted regression, held as sums whose size does not depend on the number of rows."""

    def __init__(self, features: int, targets: int, device: torch.device) -> None:
        exact = torch.device("cpu") if device.type == "mps" else device  # MPS has no float64
        self.sums = torch.zeros(features + 1, features + 1 + targets, device=exact).double()

    def add(self, rows: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor) -> None:
        rows = torch.nn.functional.pad(rows, (0, 1), value=1)
        self.sums += ((rows.T * weights) @ torch.cat([rows, targets], 1)).to(self.sums.device)

    def solve(self) -> torch.Tensor:
        """`(features + 1, targets)`, with the bias last."""
        width = len(self.sums) - 1
        moments = self.sums / self.sums[width, width].clamp_min(1e-9)
        means = moments[width]
        centred = moments[:width] - means[:width, None] * means
        covariance, with_targets = centred[:, :width], centred[:, width + 1 :]
        variances = covariance.diagonal().clamp_min(0)
        penalties = PENALTY * (variances + 1e-4 * variances.median()) + 1e-12
        slopes = torch.linalg.solve(covariance + penalties.diag(), with_targets)
        return torch.cat([slopes, (means[width + 1 :] - means[:width] @ slopes)[None]]).float()


@dataclass(frozen=True)
class LinearDetector:
    weights: torch.Tensor
    """`(features + 1, classes + 4)`"""
    origin: torch.Tensor

    def detect(self, levels: Levels) -> Detections:
        widths, grid = [len(level) for level in levels], _grid(levels)
        parts = zip(levels, self.weights[:-1].split(widths), self.origin.split(widths), strict=True)
        found = self.weights[-1]
        for level, slopes, origin in parts:
            coarse = torch.einsum("dhw,dk->khw", level - origin[:, None, None], slopes)
            fine = torch.nn.functional.interpolate(coarse[None], grid, mode="bilinear")
            found = found + fine[0].flatten(1).T
        return box_coding.decode(found[:, :-4], found[:, -4:], grid)


class BoxProbe:
    def __init__(self, first: Levels, classes: int) -> None:
        # Sums of squares lose their precision unless the features are near zero.
        self._origin = torch.cat([level.mean((1, 2)) for level in first])
        width, device = len(self._origin), self._origin.device
        self._classes = classes
        self._heat, self._sides = _Ridge(width, classes, device), _Ridge(width, 4, device)

    def add(self, levels: Levels, truth: TrueBoxes, sign: int = 1) -> None:
        """Learn from an image or, with a `sign` of -1, forget it."""
        grid, device = _grid(levels), self._origin.device
        targets = box_coding.encode(truth, grid, self._classes)
        central = targets.heat.amax(1)
        order = torch.randperm(len(central), generator=torch.Generator().manual_seed(0))
        inside = order[central[order] > 0][:CELLS]
        outside = order[(central[order] == 0) & targets.counts[order]][:CELLS]
        cells = torch.cat([inside, outside])
        points = (2 * box_coding.centres(grid)[cells] - 1)[None, None].to(device)
        rows = torch.cat([_read(level, points) for level in levels]).T - self._origin
        signs = torch.full((len(cells),), float(sign), device=device)
        self._heat.add(rows, targets.heat[cells].to(device), signs)
        self._sides.add(
            rows[: len(inside)], targets.sides[inside].to(device), sign * central[inside].to(device)
        )

    def fit(self) -> LinearDetector:
        weights = torch.cat([self._heat.solve(), self._sides.solve()], 1)
        return LinearDetector(weights.to(self._origin.device), self._origin)


def _grid(levels: Levels) -> box_coding.Grid:
    return levels[0].shape[1], levels[0].shape[2]


def _read(level: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """`(D, points)`, bilinearly. Points are kept within the outer cells' centres."""
    edge = 1 - 1 / torch.tensor([level.shape[2], level.shape[1]], device=level.device)
    within = points.clamp(-edge, edge)
    return torch.nn.functional.grid_sample(level[None], within, align_corners=False)[0, :, 0]
