"""The verdict on a copy with no labels, from how far it agrees with its original."""

from __future__ import annotations

from typing import Literal, NamedTuple

from vitcheck.results import Score


class Limits(NamedTuple):
    """Between the two, sound and broken copies both occur."""

    passes: float
    """A copy passes if its whole interval is at least this."""
    fails: float
    """It fails if its whole interval is under this."""


LIMITS = Limits(passes=0.95, fails=0.90)
"""Measured in docs/evidence.md."""


def status(
    agreement: Score, found: float, limits: Limits = LIMITS
) -> Literal["pass", "fail", "error"]:
    """`error` if the original `found` nothing, the images are too few, or only labels can tell."""
    low, high = agreement.low, agreement.high
    if not found or low is None or high is None:
        return "error"
    return "pass" if low >= limits.passes else "fail" if high < limits.fails else "error"
