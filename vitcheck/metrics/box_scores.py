"""A detector's own detections against true boxes: mAP, precision, recall and F1."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vitcheck.inference.predictions import CONFIDENCE, Objects
from vitcheck.metrics import average_precision, jackknife
from vitcheck.metrics.average_precision import (
    ANY_SIZE,
    IOUS,
    SIZES,
    Corners,
    Detections,
    Flags,
    Outcomes,
    Size,
    TrueBoxes,
)
from vitcheck.metrics.jackknife import Estimate
from vitcheck.results.score import Score

if TYPE_CHECKING:
    from vitcheck.data.datasets.sample import Target

MOST_DETECTIONS = 100
"""COCO's mAP counts only so many for each class and image. The other scores count them all."""
LOWEST_DRAWN = 0.05
"""Less confident detections are scored, but their boxes are not kept."""


@dataclass(frozen=True, slots=True)
class MatchedImage:
    """All that is kept of one image."""

    size: tuple[int, int]
    truth: TrueBoxes
    classes: NDArray[np.int32]
    confidence: NDArray[np.float32]
    """Of every detection, the most confident first."""
    corners: Corners
    """Of the first ones only."""
    outcomes: Outcomes

    def detections(self, confidence: float = 0) -> Detections:
        """Those that reach the confidence, of the ones whose boxes were kept."""
        count = np.count_nonzero(self.confidence[: len(self.corners)] >= confidence)
        return Detections(self.corners[:count], self.classes[:count], self.confidence[:count])

    @property
    def mistakes(self) -> Flags:
        """For each detection, at IoU 0.5."""
        return self.outcomes.counts & ~self.outcomes.hit & average_precision.case() > 0

    def found(self, confidence: float) -> Flags:
        """For each true box."""
        return self.outcomes.found_with >= confidence


class BoxScorer:
    """Matches each image once, as it comes. Any of them can then be scored together.

    Where a method takes `images`, those are ids, and by default all. Between images, tied
    confidences rank in that order.
    """

    def __init__(self, outputs: Mapping[str, Sequence[int]], confidence: float = CONFIDENCE):
        """`outputs` has each of the data's classes, with the model's classes that stand for it."""
        self.names, self.confidence = list(outputs), confidence
        self._numbers = {name: number for number, name in enumerate(outputs)}
        self._of_output = {key: self._numbers[name] for name in outputs for key in outputs[name]}
        self.images: dict[str, MatchedImage] = {}

    def add(self, image: str, found: Objects, target: Target, size: tuple[int, int]) -> None:
        """`size` is the photo's width and height. Detections of other classes are dropped."""
        boxes, scale = target.boxes or (), math.prod(size) / math.prod(target.size or size)
        shares = np.array([(b.left, b.top, b.right, b.bottom) for b in boxes]).reshape(-1, 4)
        # Rounding undoes the division into shares, so that an IoU of exactly 0.5 stays a hit.
        corners = (shares * (*size, *size)).round(8)
        stated = np.array([math.nan if box.area is None else box.area * scale for box in boxes])
        truth = TrueBoxes(
            corners,
            np.array([self._numbers[box.label] for box in boxes], np.int32),
            ignored=np.array([box.ignored is not None for box in boxes], bool),
            crowd=np.array([box.ignored == "crowd" for box in boxes], bool),
            pixels=1,
            areas=np.where(np.isnan(stated), average_precision.box_areas(corners), stated),
        )
        classes = np.array([self._of_output.get(c, -1) for c in found.classes.tolist()], np.int32)
        confidence = _finite(found.confidences).astype(np.float32)
        rows = np.argsort(-confidence, kind="stable")
        rows = rows[classes[rows] >= 0]
        own = Detections(_finite(found.boxes[rows]), classes[rows], confidence[rows])
        self._match(image, own, truth, size)

    def _match(
        self, image: str, found: Detections, truth: TrueBoxes, size: tuple[int, int]
    ) -> None:
        kept = found.confidence >= min(LOWEST_DRAWN, self.confidence / 2)
        self.images[image] = MatchedImage(
            size,
            truth,
            found.classes.astype(np.int32),
            found.confidence.astype(np.float32),
            found.corners[kept].astype(np.float32),
            average_precision.match_all(found, truth),
        )

    def against(self, reference: BoxScorer) -> BoxScorer:
        """Without labels: the same detections, with the reference's standing in for the truth.

        Those that it gives at half the confidence need not be found, and are no mistake.
        """
        scorer = BoxScorer(dict.fromkeys(self.names, ()), self.confidence)
        for image, own in self.images.items():
            theirs = reference.images[image].detections(self.confidence / 2)
            unsure = theirs.confidence < self.confidence
            truth = TrueBoxes(theirs.corners, theirs.classes, unsure, np.zeros_like(unsure), 1)
            scorer._match(image, own.detections(), truth, own.size)
        return scorer

    def scores(self, images: Sequence[str] | None = None) -> dict[str, Score]:
        """By metric name. It is empty if the images hold no object to find."""
        ids = list(self.images if images is None else images)
        return {name: each.score(ids) for name, each in self.estimates(ids).items()}

    def estimates(self, images: Sequence[str] | None = None) -> dict[str, Estimate]:
        chosen = self._chosen(images)
        wanted = np.array([np.count_nonzero(~each.truth.ignored) for each in chosen])
        if not wanted.any():
            return {}
        hits = np.array([np.count_nonzero(each.found(self.confidence)) for each in chosen])
        wrong = (each.mistakes[each.confidence >= self.confidence] for each in chosen)
        said = hits + np.array([*map(np.count_nonzero, wrong)])
        ranking = _Ranking(chosen)
        estimates = {
            "head_map": ranking.mean(ANY_SIZE),
            "head_map50": ranking.mean(ANY_SIZE, ious=1),
            "head_precision": jackknife.ratio(hits, said),
            "head_recall": jackknife.ratio(hits, wanted),
            "head_f1": jackknife.ratio(2 * hits, said + wanted),
        }
        return {name: each for name, each in estimates.items() if each}

    def by_class(self, images: Sequence[str] | None = None) -> Iterator[tuple[str, Estimate]]:
        """The AP, at IoU 0.5 to 0.95, of each class that has an object to find."""
        for number, each in _Ranking(self._chosen(images)).classes(ANY_SIZE):
            yield self.names[number], each

    def by_size(self, images: Sequence[str] | None = None) -> dict[str, Estimate]:
        """The mAP for each of COCO's sizes that has an object to find."""
        ranking = _Ranking(self._chosen(images))
        return {name: each for name, size in SIZES.items() if (each := ranking.mean(size))}

    def found_objects(self) -> dict[str, str]:
        """For a baseline: by image, a `1` for each true object that is found, and else a `0`.

        They run from left to right, so that the order of a file's labels does not matter.
        """
        record = {}
        for image, each in self.images.items():
            order = np.lexsort((each.truth.classes, *each.truth.corners.T[::-1]))
            found = each.found(self.confidence)[order[~each.truth.ignored[order]]]
            record[image] = "".join("01"[flag] for flag in found.tolist())
        return record

    def _chosen(self, images: Sequence[str] | None) -> list[MatchedImage]:
        return [self.images[image] for image in (self.images if images is None else images)]


class _Ranking:
    """Some images' detections, by class and then by confidence."""

    def __init__(self, images: Sequence[MatchedImage]) -> None:
        def joined(parts: Sequence[NDArray[np.generic]]) -> NDArray[np.int64]:
            return np.concatenate(parts) if parts else np.zeros(0, np.int64)

        self.count = len(images)
        places = np.arange(self.count, dtype=np.int32)
        classes = joined([each.classes for each in images])
        order = np.lexsort((-joined([each.confidence for each in images]), classes))
        order = order[joined([_within_limit(each.classes) for each in images])[order] > 0]
        self.of = classes[order]
        self.source = places.repeat([len(each.classes) for each in images])[order]
        self.hit = joined([each.outcomes.hit for each in images])[order]
        self.counts = joined([each.outcomes.counts for each in images])[order]
        self.true = joined([each.truth.classes for each in images])
        self.true_source = places.repeat([len(each.truth.classes) for each in images])
        self.wanted = joined([each.outcomes.wanted for each in images])

    def classes(self, size: Size, ious: int = len(IOUS)) -> Iterator[tuple[int, Estimate]]:
        cases = [average_precision.case(size, step) for step in range(ious)]
        wanted = self.wanted & cases[0] > 0
        true, true_source = self.true[wanted], self.true_source[wanted]
        for number in np.unique(true):
            own = slice(*np.searchsorted(self.of, np.array([number, number + 1], self.of.dtype)))
            boxes = np.bincount(true_source[true == number], minlength=self.count)
            detections = self.hit[own], self.counts[own], self.source[own]
            yield int(number), average_precision.class_precision(*detections, boxes, cases)

    def mean(self, size: Size, ious: int = len(IOUS)) -> Estimate | None:
        return jackknife.class_mean(each for _, each in self.classes(size, ious))


def _within_limit(classes: NDArray[np.int32]) -> Flags:
    within = np.ones(len(classes), bool)
    if len(classes) > MOST_DETECTIONS:
        for number in np.flatnonzero(np.bincount(classes) > MOST_DETECTIONS):
            within[np.flatnonzero(classes == number)[MOST_DETECTIONS:]] = False
    return within


def _finite(values: NDArray[np.floating]) -> NDArray[np.float64]:
    """An overflow in a copy is a mistake to score, and no reason to stop."""
    return np.where(np.isfinite(values), values, 0).astype(np.float64)
