"""The scorecard for a pull request."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from vitcheck.reports import markup
from vitcheck.reports.scorecard import columns
from vitcheck.results import Report


def blocks(report: Report) -> Iterator[str]:
    scored = columns.of(report.scorecard)
    changes = columns.changes(report.scorecard)
    titles = (column.title for column in scored.values())
    header = ["model", "verdict", *changes, *titles, *columns.COSTS]
    rows = [
        [
            markup.code(row.model),
            f"{markup.MARKS[status]} {status}" if (status := row.verdict) else "",
            *(column[place] for column in changes.values()),
            *columns.cells(row, scored),
        ]
        for place, row in enumerate(report.scorecard)
    ]
    yield markup.table(header, rows)
    sentences = filter(None, [*report.conclusion, columns.teacher_line(report)])
    yield markup.block(
        line
        for sentence in sentences
        for line in textwrap.wrap(sentence, 92, break_long_words=False, break_on_hyphens=False)
    )
    terms = [*columns.meanings(scored), *columns.roles(report.scorecard)]
    meanings = [f"- **{term}**: {meaning}" for term, meaning in terms]
    yield markup.folded("What the scores mean", "\n".join([*meanings, f"- {columns.INTERVALS}"]))
