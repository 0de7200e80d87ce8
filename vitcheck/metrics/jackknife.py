"""Intervals over images for scores that are no plain mean, from their values without each image."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from vitcheck.metrics.task_scores import Counts, Values
from vitcheck.results.score import Score


@dataclass(frozen=True)
class Estimate:
    value: float
    without: Values
    """`(images,)`: the value with each image left out; NaN where nothing is then left to score."""
    support: int
    """How many images hold something to score. It gives the degrees of freedom."""

    def __sub__(self, other: Estimate) -> Estimate:
        """The paired change, on the same images."""
        support = min(self.support, other.support)
        return Estimate(self.value - other.value, self.without - other.without, support)

    def score(self, images: Sequence[str] = (), lowest: float = 0) -> Score:
        """With `images`, it has each one's pseudo-value, shifted so that their mean is exact."""
        from scipy.special import stdtrit

        without = np.where(np.isnan(self.without), self.value, self.without)
        values = self.value + (len(without) - 1) * (without.mean() - without)
        per_image = dict(zip(images, values.tolist(), strict=True)) if images else {}
        if self.support < 2:
            return Score(value=self.value, per_image=per_image)
        error = values.std(ddof=1) / math.sqrt(len(values))
        half_width = float(stdtrit(self.support - 1, 0.975) * error)
        low, high = max(lowest, self.value - half_width), min(1, self.value + half_width)
        return Score(value=self.value, low=low, high=high, per_image=per_image)


def ratio(parts: Counts, wholes: Counts) -> Estimate:
    """The sum of each image's part over the sum of its whole; 0 if that is 0."""
    part, whole = int(parts.sum()), int(wholes.sum())
    left = np.where(wholes < whole, whole - wholes, np.nan)
    return Estimate(part / max(whole, 1), (part - parts) / left, int(np.count_nonzero(wholes)))


def class_mean(classes: Iterable[Estimate]) -> Estimate | None:
    """Without an image that alone holds a class, it is the mean of the others. None if empty."""
    values, sums, counts, support = [], np.zeros(1), np.zeros(1), 0
    for each in classes:
        values.append(each.value)
        sums, counts = sums + np.nan_to_num(each.without), counts + ~np.isnan(each.without)
        support += each.support
    if not values:
        return None
    without = sums / np.where(counts > 0, counts, np.nan)
    return Estimate(float(np.mean(values)), without, min(support, len(without)))
