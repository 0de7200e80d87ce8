"""A scorecard's chart of quality against speed, in which every point is named."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vitcheck.reports.scorecard import columns
from vitcheck.results import Card, Report
from vitcheck.scoring.metric import Metric, of_score

_LINE = 1 / 16
"""A line of text, as a share of the chart's height."""
_MOST_POINTS = 14


@dataclass(frozen=True)
class ChartPoint:
    card: Card
    x: float
    """From 0 to 1, on a log scale of the time for an image."""
    y: float
    label_y: float
    """The height of its name, which stands beside the chart and clear of the others."""


@dataclass(frozen=True)
class SpeedChart:
    metric: Metric
    points: list[ChartPoint]
    ticks: dict[str, float]
    left_out: int
    checkpoints: list[Card]
    """Those of a run or a sweep, in order, if they are enough for a chart of their own."""


def of(report: Report) -> SpeedChart | None:
    key, best = report.main_score or "", columns.detailed(report)
    timed = [card for card in report.scorecard if card.seconds_per_image and key in card.scores]
    if len(timed) < 2 or not all(0 <= card.scores[key].value <= 1 for card in timed):
        return None
    latest = timed[::-1]
    wanted = sorted(latest, key=lambda card: (card.role == "student", card is not best))
    shown = sorted(wanted[:_MOST_POINTS], key=lambda card: -card.scores[key].value)
    times = [1000 * (card.seconds_per_image or 0) for card in shown]
    low, high = min(times) / 1.6, max(times) * 1.6

    def place(ms: float) -> float:
        return math.log(ms / low) / math.log(high / low)

    digits = (1, 2, 5) if high < 100 * low else (1,)
    steps = (digit * 10.0**power for power in range(-3, 6) for digit in digits)
    ticks = {f"{ms:g}": place(ms) for ms in steps if low <= ms <= high}
    values = [card.scores[key].value for card in shown]
    points = list(map(ChartPoint, shown, map(place, times), values, _apart(values)))
    students = [card for card in timed if card.role == "student"]
    in_order = students[2:] and report.command != "compare" and not report.of_whole_models
    return SpeedChart(
        of_score(key), points, ticks, len(timed) - len(shown), students if in_order else []
    )


def _apart(heights: Sequence[float]) -> list[float]:
    """Falling heights, moved a line apart, and kept above the axis."""
    found: list[float] = []
    for row, height in enumerate(heights):
        lowest = (len(heights) - 1 - row) * _LINE
        found.append(max(lowest, min(height, found[-1] - _LINE if found else 1)))
    return found
