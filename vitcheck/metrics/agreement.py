"""`agreement`: how far a copy's answers are its original's, from 0 to 1, with no labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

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
from vitcheck.metrics.differences import (
    Differences,
    by_objects,
    by_pixels,
    by_top_class,
    sum_by_class,
)
from vitcheck.metrics.object_pairs import Values
from vitcheck.results.score import Score
from vitcheck.scoring import paired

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
        self._images: dict[str, Differences] = {}

    def add(self, image: str, original: Prediction, copy: Prediction) -> None:
        match original, copy:
            case Objects(), Objects():
                copy = replace(copy, classes=self._numbers.of(copy.classes))
                counts = by_objects(original, copy, self._confidence, self._threshold)
            case ClassMap(), ClassMap():
                step = slice(None, None, -(-max(original.classes.shape) // _LONGEST_SIDE))
                renumbered = self._numbers.of(copy.classes[step, step])
                counts = by_pixels(original.classes[step, step], renumbered)
            case Probabilities(), Probabilities():
                numbers = self._numbers.of(np.arange(len(copy.values)))
                counts = by_top_class(original.values, copy.values, numbers)
            case _:
                raise ModelError(f"it gives {_WORDS[type(copy)]}, not {_WORDS[type(original)]}")
        self._images[image] = counts

    def result(self) -> Agreement:
        """Call it once at least one image was added.

        An image's value is its jackknife pseudo-value, shifted so that their mean is the score.
        """
        images, ids = list(self._images.values()), list(self._images)
        classes = np.concatenate([each.classes for each in images])
        sums = np.concatenate([each.sums for each in images])
        owners = np.repeat(np.arange(len(images)), [len(each.sums) for each in images])
        present, totals = sum_by_class(classes, *sums.T)
        own_class = np.searchsorted(present, classes)
        terms = _terms(totals, totals)
        without = np.tile(terms.sum(0), (len(images), 1))
        rest = totals[own_class] - sums
        np.add.at(without, owners, _terms(rest, rest) - terms[own_class])
        value, others = float(_agreed(terms.sum(0))), _agreed(without)
        per_image = value + (len(images) - 1) * (others.mean() - others)
        low = high = None
        if len(images) > 1:
            half_width = paired.half_width(per_image.tolist())
            # Changes of class are rare, so a few images may show none: the rule of three.
            unseen = min(3 / len(images), float(np.mean([each.drift for each in images])))
            low, high = max(0, value - max(half_width, unseen)), min(1, value + half_width)
        by_image = dict(zip(ids, per_image.tolist(), strict=True))
        costs = np.bincount(owners, _terms(sums, totals[own_class])[:, 1])
        return Agreement(
            Score(value=value, low=low, high=high, per_image=by_image),
            found=sum(each.found for each in images),
            lost=sum(each.lost for each in images),
            added=sum(each.added for each in images),
            confidence=self._confidence,
            worst_classes={
                self._numbers.name(int(present[k])): float(_agreed(terms[k]))
                for k in _largest(terms[:, 1])
            },
            worst_images=tuple(ids[k] for k in _largest(costs)),
        )


_WORDS = {Objects: "boxes", ClassMap: "a class for each pixel", Probabilities: "one class"}


def _terms(sums: Values, totals: Values) -> Values:
    """What is at stake and what is lost, where `totals` are those of each row's whole class.

    Classes count alike, as in mAP and mIoU, once each is seen often enough. Near misses in
    opposite directions cancel, and their surplus is lost.
    """
    at_stake, lost, surplus, _, aa, ab, bb = sums.T
    # What no common scale explains changes the ranking. It costs as a box's shift does.
    reordered = 4 * (aa - ab**2 / bb.clip(1e-12))
    lost = np.minimum(lost + np.abs(surplus) + reordered, at_stake)
    terms: Values = np.stack([at_stake, lost], 1) / totals[:, 3:4].clip(1)
    return terms


def _agreed(terms: Values) -> Values:
    at_stake, lost = terms.T
    agreed: Values = (1 - lost.round(12) / at_stake.clip(1e-9)).clip(0, 1)
    return agreed


def _largest(costs: NDArray[np.number]) -> list[int]:
    return [k for k in np.argsort(-costs, kind="stable")[:_WORST].tolist() if costs[k] > 1e-4]
