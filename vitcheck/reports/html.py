"""The HTML report: one file that works offline."""

from __future__ import annotations

from vitcheck.reports import advice, gallery, groups, picture_budget, summary
from vitcheck.reports.pages import render_template
from vitcheck.reports.scorecard import html as scorecard
from vitcheck.results import Evidence, Report


def render(report: Report) -> str:
    if report.scorecard:
        return scorecard.render(report)
    problems = groups.problems(report.results)
    explained = {id(result) for group in problems for result in group.results}
    passed = [r for r in report.results if r.status == "pass" and id(r) not in explained]
    rows = gallery.build(report.panels, report.models)
    return render_template(
        "report.html",
        report=report,
        summary=summary,
        groups=groups,
        sections=summary.sections(report),
        problems=problems,
        skips=groups.skips(report.results),
        passed=summary.by(passed, lambda result: (result.suite, result.model)),
        nothing=Evidence(),
        allotted=picture_budget.allot(report.results),
        rows=rows,
        tiles={(t.panel.suite, t.panel.model, t.panel.image): t for row in rows for t in row},
        steps=advice.next_steps(report, pictures=False),
    )
