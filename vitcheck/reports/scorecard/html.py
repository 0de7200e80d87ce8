"""The scorecard as one short page."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.reports import answers, gallery, groups, picture_budget, summary
from vitcheck.reports.pages import render_template
from vitcheck.reports.scorecard import class_table, columns, speed_chart
from vitcheck.results import Card, Evidence, Report, Result
from vitcheck.scoring.wording import SAME_FEATURES

_MOST_IN_GALLERY = 5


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


def _mistakes(own: Sequence[Result]) -> Result | None:
    """The result that has pictures of the user's own task, whether or not it gave the verdict."""
    drawn = (r for r in own if r.evidence and r.evidence.examples and r.check != "teacher")
    return min(drawn, key=lambda result: result.main_score is None, default=None)


def _departures(own: Sequence[Result]) -> Result | None:
    """The comparison with the teacher, unless the two have the same features."""
    drawn = (r for r in own if r.evidence and r.evidence.examples and r.check == "teacher")
    return next((r for r in drawn if (r.metrics.get("cka") or 0) <= SAME_FEATURES), None)


def render(report: Report) -> str:
    deciding = columns.deciding(report.scorecard)
    shared = {
        "report": report,
        "summary": summary,
        "columns": columns,
        "deciding": deciding,
        "main": next(iter(deciding.values()), None),
        "by_classes": class_table.of(report),
        "chart": speed_chart.of(report),
        "allotted": picture_budget.allot(report.results),
        "nothing": Evidence(),
    }
    if report.of_whole_models:
        return render_template("whole_models.html", answers=answers.of(report), **shared)
    best = columns.detailed(report)
    shown = _in_gallery(report, best)
    panels = [panel for card in shown for panel in report.panels if panel.model == card.model]
    own = [result for result in report.results if best and result.model == best.model]
    problems = groups.problems(report.results)
    taught = any(card.role == "teacher" for card in report.scorecard)
    return render_template(
        "scorecard.html",
        groups=groups,
        best=best,
        own=own,
        by_class=_by_class(own),
        mistakes=_mistakes(own),
        departures=_departures(own),
        # With no teacher, `compare` sets each model beside the first.
        standard="the teacher" if taught else report.scorecard[0].model,
        problems=sorted(problems, key=lambda group: group.worst.model in report.earlier),
        rows=gallery.build(panels, report.models, cards=shown),
        tiles={},
        **shared,
    )
