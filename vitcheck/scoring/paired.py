"""Means over images with their intervals, and whether scores on the same images went up or down."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from vitcheck.results import Score

CONFIDENCE = 0.99
"""One-sided, for "clearly better". Several scores are tested, so 95% would raise false alarms."""


@dataclass(frozen=True)
class Mean:
    """A mean over images, such as that of the differences between two models."""

    value: float
    error: float
    """Its standard error."""
    images: int
    degrees_of_freedom: float | None = None
    """By default one less than the images."""

    @classmethod
    def of(cls, values: Collection[float], noise: float = 0) -> Mean:
        """`noise` is a standard error of the mean that the values' spread does not show."""
        each = np.fromiter(values, float)
        error = math.hypot(each.std(ddof=1) / math.sqrt(len(each)), noise)
        return cls(float(each.mean()), error, len(each))

    def half_width(self, confidence: float = 0.975) -> float:
        """From the mean to Student's one-sided bound; by default half of the 95% interval."""
        from scipy.special import stdtrit

        return float(stdtrit(self.degrees_of_freedom or self.images - 1, confidence)) * self.error

    def exceeds(self, level: float = 0) -> bool:
        """Whether it is clearly above `level`, and not by rounding alone."""
        return self.value - self.half_width(CONFIDENCE) > level + 1e-6

    def score(self) -> Score:
        half_width = self.half_width()
        return Score(value=self.value, low=self.value - half_width, high=self.value + half_width)


def half_width(values: Collection[float], noise: float = 0) -> float:
    """Of the 95% interval of their mean."""
    return Mean.of(values, noise).half_width()


def between(new: Score | None, old: Score | None) -> Mean | None:
    """`new - old` on the images that both have; None if those are fewer than two."""
    if new is None or old is None:
        return None
    both = [image for image in new.per_image if image in old.per_image]
    if len(both) < 2:
        return None
    return _with_noise([new.per_image[image] - old.per_image[image] for image in both], new, old)


def of_score(score: Score) -> Mean:
    return _with_noise(score.per_image.values(), score)


def _with_noise(values: Collection[float], *scores: Score) -> Mean:
    """A spread between a few runs is itself uncertain, which Welch and Satterthwaite allow for."""
    plain = Mean.of(values)
    error = math.hypot(plain.error, *(score.noise for score in scores))
    doubts = [score.noise**4 / (score.runs - 1) for score in scores if score.runs and score.noise]
    freedom = error**4 / (plain.error**4 / (plain.images - 1) + sum(doubts)) if doubts else None
    return Mean(plain.value, error, plain.images, freedom)


def lead(new: Score | None, old: Score | None, sign: int = 1) -> Mean | None:
    """How much better `new` is. `sign` is -1 where lower is better."""
    return between(new, old) if sign > 0 else between(old, new)
