"""Whether scores on the same images went up or down."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

CONFIDENCE = 0.99
"""One-sided. Several scores are tested at once, so 95% would raise false alarms."""


@dataclass(frozen=True)
class PairedDifference:
    mean: float
    reach: float
    """How far each one-sided confidence bound lies from the mean."""


def difference(new: Sequence[float], old: Sequence[float]) -> PairedDifference:
    """The mean of `new - old` with its paired Student's t interval."""
    from scipy.special import stdtrit

    changes = [a - b for a, b in zip(new, old, strict=True)]
    error = statistics.stdev(changes) / len(changes) ** 0.5
    return PairedDifference(
        statistics.fmean(changes), float(stdtrit(len(changes) - 1, CONFIDENCE)) * error
    )


def by_image(new: Mapping[str, float], old: Mapping[str, float]) -> PairedDifference | None:
    """The same over the images that both have; None if those are fewer than two."""
    both = [image for image in new if image in old]
    return difference([new[i] for i in both], [old[i] for i in both]) if len(both) > 1 else None
