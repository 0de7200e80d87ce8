"""The scorecard in a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from rich.text import Text

from vitcheck.reports import answers, groups, summary, words
from vitcheck.reports.scorecard import columns
from vitcheck.reports.terminal import failures, models, tables
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, name
from vitcheck.results import Report
from vitcheck.scoring.metric import Metric

_COSTS = ("parameters", "ms an image")
_WHOLE_COSTS = ("file size", "ms an image")
_LEAST_NAME = 20


def _table(
    report: Report, scored: Mapping[str, Metric], screen: TerminalLayout, verbose: bool
) -> list[Text]:
    # Of whole models, the lines above give the verdicts and the changes.
    brief = report.of_whole_models and not verbose
    titled = columns.COSTS if verbose else _WHOLE_COSTS if brief else _COSTS
    costs = columns.costs(report.scorecard, titled)
    changes = {} if brief else columns.changes(report.scorecard)
    scores = (column.title for column in scored.values())
    titles = [title.rpartition(" ") for title in (*scores, *changes, *costs)]
    header = [[name(cell, "dim") for cell in ("", *(t[line] for t in titles))] for line in (0, 2)]
    if brief:
        header = [[name("".join(title), "dim") for title in titles]]
    body = []
    for row, card in enumerate(report.scorecard):
        verdict = Text(card.verdict.upper(), STYLES[card.verdict]) if card.verdict else Text()
        if card.remark and card.passed:
            verdict = Text("PASS, but worse", STYLES["stale"])
        cells = [columns.cell(card.scores.get(key), column) for key, column in scored.items()]
        cells += [column[row] for column in (changes | costs).values()]
        cells = [cell if screen.unicode else cell.replace("±", "+-") for cell in cells]
        body.append([*([] if brief else [verdict]), *map(Text, cells)])
    names = [words.printable(card.model) for card in report.scorecard]
    if not verbose:
        names = _fitted(names, screen.width - tables.width([*header, *body]))
    rows = [
        [Text(text, "bold" if card.verdict else ""), *cells]
        for text, card, cells in zip(names, report.scorecard, body, strict=True)
    ]
    return tables.lay_out([*([Text("", "dim"), *cells] for cells in header), *rows], screen)


def _fitted(names: list[str], room: int) -> list[str]:
    """Long names are cut, unless two would then look alike."""
    ends = [words.tail(text, room) for text in names]
    return ends if room >= _LEAST_NAME and len(set(ends)) == len(set(names)) else names


def blocks(report: Report, screen: TerminalLayout, verbose: bool) -> Iterator[list[Text]]:
    every = columns.of(report.scorecard)
    scored = every if verbose else columns.deciding(report.scorecard)
    comments = [line for sentence in summary.comments(report) for line in screen.prose(sentence)]
    if report.of_whole_models and not verbose:
        yield [line for each in answers.of(report) for line in failures.answer(each, screen)]
        yield _table(report, scored, screen, verbose)
        yield comments
        return
    yield _table(report, scored, screen, verbose)
    legend = [
        columns.teacher_line(report),
        *(f"{term}: {meaning}" for term, meaning in columns.meanings(scored)),
        "--verbose shows the other scores." if every.keys() - scored.keys() else None,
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
    defined = {(column.name, column.meaning) for column in scored.values()}
    # An early epoch is expected to fail, but one that could not be judged is news.
    told = [
        result
        for result in report.results
        if verbose or result.status == "error" or result.model not in report.earlier
    ]
    explained = [*groups.skips(told), *groups.problems(told)]
    if report.of_whole_models:
        explained = [groups.ResultGroup([result]) for result in told]
    for group in explained:
        yield failures.explain(group, screen, pictures=verbose, every=verbose, defined=defined)
    yield comments
