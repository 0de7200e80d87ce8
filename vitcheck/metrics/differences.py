"""How two answers for one image differ, as the few sums that `agreement` needs.

Each difference is weighed by what it is likely to cost against labels, so that one limit serves
objects, pixels and top classes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vitcheck.inference.predictions import Objects
from vitcheck.metrics.object_pairs import Values, likeness, pair

FULL_COUNT = 10
"""A class counts in full once so many objects or images show it."""
FULL_AREA = 0.05
"""The same for pixels, as a share of one image."""
BORDER = 0.005
"""A border may move by this share of the image's diagonal."""


@dataclass(frozen=True)
class Differences:
    classes: NDArray[np.int64]
    sums: Values
    """`(classes, 7)`: what is at stake; how much of it is lost; the near misses that only the
    original has, less those that only the copy has; how much of a full class was seen; and, of
    the confidences that both give an object, the sums of a * a, a * b and b * b, each weighed
    by what is at stake."""
    found: int = 1
    lost: int = 0
    added: int = 0
    drift: float = 0
    """The most that a change of this size could have cost, had it met a near tie."""


def sum_by_class(
    classes: NDArray[np.int64], *columns: NDArray[np.floating]
) -> tuple[NDArray[np.int64], Values]:
    present, places = np.unique(classes, return_inverse=True)
    return present, np.stack([np.bincount(places, x) for x in columns], 1).astype(float)


def by_objects(original: Objects, copy: Objects, confidence: float, cut: float) -> Differences:
    """`cut` is the copy's built-in threshold. A near miss has a partner at half the confidence."""
    original, copy = (x.take(x.confidences >= confidence / 2) for x in (original, copy))
    rows, columns = pair(original, copy)
    new = np.setdiff1d(np.arange(len(copy)), columns)
    # From here on, a row for each object that either has.
    classes = np.concatenate([original.classes, copy.classes[new]])
    before, after, alike = np.zeros((3, len(classes)))
    before[: len(original)], after[len(original) :] = original.confidences, copy.confidences[new]
    after[rows], alike[rows] = (
        copy.confidences[columns],
        likeness(original.take(rows), copy.take(columns)),
    )
    if cut > confidence / 2:  # the copy may have these at half their confidence, and hide them
        alike[(after == 0) & (before < 2 * cut)] = 1
    had, has = before >= confidence, after >= confidence
    counted = had | has
    # An unsure object is often a mistake, and ranks too low to move mAP.
    at_stake = np.maximum(before, after).clip(max=1) ** 2
    # A small shift is as likely to help as to harm, so the cost grows with its square.
    kept = 1 - (2 * (1 - alike)).clip(max=1) ** 2
    surplus = at_stake * kept * (had.astype(int) - has)
    seen = np.full(len(classes), 1 / FULL_COUNT)
    a, b = before * before * (after > 0), before * after
    sums = at_stake, at_stake * (1 - kept), surplus, seen, a * a, a * b, b * b
    return Differences(
        *sum_by_class(classes[counted], *(each[counted] for each in sums)),
        found=int(had.sum()),
        lost=int((had & (after == 0) & (alike == 0)).sum()),
        added=int((has & (before == 0)).sum()),
    )


def by_pixels(original: NDArray[np.integer], copy: NDArray[np.integer]) -> Differences:
    """As IoU, but a pixel is a near miss if the other map has its class close by."""
    from scipy.ndimage import maximum_filter

    window = 2 * max(1, round(BORDER * math.hypot(*original.shape))) + 1
    classes = np.union1d(original, copy).astype(np.int64)
    sums = np.zeros((len(classes), 7))
    for row, number in zip(sums, classes, strict=True):
        had, has = original == number, copy == number
        gone, new = ((a & ~maximum_filter(b, window)).mean() for a, b in ((had, has), (has, had)))
        either = (had | has).mean()
        row[:4] = either, gone + new, (had.mean() - gone) - (has.mean() - new), either / FULL_AREA
    return Differences(classes, sums)


def by_top_class(
    original: NDArray[np.float32], copy: NDArray[np.float32], numbers: NDArray[np.int64]
) -> Differences:
    """The copy's choice is as likely to be right as the original thinks, so a near tie is free.

    `numbers` are those that the copy's classes have in the original.
    """
    if not np.isfinite(original).all() or not np.ptp(original):
        return Differences(np.zeros(0, np.int64), np.zeros((0, 7)), found=0)
    odds, top = original - original.min(), int(original.argmax())
    chosen, known = numbers[copy.argmax()], numbers < len(odds)
    lost = odds[top] - (odds[chosen] if np.isfinite(copy).all() and chosen < len(odds) else 0)
    drift = np.abs(np.nan_to_num(copy[known]) - original[numbers[known]]).max(initial=0)
    return Differences(
        np.array([top]),
        np.array([[odds[top], lost, 0, 1 / FULL_COUNT, 0, 0, 0]]),
        lost=int(lost > odds[top] / 2),
        drift=min(1, 2 * float(drift / odds[top])),
    )
