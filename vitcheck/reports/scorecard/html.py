"""The scorecard as one short page."""

from __future__ import annotations

import math
from dataclasses import dataclass

from vitcheck.reports import gallery, groups, summary
from vitcheck.reports.pages import render_template
from vitcheck.reports.scorecard import columns
from vitcheck.results import Card, Evidence, Report, Score

_MOST_IN_GALLERY = 5
_LINE = 0.06  # a line of text, as a share of the chart's height


@dataclass(frozen=True)
class ChartPoint:
    row: Card
    score: Score
    x: float
    """From 0 to 1, on a log scale of the time for an image."""
    label_y: float | None
    """The height of its name, moved clear of the names above; None where it has none."""


@dataclass(frozen=True)
class SpeedChart:
    """Quality against speed."""

    score: str
    points: list[ChartPoint]
    ticks: dict[str, float]


def speed_chart(report: Report) -> SpeedChart | None:
    name = report.main_score or ""
    timed = [
        (row, 1000 * row.seconds_per_image)
        for row in report.scorecard
        if row.seconds_per_image and name in row.scores
    ]
    if not timed or not all(0 <= row.scores[name].value <= 1 for row, _ in timed):
        return None
    low, high = min(ms for _, ms in timed) / 1.6, max(ms for _, ms in timed) * 1.6

    def place(ms: float) -> float:
        return math.log(ms / low) / math.log(high / low)

    steps = (digit * 10.0**power for power in range(-3, 6) for digit in (1, 2, 5))
    ticks = {f"{ms:g}": place(ms) for ms in steps if low <= ms <= high}
    best = columns.detailed(report)
    labels: dict[str, tuple[float, float]] = {}
    named = [
        (row, ms)
        for row, ms in timed
        if row.role != "student" or row is best or report.command == "compare"
    ]
    for row, ms in sorted(named, key=lambda each: -each[0].scores[name].value):
        above = [y - _LINE for x, y in labels.values() if abs(x - place(ms)) < 0.5]
        labels[row.model] = place(ms), min([row.scores[name].value, *above])
    points = [
        ChartPoint(
            row, row.scores[name], place(ms), labels[row.model][1] if row.model in labels else None
        )
        for row, ms in timed
    ]
    return SpeedChart(name, points, ticks)


def render(report: Report) -> str:
    best = columns.detailed(report)
    others = [row for row in reversed(report.scorecard) if row is not best]
    others.sort(key=lambda row: ("teacher", "baseline", "student", "untrained").index(row.role))
    shown = [row.model for row in (best, *others) if row][:_MOST_IN_GALLERY]
    lead = next(
        (row.model for row in others if row.role == "teacher"), best.model if best else None
    )
    own = [result for result in report.results if best and result.model == best.model]
    return render_template(
        "scorecard.html",
        report=report,
        summary=summary,
        groups=groups,
        columns=columns,
        best=best,
        own=own,
        departures=next(
            (r.evidence.examples for r in own if r.check == "teacher" and r.evidence), ()
        ),
        problems=groups.problems(report.results),
        chart=speed_chart(report),
        rows=gallery.build(
            [p for p in report.panels if p.model in shown], report.models, lead=lead
        ),
        nothing=Evidence(),
        tiles={},
    )
