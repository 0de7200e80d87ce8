"""Accuracy and mIoU from predictions, with their 95% intervals over images."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from vitcheck.results import Score
from vitcheck.scoring import paired

Counts: TypeAlias = NDArray[np.int64]
Values: TypeAlias = NDArray[np.float64]
Classes: TypeAlias = NDArray[np.integer]

BOUNDARY_WIDTH = 0.01
"""How far the band reaches on each side of a border, as a share of the image's diagonal."""


@dataclass(frozen=True)
class TaskScore:
    """One model on one labelled task."""

    overall: Score
    per_image: Values
    """Their mean is the score, and their spread gives its error."""
    per_class: Values
    """NaN for a class that no scored image has."""
    confusion: Counts
    chance: float
    """What a guess scores that knows only how common each class is."""

    def by_image(self, ids: Sequence[str]) -> Score:
        per_image = dict(zip(ids, self.per_image.tolist(), strict=True))
        return self.overall.model_copy(update={"per_image": per_image, "chance": self.chance})


def confusion_of(truth: Classes, predicted: Classes, classes: int) -> Counts:
    """`(K, K)`, with the true classes as rows. A negative truth is unlabelled."""
    cells = (truth.astype(np.int64) * classes + predicted)[truth >= 0]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def mean(values: Mapping[str, float], *, hits: bool, chance: float | None = None) -> Score:
    """A score from 0 to 1. Its interval is Wilson's for hits and misses, and else Student's."""
    each, count = np.array([*values.values()]), len(values)
    value = float(each.mean())
    if hits:  # scipy.stats has this, and takes longer to import than a probe takes to fit
        z2 = NormalDist().inv_cdf(0.975) ** 2
        half_width = math.sqrt(z2 * (count * value * (1 - value) + z2 / 4))
        low, high = (
            (count * value + z2 / 2 + side * half_width) / (count + z2) for side in (-1, 1)
        )
    else:
        half_width = paired.half_width(each) if count > 1 else 1
        low, high = value - half_width, value + half_width
    low, value, high = np.clip([min(low, value), value, max(high, value)], 0, 1).tolist()
    return Score(value=value, low=low, high=high, per_image=dict(values), chance=chance)


def accuracy(
    truth: Classes, predicted: Classes, classes: int, groups: Classes | None = None
) -> TaskScore:
    """Chance is the share of the largest class, where each of `groups` counts once."""
    hits, confusion = (truth == predicted).astype(float), confusion_of(truth, predicted, classes)
    overall = mean({str(row): hit for row, hit in enumerate(hits.tolist())}, hits=True)
    sizes = np.bincount(truth, None if groups is None else 1 / np.bincount(groups)[groups])
    per_class = _ratio(confusion.diagonal(), confusion.sum(1))
    return TaskScore(overall, hits, per_class, confusion, float(sizes.max() / sizes.sum()))


def overlaps(confusion: Counts) -> Counts:
    """Each class's intersection and union: `(K, K) -> (2, K)`."""
    both = confusion.diagonal()
    return np.stack([both, confusion.sum(0) + confusion.sum(1) - both])


def class_iou(confusion: Counts) -> Values:
    """NaN for a class that no mask has, so that every model is scored on the same classes."""
    return np.where(confusion.any(1), _ratio(*overlaps(confusion)), np.nan)


def miou(confusion: Counts, by_image: Counts) -> TaskScore:
    """Over all pixels together. `by_image` is each image's `overlaps`: `(images, 2, K)`.

    An image's value is its jackknife pseudo-value, shifted so that their mean is the exact mIoU.
    """
    per_class, present = class_iou(confusion), confusion.any(1)
    value, count = float(per_class[present].mean()), len(by_image)
    others = by_image.sum(0) - by_image
    without = _ratio(others[:, 0], others[:, 1])
    without = np.where(np.isnan(without), per_class, without)[:, present].mean(1)
    per_image = value + (count - 1) * (without.mean() - without)
    half_width = paired.half_width(per_image)
    overall = Score(value=value, low=max(0, value - half_width), high=min(1, value + half_width))
    return TaskScore(overall, per_image, per_class, confusion, chance_miou(confusion))


def chance_miou(confusion: Counts) -> float:
    """The better of always naming the largest class, and naming each as often as it occurs."""
    shares = confusion.sum(1) / confusion.sum()
    return float(max(shares.max(), (shares / (2 - shares)).sum()) / np.count_nonzero(shares))


def near_borders(labels: Classes) -> NDArray[np.bool_]:
    """The pixels of `(H, W)` close to a border between two classes. Unlabelled is no class."""
    from scipy.ndimage import maximum_filter, minimum_filter

    window = 2 * max(1, round(BOUNDARY_WIDTH * math.hypot(*labels.shape))) + 1
    lowest = minimum_filter(np.where(labels < 0, labels.max() + 1, labels), window)
    near: NDArray[np.bool_] = maximum_filter(labels, window) > lowest
    return near


def _ratio(part: Counts, whole: Counts) -> Values:
    ratios: Values = np.divide(part, whole, out=np.full(whole.shape, np.nan), where=whole > 0)
    return ratios
