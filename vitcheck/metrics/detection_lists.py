"""How far two lists of detections are apart, whatever their order and however their ties fell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

USUAL_THRESHOLDS = np.array([0.001, 0.01, *np.arange(1, 16) * 0.05])
"""A list ends at a confidence that someone typed, which the outputs do not tell."""
WIDEST_TIE = 0.05


@dataclass(frozen=True)
class Column:
    """One output of both lists, such as their boxes, scaled so that a typical row has length 1."""

    golden: Array
    new: Array
    rounded: bool = False
    """A mask or keypoints, which jump by a pixel when a box crosses a whole number."""


def errors(
    columns: Sequence[Column], scores: tuple[Array, Array] | None, limit: float
) -> list[float]:
    """Each column's relative error once the rows are matched, weighted by their confidence.

    `scores` are the golden's and the new confidences. A row with no partner has an error of 1.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    golden, new = (
        np.hstack(side) for side in zip(*((c.golden, c.new) for c in columns), strict=True)
    )
    distances = cdist(golden, new)
    rows, partners = linear_sum_assignment(distances)
    then, now = scores or (np.ones(len(golden)), np.ones(len(new)))
    unmatched = np.concatenate([np.delete(then, rows), np.delete(now, partners)])
    if scores is None:
        # Two-stage DETRs keep their best few hundred queries, of which the last may be tied.
        kept = rows < len(golden) - len(golden) // 128
    else:
        kept = ~_replaced_in_a_tie(then[rows], now[partners], distances[rows, partners], limit)
        if _at_the_threshold(unmatched, then[rows], limit):
            unmatched = unmatched[:0]
    rows, partners = rows[kept], partners[kept]
    weights = np.abs(np.concatenate([np.maximum(then[rows], now[partners]), unmatched])) + 1e-12
    found = []
    for column in columns:
        squares = np.square(column.golden[rows] - column.new[partners]).sum(1).clip(max=1)
        if column.rounded:
            squares[np.argsort(-squares)[: len(squares) // 10]] = 0
        squares = np.concatenate([squares, np.ones(len(unmatched))])
        found.append(float(np.sqrt(np.average(squares, weights=weights))) if len(weights) else 0.0)
    return found


def _tied(scores: Array, others: Array, limit: float) -> Array:
    close: Array = np.abs(scores - others) <= np.minimum(limit * np.abs(others), WIDEST_TIE)
    return close


def _replaced_in_a_tie(then: Array, now: Array, distances: Array, limit: float) -> Array:
    """The pairs in which another detection of the same confidence took the golden's place.

    That happens at the end of a top-k list, and now and then in non-maximum suppression, where the
    winner's confidence is not quite the loser's. Where most pairs differ, the model has changed.
    """
    replaced: Array = _tied(now, then, limit) & (distances > 10 * limit)
    last = _tied(then, then.min(initial=1), limit) & (len(then) >= 5)
    suppressed = replaced & ~last & (now != then)
    replaced &= last | (suppressed & (suppressed.sum() <= max(1, len(then) // 10)))
    return replaced if 2 * replaced.sum() < len(then) else np.zeros_like(replaced)


def _at_the_threshold(unmatched: Array, matched: Array, limit: float) -> bool:
    """Whether the rows that only one list has are all tied with one threshold, at its end."""
    lowest = matched.min(initial=1)
    return any(
        _tied(unmatched, threshold, limit).all() and threshold * (1 - limit) <= lowest
        for threshold in USUAL_THRESHOLDS
    )
