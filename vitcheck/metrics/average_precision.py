"""COCO's matching of detections to true boxes, and its average precision."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from vitcheck.metrics.jackknife import Estimate
from vitcheck.metrics.task_scores import Classes, Counts, TaskScore, Values
from vitcheck.results import Score
from vitcheck.scoring import paired

Corners: TypeAlias = NDArray[np.floating]
"""`(M, 4)`: left, top, right and bottom, in pixels or as shares of the image's sides."""
Flags: TypeAlias = NDArray[np.bool_]
Cases: TypeAlias = NDArray[np.int64]
"""One bit for each size of object and each IoU. The lowest is for any size, at `MIN_IOU`."""
Size: TypeAlias = tuple[float, float]

MIN_IOU = 0.5
IOUS = np.linspace(MIN_IOU, 0.95, 10)
ANY_SIZE = (0, math.inf)
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, math.inf)}
"""COCO's, as areas in the file's own pixels."""
_RECALLS = np.linspace(0, 1, 101)
_RANGES: list[Size] = [ANY_SIZE, *SIZES.values()]
_LEAST, _MOST = np.array(_RANGES).T
_FIRST_CASES = 1 << len(IOUS) * np.arange(len(_RANGES), dtype=np.int64)
_CASES_OF_SIZES = _FIRST_CASES * (2 ** len(IOUS) - 1)
_CASES_REACHED = _FIRST_CASES.sum() * (2 ** np.arange(len(IOUS) + 1, dtype=np.int64) - 1)
"""By how many of `IOUS` an overlap reaches."""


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
    """The image's area, or 1 if the corners are in pixels."""
    areas: Values | None = None
    """Each object's own area in pixels, which decides its size. By default its box's."""


@dataclass(frozen=True)
class Detections:
    """One image's, the most confident first."""

    corners: Corners
    classes: Classes
    confidence: NDArray[np.floating]


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One image's matching, in every case."""

    hit: Cases
    """For each detection: where it finds a box."""
    counts: Cases
    """For each detection: where it is a hit or a mistake, and not ignored."""
    wanted: Cases
    """For each true box: where it should be found."""
    found_with: NDArray[np.float32]
    """For each true box: the confidence of what finds it at `MIN_IOU`, or -1."""


@dataclass(frozen=True)
class Matches:
    """In one case: an image's detections that count, and the classes of the boxes to find."""

    corners: Corners
    classes: Classes
    confidence: NDArray[np.floating]
    hit: Flags
    wanted: Classes

    @property
    def found(self) -> int:
        """The hits among its most confident detections, of which it gets one for each box."""
        return int(self.hit[: len(self.wanted)].sum())


def box_areas(corners: Corners) -> Values:
    areas: Values = (corners[..., 2:] - corners[..., :2]).clip(0).prod(-1, dtype=float)
    return areas


def overlaps_of(found: Detections, truth: TrueBoxes) -> Values:
    """`(detections, boxes)`: the IoU or, for a crowd, the share of the detection inside it."""
    own, true = found.corners[:, None], truth.corners[None]
    starts, ends = np.maximum(own[..., :2], true[..., :2]), np.minimum(own[..., 2:], true[..., 2:])
    both = box_areas(np.concatenate([starts, ends], -1))
    either = np.where(truth.crowd, box_areas(own), box_areas(own) + box_areas(true) - both)
    overlaps: Values = both / either.clip(1e-12)
    return overlaps


def case(size: Size = ANY_SIZE, step: int = 0) -> int:
    """The bit for objects of this size, at `IOUS[step]`."""
    return 1 << (_RANGES.index(size) * len(IOUS) + step)


def _cases_of(areas: Values) -> Cases:
    areas = areas.round(3)[:, None]
    cases: Cases = ((areas >= _LEAST) & (areas <= _MOST)) @ _CASES_OF_SIZES
    return cases


def match_all(found: Detections, truth: TrueBoxes) -> Outcomes:
    """Each detection takes the free box of its class that it overlaps most, a wanted one first.

    COCO does this 40 times over. With a bit for each case, one pass over the near pairs does.
    """
    areas = box_areas(truth.corners) * truth.pixels if truth.areas is None else truth.areas
    wanted = _cases_of(areas) * ~truth.ignored
    overlaps = overlaps_of(found, truth) * (found.classes[:, None] == truth.classes)
    rows, boxes = np.nonzero(overlaps >= MIN_IOU)
    near = overlaps[rows, boxes]
    reached = _CASES_REACHED[np.searchsorted(IOUS, near, "right")]
    pairs = np.stack([rows, boxes, reached, wanted[boxes]], 1)[np.lexsort((-boxes, -near, rows))]

    hit, matched = np.zeros((2, len(overlaps)), np.int64)
    found_with = np.full(len(wanted), -1, np.float32)
    taken, reusable = [0] * len(wanted), truth.ignored.tolist()
    for row, group in itertools.groupby(pairs.tolist(), key=lambda pair: pair[0]):
        candidates, done = list(group), 0
        for _, box, cases, is_wanted in candidates:
            takes = cases & is_wanted & ~taken[box] & ~done
            taken[box] |= takes
            done |= takes
            if takes & 1:
                found_with[box] = found.confidence[row]
        hit[row] = done
        for _, box, cases, is_wanted in candidates:
            takes = cases & ~is_wanted & ~taken[box] & ~done
            taken[box] |= 0 if reusable[box] else takes
            done |= takes
        matched[row] = done
    counts = hit | (_cases_of(box_areas(found.corners) * truth.pixels) & ~matched)
    return Outcomes(hit, counts, wanted, found_with)


def match(found: Detections, truth: TrueBoxes, size: Size = ANY_SIZE) -> Matches:
    """For objects of one size, at `MIN_IOU`."""
    every = match_all(found, truth)
    hit, counts, wanted = (x & case(size) > 0 for x in (every.hit, every.counts, every.wanted))
    corners, classes = found.corners[counts], found.classes[counts]
    return Matches(corners, classes, found.confidence[counts], hit[counts], truth.classes[wanted])


def located(found: Detections, truth: TrueBoxes) -> tuple[Classes, Classes]:
    """The classes of the boxes that were located, and of the most confident detection of each."""
    near = (overlaps_of(found, truth) >= MIN_IOU) & ~truth.ignored
    boxes = np.flatnonzero(near.any(0))
    return truth.classes[boxes], found.classes[[near[:, box].argmax() for box in boxes]]


def _average_precision(ranks: Counts, wanted: int) -> float:
    """`ranks` are the hits' places among a class's detections, counted from 1."""
    if not wanted:
        return math.nan
    hits = np.arange(1, len(ranks) + 1)
    best = np.maximum.accumulate(np.append(hits / ranks, 0)[::-1])[::-1]
    return float(best[np.searchsorted(hits / wanted, _RECALLS)].mean())


def class_precision(
    hit: Cases, counts: Cases, source: Classes, boxes: Counts, cases: Sequence[int]
) -> Estimate:
    """One class's AP, as the mean over `cases`, in time that is linear in its detections.

    Those come the most confident first, and `source` is each one's image. `boxes` counts the
    true ones in each image. What an image adds is read from the area under the whole curve:
    COCO's 101 steps of recall would give most images nothing, and a few a whole step.
    """
    total, value, area, effects = int(boxes.sum()), 0.0, 0.0, np.zeros(len(hit))
    for bit in cases:
        counted = np.flatnonzero(counts & bit)
        is_hit = hit[counted] & bit > 0
        ranks = np.flatnonzero(is_hit) + 1
        if len(ranks):
            value += _average_precision(ranks, total)
            own_area, own_effects = _area_and_effects(ranks, is_hit)
            area += own_area
            effects[counted] += own_effects
    value, area, effects = value / len(cases), area / len(cases), effects / len(cases)
    left = np.where(boxes < total, total - boxes, np.nan)
    without = ((area + np.bincount(source, effects, len(boxes))) / left).clip(0, 1)
    return Estimate(value, value + without - area / total, int(np.count_nonzero(boxes)))


def _area_and_effects(ranks: Counts, is_hit: Flags) -> tuple[float, Values]:
    """The sum of the hits' interpolated precisions, and its change without each detection.

    Each hit has the precision of the next peak of the curve. Leaving out a mistake raises every
    later peak, and leaving out a hit lowers them.
    """
    precision = np.arange(1, len(ranks) + 1) / ranks
    best = np.maximum.accumulate(precision[::-1])[::-1]
    peak = np.flatnonzero(precision == best)
    peak = peak[np.searchsorted(peak, np.arange(len(ranks)))]
    step = 1 / np.maximum(ranks[peak] - 1, 1)
    rises, falls = np.zeros(len(ranks) + 1), (1 - best) * step
    rises[:-1] = np.cumsum((best * step)[::-1])[::-1]
    first = np.searchsorted(peak, np.arange(len(ranks) + 1))  # of the hits that a place moves
    effects = rises[first[np.cumsum(is_hit)]]
    effects[is_hit] = falls - np.cumsum(falls[::-1])[::-1][first[:-1]] - best
    return float(best.sum()), effects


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
