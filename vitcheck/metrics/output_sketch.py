"""Small goldens of any tensors that a model gives for one image, with no decoder for each task.

A tensor is either a list of detections, whose order means nothing, or dense, like a mask. Each
channel is measured against its own size, or boxes in pixels would drown scores below 1.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitcheck.inference.outputs import Tensors
from vitcheck.lazy import torch
from vitcheck.metrics import detection_lists, sketch
from vitcheck.metrics.basics import TINY, relative_error
from vitcheck.spec import Shape

DENSE_WIDTH, ROW_WIDTH = 256, 8
MAX_DETECTIONS, MAX_COLUMNS = 1000, 64
SMALLEST_SCALE = 1e-3
"""Runtimes agree on a sigmoid to about 1e-7, however small its value."""


@dataclass(frozen=True)
class OutputSketch:
    """One output, as it was recorded."""

    shape: tuple[int, ...]
    scales: torch.Tensor
    """The size of each channel."""
    values: torch.Tensor
    """`(256,)` if it is dense; `(N, 8)` at most for a list."""
    discrete: bool = False
    score_column: int | None = None
    scores: torch.Tensor | None = None
    """`(N,)`, if this output holds its list's confidences."""

    @property
    def is_list(self) -> bool:
        return self.values.ndim == 2

    def fits(self, tensor: torch.Tensor) -> bool:
        """A list may have any length."""
        start = 1 if self.is_list else 0
        return tensor.ndim == len(self.shape) and tensor.shape[start:] == self.shape[start:]


def capture(outputs: Tensors, image: Shape) -> dict[str, OutputSketch]:
    """`image` is the input's height and width, by which a map is known."""
    lists = {
        (_parent(name), len(tensor))
        for name, tensor in outputs.items()
        if _holds_detections(tensor, image)
    }
    return {
        name: _capture_list(tensor)
        if tensor.ndim and (_parent(name), len(tensor)) in lists
        else _capture_dense(tensor, image)
        for name, tensor in outputs.items()
    }


def errors(new: Tensors, golden: Mapping[str, OutputSketch], limit: float) -> dict[str, float]:
    """The relative error of each output that both have; infinite if it cannot be compared.

    Two confidences are tied if their relative difference is within `limit`.
    """
    found: dict[str, float] = {}
    lists: dict[tuple[str, int], list[str]] = {}
    for name, stored in golden.items():
        if (tensor := new.get(name)) is None:
            continue
        if not (stored.fits(tensor) and tensor.isfinite().all()):
            found[name] = math.inf
        elif stored.is_list:
            lists.setdefault((_parent(name), stored.shape[0]), []).append(name)
        else:
            error = float(relative_error(_dense(tensor, stored.scales), stored.values))
            # In a map of classes, near ties flip a few pixels. The square is about their share.
            found[name] = error**2 if stored.discrete else error
    for names in lists.values():
        found |= _list_errors({name: new[name] for name in names}, golden, limit)
    return found


def paired(new: Tensors, golden: Mapping[str, OutputSketch]) -> dict[str, str]:
    """For a copy, which of its outputs is each golden one: by name, else by shape and order."""
    pairs = {name: name for name in golden if name in new}
    for name, tensor in new.items():
        if name not in golden:
            free = [own for own in golden if own not in pairs and golden[own].fits(tensor)]
            free.sort(key=lambda own: golden[own].discrete == tensor.is_floating_point())
            pairs |= dict.fromkeys(free[:1], name)
    return pairs


def to_arrays(sketches: Mapping[str, OutputSketch]) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for index, (name, each) in enumerate(sketches.items()):
        column = -1 if each.score_column is None else each.score_column
        parts = {
            "layout": torch.tensor([index, each.discrete, column, *each.shape]),
            "scales": each.scales,
            "values": each.values,
            "scores": each.scores,
        }
        arrays |= {f"outputs/{name}/{k}": v.numpy() for k, v in parts.items() if v is not None}
    return arrays


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, OutputSketch]:
    """In the model's order. Arrays of other checks are passed over."""
    stems = [key.removesuffix("/layout") for key in arrays if key.endswith("/layout")]
    found = {}
    for stem in sorted(stems, key=lambda stem: arrays[f"{stem}/layout"][0]):
        _, discrete, column, *shape = arrays[f"{stem}/layout"].tolist()
        found[stem.removeprefix("outputs/")] = OutputSketch(
            tuple(shape),
            torch.tensor(arrays[f"{stem}/scales"]),
            torch.tensor(arrays[f"{stem}/values"]),
            bool(discrete),
            None if column < 0 else column,
            None if column < 0 else torch.tensor(arrays[f"{stem}/scores"]),
        )
    return found


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def _is_map(tensor: torch.Tensor, image: Shape) -> bool:
    """Whether a matrix has the image's proportions, as a depth map does."""
    rows, columns = tensor.shape
    return 8 <= rows <= image[0] and abs(columns * image[0] / image[1] - rows) <= 1


def _holds_detections(tensor: torch.Tensor, image: Shape) -> bool:
    """Boxes, or rows that go on from a box to a confidence. An empty tensor can only be a list."""
    if tensor.ndim and not len(tensor):
        return True
    if tensor.ndim != 2 or len(tensor) > MAX_DETECTIONS or _is_map(tensor, image):
        return False
    return tensor.shape[1] == 4 or _score_column(tensor) is not None


def _score_column(tensor: torch.Tensor) -> int | None:
    """Where a list keeps its confidences: in their own vector, or a column after the box."""
    if not tensor.is_floating_point() or tensor.ndim > 2:
        return None
    table = _table(tensor)
    shares = ((table >= 0) & (table <= 1)).all(0)
    if tensor.ndim == 1:
        return 0 if shares[0] else None
    if not 4 < table.shape[1] <= MAX_COLUMNS:
        return None
    if table.shape[1] == 6 and shares[4] and table[:, 5].equal(table[:, 5].round()):
        return 4  # a box, its confidence and its class
    steps = table.diff(dim=0)
    ranked = shares & (steps <= 0).all(0) & (steps < 0).any(0)
    return next((column for column in range(4, table.shape[1]) if ranked[column]), None)


def _table(tensor: torch.Tensor) -> torch.Tensor:
    """`(N, ...) -> (N, K)`"""
    return tensor.reshape(len(tensor), math.prod(tensor.shape[1:])).float()


def _sizes(channels: torch.Tensor) -> torch.Tensor:
    """The root mean square of each row, kept away from 0: `(C, M) -> (C,)`."""
    sizes = channels.square().mean(1).sqrt().nan_to_num(1).cpu()
    return sizes.clamp_min(min(SMALLEST_SCALE, float(sizes.max())) or SMALLEST_SCALE)


def _channels(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """`(count, M)`. A matrix has its channels along its shorter side."""
    across = count > 1 and tensor.ndim == 2 and tensor.shape[1] < len(tensor)
    return (tensor.T if across else tensor).reshape(count, -1).float()


def _capture_dense(tensor: torch.Tensor, image: Shape) -> OutputSketch:
    if tensor.ndim > 2:
        sizes = _sizes(_channels(tensor, len(tensor)))
        sizes = sizes.clamp_min(sizes.median())  # after a ReLU, some maps are nearly all 0
    else:
        single = tensor.ndim < 2 or _is_map(tensor, image)
        sizes = _sizes(_channels(tensor, 1 if single else min(tensor.shape)))
    discrete = not tensor.is_floating_point()
    return OutputSketch(tuple(tensor.shape), sizes, _dense(tensor, sizes), discrete)


def _dense(tensor: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    channels = _channels(tensor, len(scales)) / scales.to(tensor.device)[:, None]
    mixed = sketch.project(channels.T, 8).T
    return sketch.fold(mixed, DENSE_WIDTH // len(mixed)).flatten().cpu()


def _capture_list(tensor: torch.Tensor) -> OutputSketch:
    table, column = _table(tensor), _score_column(tensor)
    sizes = _sizes(table.T if table.shape[1] <= MAX_COLUMNS else table.reshape(1, -1))
    return OutputSketch(
        tuple(tensor.shape),
        sizes,
        _rows(tensor, sizes),
        not tensor.is_floating_point(),
        column,
        None if column is None else table[:, column].cpu().contiguous(),
    )


def _rows(tensor: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return sketch.fold(_table(tensor) / scales.to(tensor.device), ROW_WIDTH).cpu()


def _list_errors(
    new: Tensors, golden: Mapping[str, OutputSketch], limit: float
) -> dict[str, float]:
    if len({len(tensor) for tensor in new.values()}) > 1:
        return dict.fromkeys(new, math.inf)
    scores = None
    for name, tensor in reversed(list(new.items())):
        if (stored := golden[name].scores) is not None:
            scores = stored.numpy(), _table(tensor)[:, golden[name].score_column].cpu().numpy()
    columns = []
    for name, tensor in new.items():
        then, now = golden[name].values, _rows(tensor, golden[name].scales)
        typical = np.sqrt(max(float((then if len(then) else now).square().sum(1).mean()), TINY))
        columns.append(
            detection_lists.Column(then.numpy() / typical, now.numpy() / typical, tensor.ndim > 2)
        )
    return dict(zip(new, detection_lists.errors(columns, scores, limit), strict=True))
