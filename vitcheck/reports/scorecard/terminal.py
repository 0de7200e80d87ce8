"""The scorecard in a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from vitcheck.reports import groups, summary, words
from vitcheck.reports.scorecard import columns
from vitcheck.reports.terminal import failures, models, tables
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, name
from vitcheck.results import Report


def blocks(report: Report, screen: TerminalLayout, verbose: bool) -> Iterator[list[Text]]:
    scored = columns.of(report.scorecard, brief=not verbose)
    titles = [
        title.rpartition(" ") for title in (*(c.title for c in scored.values()), *columns.COSTS)
    ]
    rows = [
        [name(cell, "dim") for cell in ("", "", *(title[line] for title in titles))]
        for line in (0, 2)
    ]
    for row in report.scorecard:
        status = row.verdict
        verdict = Text(status.upper(), STYLES[status]) if status else Text()
        cells = (
            cell if screen.unicode else cell.replace("±", "+-")
            for cell in columns.cells(row, scored)
        )
        rows.append([name(row.model, "bold" if status else ""), verdict, *map(Text, cells)])
    yield tables.lay_out(rows, screen)
    legend = [
        columns.teacher_line(report),
        *(f"{c.title}: {c.meaning}" for c in list(scored.values())[: None if verbose else 1]),
    ]
    yield [line for text in legend if text for line in screen.prose(text, "dim")]
    if verbose:
        yield [
            line
            for section in summary.sections(report)
            for line in models.describe(section, screen)
        ]
        yield [
            line
            for result in report.results
            for line in screen.prose(f"{result.id}: {words.metrics(result)}", "dim")
        ]
    else:
        yield models.notes(columns.model_notes(report), screen)
    defined: set[failures.Definition] = set()
    for group in (*groups.skips(report.results), *groups.problems(report.results)):
        yield failures.explain(group, screen, pictures=verbose, every=verbose, defined=defined)
    yield [line for sentence in report.conclusion for line in screen.prose(sentence)]
