"""The scorecard as one short page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vitcheck.reports import gallery, groups, summary
from vitcheck.reports.pages import render_template
from vitcheck.reports.scorecard import columns
from vitcheck.results import Card, Evidence, Report, Result, Score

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


def _in_gallery(report: Report, best: Card | None) -> list[Card]:
    """The teacher, the best, a student that failed, the baselines, then the latest students."""
    latest = report.graded[::-1]
    failed = (card for card in latest if not card.passed)
    wanted = [
        *(card for card in report.scorecard if card.role == "teacher"),
        best,
        min(failed, key=lambda card: card.earlier, default=None),
        *(card for card in report.scorecard if card.role == "baseline"),
        *latest,
    ]
    return list({card.model: card for card in wanted if card}.values())[:_MOST_IN_GALLERY]


def _by_class(own: Sequence[Result]) -> Result | None:
    """The result whose classes stand beside the verdict: the main score's, if it has classes."""
    scored = (result for result in own if result.evidence and result.evidence.classes)
    return min(scored, key=lambda result: result.main_score is None, default=None)


def _departures(own: Sequence[Result]) -> Result | None:
    """The result whose worst images stand open: the main score's, such as those with boxes."""
    shown = (result for result in own if result.evidence and result.evidence.examples)
    chosen = (result for result in shown if result.main_score or result.check == "teacher")
    return min(chosen, key=lambda result: result.main_score is None, default=None)


def render(report: Report) -> str:
    best = columns.detailed(report)
    shown = _in_gallery(report, best)
    panels = [panel for card in shown for panel in report.panels if panel.model == card.model]
    deciding = columns.deciding(report.scorecard)
    own = [result for result in report.results if best and result.model == best.model]
    problems = groups.problems(report.results)
    return render_template(
        "scorecard.html",
        report=report,
        summary=summary,
        groups=groups,
        columns=columns,
        best=best,
        own=own,
        by_class=_by_class(own),
        deciding=deciding,
        main=next(iter(deciding.values()), None),
        departures=_departures(own),
        problems=sorted(problems, key=lambda group: group.worst.model in report.earlier),
        chart=speed_chart(report),
        rows=gallery.build(panels, report.models, cards=shown),
        nothing=Evidence(),
        tiles={},
    )
