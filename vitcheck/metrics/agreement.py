"""`agreement`: how far a copy's answers are its original's, from 0 to 1, with no labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vitcheck.errors import ModelError
from vitcheck.inference.predictions import (
    CONFIDENCE,
    ClassMap,
    Objects,
    Prediction,
    Probabilities,
)
from vitcheck.metrics.object_pairs import Values, likeness, pair
from vitcheck.results.score import Score
from vitcheck.scoring import paired

MIN_AGREEMENT = 0.93
"""Measured in docs/evidence.md."""
_WORST = 5
_LONGEST_SIDE = 512
"""A larger map of classes is read at every n-th pixel."""


@dataclass(frozen=True)
class Agreement:
    score: Score
    found: int
    """How many objects the original finds or, of other models, how many images it answers."""
    lost: int
    """Objects for which the copy has nothing at half the confidence, or images that it clearly
    gives another class. Pixels are not counted."""
    added: int
    """Objects for which the original has nothing at half the confidence."""
    confidence: float
    """From which an object counts: the one asked for, or the copy's threshold if that is higher."""
    worst_classes: Mapping[str, float]
    """The agreement on the classes that cost most, by name. The costliest is first."""
    worst_images: tuple[str, ...]
    """Those that differ most, the worst first."""


def status_of(
    agreement: Agreement, limit: float = MIN_AGREEMENT
) -> Literal["pass", "fail", "error"]:
    """`error` if the original finds nothing, or the images are too few to tell."""
    low, high = agreement.score.low, agreement.score.high
    if not agreement.found or low is None or high is None:
        return "error"
    return "fail" if high < limit else "error" if low < limit else "pass"


class ClassNumbers:
    """Gives a copy's classes the numbers that they have in its original.

    Names decide where both have them. A class that is unnamed or renamed keeps its number.
    """

    def __init__(self, original: Mapping[int, str], copy: Mapping[int, str]) -> None:
        self.names = dict(original)
        """The original's, and then those that the copy alone has."""
        old, new = ({k: name.casefold() for k, name in each.items()} for each in (original, copy))
        numbers, kept = {name: k for k, name in old.items() if name}, set(new.values()) - {""}
        self._moved: dict[int, int] = {}
        for k, name in new.items():
            if not name or name == old.get(k):
                continue
            if name in numbers:
                self._moved[k] = numbers[name]
            elif old.get(k) in kept:
                self._moved[k] = max(*self.names, *copy) + 1
                self.names[self._moved[k]] = copy[k]

    def name(self, number: int) -> str:
        return self.names.get(number) or f"class {number}"

    def of(self, classes: NDArray[np.integer]) -> NDArray[np.int64]:
        if not self._moved:
            return classes.astype(np.int64)
        present, places = np.unique(classes, return_inverse=True)
        return np.array([self._moved.get(k, k) for k in present.tolist()], np.int64)[places]


@dataclass(frozen=True)
class _ImageCounts:
    """What is kept of one image: a few numbers for each class in it."""

    classes: NDArray[np.int64]
    sums: Values
    """`(classes, 4)`: the amount in both answers, the part of it that agrees, the surplus of the
    original's over the copy's among near misses, and the evidence, of which 1 is a full class."""
    found: int = 1
    lost: int = 0
    added: int = 0
    drift: float = 0
    """The most that a change of this size could have cost, had it met a near tie."""


def _sum_by_class(
    classes: NDArray[np.int64], *columns: NDArray[np.number | np.bool_]
) -> tuple[NDArray[np.int64], Values]:
    present, places = np.unique(classes, return_inverse=True)
    return present, np.stack([np.bincount(places, x.astype(float)) for x in columns], 1)


def _by_objects(original: Objects, copy: Objects, confidence: float, cut: float) -> _ImageCounts:
    original, copy = (x.take(x.confidences >= confidence / 2) for x in (original, copy))
    rows, columns = pair(original, copy)
    alike = likeness(original.take(rows), copy.take(columns))
    sure, sure_in_copy = original.confidences >= confidence, copy.confidences >= confidence
    credit, credit_in_copy = np.zeros(len(original)), np.zeros(len(copy))
    credit[rows] = credit_in_copy[columns] = alike
    matched, matched_in_copy = (
        np.isin(range(len(original)), rows),
        np.isin(range(len(copy)), columns),
    )
    # The copy may have these at half their confidence, hidden by its own threshold.
    hidden = ~matched & (original.confidences < 2 * cut) & (cut > confidence / 2)
    credit[hidden] = 1
    counted = np.concatenate([sure, sure_in_copy])
    classes = np.concatenate([original.classes, copy.classes])[counted]
    credits = np.concatenate([credit, credit_in_copy])[counted]
    signs = np.repeat([1, -1], [len(original), len(copy)])[counted]
    ones = np.ones(len(classes))
    return _ImageCounts(
        *_sum_by_class(classes, ones, credits, signs * credits, ones / 40),
        found=int(sure.sum()),
        lost=int((sure & ~matched & ~hidden).sum()),
        added=int((sure_in_copy & ~matched_in_copy).sum()),
    )


def _by_pixels(original: NDArray[np.integer], copy: NDArray[np.integer]) -> _ImageCounts:
    classes = np.concatenate([original.ravel(), copy.ravel()])
    share = np.full(len(classes), 1 / original.size)
    same = np.tile((original == copy).ravel(), 2)
    return _ImageCounts(*_sum_by_class(classes, share, share * same, share * 0, share * 20))


def _by_top_class(
    original: NDArray[np.float32], copy: NDArray[np.float32], numbers: NDArray[np.int64]
) -> _ImageCounts:
    """By the original's own odds, the copy's choice is right this often, beside its own."""
    if not np.isfinite(original).all() or not np.ptp(original):
        return _ImageCounts(np.zeros(0, np.int64), np.zeros((0, 4)), found=0)
    odds, top = original - original.min(), int(original.argmax())
    chosen = numbers[copy.argmax()]
    kept = odds[chosen] if np.isfinite(copy).all() and chosen < len(odds) else 0
    known = numbers < len(odds)
    drift = np.abs(np.nan_to_num(copy[known]) - original[numbers[known]]).max(initial=0)
    return _ImageCounts(
        np.array([top]),
        np.array([[odds[top], kept, 0, odds[top] / 20]]),
        lost=int(kept < odds[top] / 2),
        drift=min(1, 2 * float(drift / odds[top])),
    )


class AgreementCounter:
    """Takes the two models' answers one image at a time, and keeps none of them.

    `threshold` is the one built into the copy. Give the original's answers uncut: they are held
    to it here.
    """

    def __init__(
        self,
        original_names: Mapping[int, str],
        copy_names: Mapping[int, str],
        *,
        confidence: float = CONFIDENCE,
        threshold: float = 0,
    ) -> None:
        self._numbers = ClassNumbers(original_names, copy_names)
        self._confidence, self._threshold = max(confidence, threshold), threshold
        self._images: dict[str, _ImageCounts] = {}

    def add(self, image: str, original: Prediction, copy: Prediction) -> None:
        match original, copy:
            case Objects(), Objects():
                copy = replace(copy, classes=self._numbers.of(copy.classes))
                counts = _by_objects(original, copy, self._confidence, self._threshold)
            case ClassMap(), ClassMap():
                step = slice(None, None, -(-max(original.classes.shape) // _LONGEST_SIDE))
                renumbered = self._numbers.of(copy.classes[step, step])
                counts = _by_pixels(original.classes[step, step], renumbered)
            case Probabilities(), Probabilities():
                numbers = self._numbers.of(np.arange(len(copy.values)))
                counts = _by_top_class(original.values, copy.values, numbers)
            case _:
                raise ModelError(f"it gives {_WORDS[type(copy)]}, not {_WORDS[type(original)]}")
        self._images[image] = counts

    def result(self) -> Agreement:
        """Call it once at least one image was added.

        An image's value is its jackknife pseudo-value, shifted so that their mean is the score.
        """
        images = list(self._images.values())
        sums = np.concatenate([each.sums for each in images])
        present, places = np.unique(
            np.concatenate([each.classes for each in images]), return_inverse=True
        )
        totals = np.zeros((len(present), 4))
        np.add.at(totals, places, sums)
        terms = _terms(totals)
        without = np.tile(terms.sum(0), (len(images), 1))
        owners = np.repeat(np.arange(len(images)), [len(each.sums) for each in images])
        np.add.at(without, owners, _terms(totals[places] - sums) - terms[places])
        value, others = float(_pooled(terms.sum(0))), _pooled(without)
        per_image = value + (len(images) - 1) * (others.mean() - others)
        low = high = None
        if len(images) > 1:
            half_width = paired.reach(per_image.tolist())
            # Changes of class are rare, so a few images may show none: the rule of three.
            unseen = min(3 / len(images), float(np.mean([each.drift for each in images])))
            low, high = max(0, value - max(half_width, unseen)), min(1, value + half_width)
        by_image = dict(zip(self._images, per_image.tolist(), strict=True))
        class_costs = terms[:, 0] - terms[:, 1] + np.abs(terms[:, 2])
        costs = (sums[:, 0] - sums[:, 1] + np.abs(sums[:, 2])) * _weights(totals)[places]
        ids = list(self._images)
        return Agreement(
            Score(value=value, low=low, high=high, per_image=by_image),
            found=sum(each.found for each in images),
            lost=sum(each.lost for each in images),
            added=sum(each.added for each in images),
            confidence=self._confidence,
            worst_classes={
                self._numbers.name(int(present[k])): float(_pooled(terms[k]))
                for k in _largest(class_costs)
            },
            worst_images=tuple(ids[k] for k in _largest(np.bincount(owners, costs))),
        )


_WORDS = {Objects: "boxes", ClassMap: "a class for each pixel", Probabilities: "one class"}


def _weights(totals: Values) -> Values:
    """Of one unit of each class. Classes count alike, as in mAP, once each has enough evidence."""
    weights: Values = totals[:, 3].clip(0, 1) / totals[:, 0].clip(1e-12)
    return weights


def _terms(totals: Values) -> Values:
    return totals[:, :3] * _weights(totals)[:, None]


def _pooled(terms: Values) -> Values:
    """Near misses in opposite directions cancel, and their surplus counts as lost."""
    amount, agreed, surplus = terms.T
    return np.where(amount > 1e-9, (agreed - np.abs(surplus)) / amount.clip(1e-9), 1).clip(0, 1)


def _largest(costs: NDArray[np.number]) -> list[int]:
    return [k for k in np.argsort(-costs, kind="stable")[:_WORST].tolist() if costs[k] > 1e-4]
