"""Means over images with their intervals, and whether scores on the same images went up or down."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from vitcheck.results import Score

CONFIDENCE = 0.99
"""One-sided. Several scores are tested at once, so 95% would raise false alarms."""


@dataclass(frozen=True)
class PairedDifference:
    mean: float
    reach: float
    """How far each one-sided confidence bound lies from the mean."""


def reach(values: Collection[float], confidence: float = 0.975, noise: float = 0) -> float:
    """From the mean to Student's one-sided bound; by default half of the 95% interval.

    `noise` is a standard error of the mean that the values' spread does not show.
    """
    from scipy.special import stdtrit

    error = math.hypot(statistics.stdev(values) / len(values) ** 0.5, noise)
    return float(stdtrit(len(values) - 1, confidence)) * error


def difference(
    new: Sequence[float], old: Sequence[float], sign: int = 1, noise: float = 0
) -> PairedDifference:
    """The mean of `sign * (new - old)` with its paired Student's t interval."""
    changes = [sign * (a - b) for a, b in zip(new, old, strict=True)]
    return PairedDifference(statistics.fmean(changes), reach(changes, CONFIDENCE, noise))


def by_image(
    new: Mapping[str, float], old: Mapping[str, float], sign: int = 1, noise: float = 0
) -> PairedDifference | None:
    """The same over the images that both have; None if those are fewer than two."""
    both = [image for image in new if image in old]
    if len(both) < 2:
        return None
    return difference([new[i] for i in both], [old[i] for i in both], sign, noise)


def between(new: Score | None, old: Score | None, sign: int = 1) -> PairedDifference | None:
    """`by_image` of two scores, with the noise of both."""
    if new is None or old is None:
        return None
    return by_image(new.per_image, old.per_image, sign, math.hypot(new.noise, old.noise))
