"""COCO's mean average precision at an IoU of 0.5, with its 95% interval over images."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from vitcheck.metrics.task_scores import Classes, Counts, TaskScore, Values
from vitcheck.results import Score
from vitcheck.scoring import paired

Corners: TypeAlias = NDArray[np.floating]
"""`(M, 4)`: left, top, right and bottom, as shares of the image's width or height."""
Flags: TypeAlias = NDArray[np.bool_]

MIN_IOU = 0.5
ANY_SIZE = (0, math.inf)
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, math.inf)}
"""COCO's, as areas in the file's own pixels."""
_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class TrueBoxes:
    """One image's."""

    corners: Corners
    classes: Classes
    ignored: Flags
    """Such a box need not be found, and finding it is no mistake."""
    crowd: Flags
    """An ignored region that holds many objects."""
    pixels: int
    """The image's area."""


@dataclass(frozen=True)
class Detections:
    """One image's, the most confident first."""

    corners: Corners
    classes: Classes
    confidence: NDArray[np.floating]


@dataclass(frozen=True)
class Matches:
    """One image's detections that count, and the classes of the boxes that it should find."""

    corners: Corners
    classes: Classes
    confidence: NDArray[np.floating]
    hit: Flags
    wanted: Classes

    @property
    def found(self) -> int:
        """The hits among its most confident detections, of which it gets one for each box."""
        return int(self.hit[: len(self.wanted)].sum())


def _areas(corners: Corners) -> Values:
    areas: Values = (corners[..., 2:] - corners[..., :2]).clip(0).prod(-1, dtype=float)
    return areas


def _overlaps(found: Detections, truth: TrueBoxes) -> Values:
    """`(detections, boxes)`: the IoU or, for a crowd, the share of the detection inside it."""
    own, true = found.corners[:, None], truth.corners[None]
    starts, ends = np.maximum(own[..., :2], true[..., :2]), np.minimum(own[..., 2:], true[..., 2:])
    both = _areas(np.concatenate([starts, ends], -1))
    either = np.where(truth.crowd, _areas(own), _areas(own) + _areas(true) - both)
    overlaps: Values = both / either.clip(1e-12)
    return overlaps


def match(found: Detections, truth: TrueBoxes, size: tuple[float, float] = ANY_SIZE) -> Matches:
    """Each detection takes the free box of its class that it overlaps most."""

    def other_size(corners: Corners) -> Flags:
        areas = (_areas(corners) * truth.pixels).round(3)
        return (areas < size[0]) | (areas > size[1])

    ignored = truth.ignored | other_size(truth.corners)
    overlaps = _overlaps(found, truth) * (found.classes[:, None] == truth.classes)
    hit, counts = np.zeros(len(overlaps), bool), ~other_size(found.corners)
    for index in np.flatnonzero((overlaps >= MIN_IOU).any(1)):
        near = np.flatnonzero(overlaps[index] >= MIN_IOU)
        if len(near):
            best = max(near, key=lambda box: (not ignored[box], overlaps[index, box], box))
            hit[index] = counts[index] = not ignored[best]
            if not truth.ignored[best]:
                overlaps[:, best] = 0
    corners, classes = found.corners[counts], found.classes[counts]
    return Matches(corners, classes, found.confidence[counts], hit[counts], truth.classes[~ignored])


def located(found: Detections, truth: TrueBoxes) -> tuple[Classes, Classes]:
    """The classes of the boxes that were located, and of the most confident detection of each."""
    near = (_overlaps(found, truth) >= MIN_IOU) & ~truth.ignored
    boxes = np.flatnonzero(near.any(0))
    return truth.classes[boxes], found.classes[[near[:, box].argmax() for box in boxes]]


def _average_precision(ranks: Counts, wanted: int) -> float:
    """`ranks` are the hits' places among a class's detections, counted from 1."""
    if not wanted:
        return math.nan
    hits = np.arange(1, len(ranks) + 1)
    best = np.maximum.accumulate(np.append(hits / ranks, 0)[::-1])[::-1]
    return float(best[np.searchsorted(hits / wanted, _RECALLS)].mean())


def per_class(images: Sequence[Matches], classes: int) -> tuple[Values, Values]:
    """Each class's AP, NaN if it has no box; and `(images,)`, the mAP without each image."""
    of, confidence, hit, wanted = (
        np.concatenate([getattr(each, name) for each in images])
        for name in ("classes", "confidence", "hit", "wanted")
    )
    found_in = np.repeat(np.arange(len(images)), [len(each.hit) for each in images])
    wanted_in = np.repeat(np.arange(len(images)), [len(each.wanted) for each in images])
    scores, (sums, counts) = np.full(classes, np.nan), np.zeros((2, len(images)))
    for label in np.unique(wanted):
        own = np.flatnonzero(of == label)
        own = own[np.argsort(-confidence[own], kind="stable")]
        source, ranks = found_in[own], np.flatnonzero(hit[own]) + 1
        boxes = np.bincount(wanted_in[wanted == label], minlength=len(images))
        total, source_of_hits = int(boxes.sum()), source[ranks - 1]
        scores[label] = _average_precision(ranks, total)
        without = np.full(len(images), scores[label])
        by_image = np.argsort(source, kind="stable")
        starts = np.searchsorted(source[by_image], np.arange(len(images) + 1))
        for image in np.flatnonzero(boxes + np.diff(starts)):
            others = ranks[source_of_hits != image]
            ahead = np.searchsorted(by_image[starts[image] : starts[image + 1]], others)
            without[image] = _average_precision(others - ahead, total - boxes[image])
        sums += np.nan_to_num(without)
        counts += ~np.isnan(without)
    return scores, sums / counts.clip(1)


def mean_average_precision(images: Sequence[Matches], confusion: Counts) -> TaskScore:
    """An image's value is its jackknife pseudo-value, shifted so that their mean is the mAP."""
    scores, without = per_class(images, len(confusion))
    value = float(np.nanmean(scores))
    per_image = value + (len(images) - 1) * (without.mean() - without)
    half_width = paired.half_width(per_image.tolist())
    overall = Score(value=value, low=max(0, value - half_width), high=min(1, value + half_width))
    return TaskScore(overall, per_image, scores, confusion, chance=0)


def over_seeds(runs: Sequence[Score], least_noise: float) -> Score:
    """The runs' mean, with an interval that covers the images and the seeds.

    A few runs may agree by luck, so one run's standard deviation is at least `least_noise`.
    """
    values = [run.value for run in runs]
    noise = max(statistics.stdev(values), least_noise) / math.sqrt(len(runs))
    per_image = {
        name: statistics.fmean(run.per_image[name] for run in runs) for name in runs[0].per_image
    }
    value, half_width = statistics.fmean(values), paired.half_width(per_image.values(), noise=noise)
    low, high = max(0, value - half_width), min(1, value + half_width)
    return Score(value=value, low=low, high=high, per_image=per_image, noise=noise, chance=0)
