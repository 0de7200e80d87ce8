"""The scorecard for a pull request."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from vitcheck.reports import answers, markup, summary
from vitcheck.reports.scorecard import columns
from vitcheck.results import Report


def _wrapped(sentences: Iterable[str]) -> str:
    return markup.block(
        line
        for sentence in sentences
        for line in textwrap.wrap(sentence, 92, break_long_words=False, break_on_hyphens=False)
    )


def blocks(report: Report) -> Iterator[str]:
    whole = report.of_whole_models
    scored = columns.deciding(report.scorecard) if whole else columns.of(report.scorecard)
    for answer in answers.of(report) if whole else ():
        yield f"{markup.MARKS[answer.status]} {markup.code(answer.text)}"
        if answer.causes:
            yield _wrapped(answer.causes)
    changes = columns.changes(report.scorecard)
    costs = columns.costs(report.scorecard)
    titles = (column.title for column in scored.values())
    header = ["model", "verdict", *changes, *titles, *costs]
    rows = [
        [
            markup.code(row.model),
            f"{markup.MARKS[status]} {status}" if (status := row.verdict) else "",
            *(column[place] for column in changes.values()),
            *(columns.cell(row.scores.get(key), column) for key, column in scored.items()),
            *(column[place] for column in costs.values()),
        ]
        for place, row in enumerate(report.scorecard)
    ]
    yield markup.table(header, rows)
    if sentences := [*filter(None, [*summary.comments(report), columns.teacher_line(report)])]:
        yield _wrapped(sentences)
    terms = [*columns.meanings(scored), *columns.roles(report.scorecard)]
    terms += columns.change_meanings(report.scorecard)
    meanings = [f"- **{term}**: {meaning}" for term, meaning in terms]
    yield markup.folded("What the scores mean", "\n".join([*meanings, f"- {columns.INTERVALS}"]))
