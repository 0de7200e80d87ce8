"""Markdown for a GitHub step summary or a pull request comment."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from vitcheck.reports import advice, groups, summary
from vitcheck.reports.markup import MARKS, block, code, folded, table
from vitcheck.reports.scorecard import markdown as scorecard
from vitcheck.reports.terminal import failures, models
from vitcheck.reports.terminal.layout import TerminalLayout
from vitcheck.results import Report

LIMIT = 64_000
"""In bytes of UTF-8; GitHub refuses a comment of more than 65,536 characters."""

_SCREEN = TerminalLayout(width=92, unicode=True)
_MOST_DRAWN = 6
_LONGEST_CAVEAT = 400
_CUT = "_Some details are left out to fit a comment. The HTML and JSON reports hold them all._"


def render(report: Report) -> str:
    mark = MARKS[summary.status(report)]
    heading = f"## {mark} vitcheck {report.command}: {summary.verdict(report).lower()}"
    kept = [heading, f"{summary.totals(report)}."]
    reason = summary.reason(report)
    if reason != summary.totals(report) and not report.of_whole_models:  # whose verdicts follow
        kept[1] = f"{code(reason[:_LONGEST_CAVEAT])} ({summary.totals(report)})"
    if caveats := summary.caveats(report):
        kept.append("\n".join(f"- {code(caveat[:_LONGEST_CAVEAT])}" for caveat in caveats))
    steps = [f"{s.when}:\n\n{block([s.command], 'sh')}" for s in advice.next_steps(report)]

    room = LIMIT - sum(_size(part) for part in (*kept, _CUT))
    # The commands come last, but details must not crowd them out.
    ending = _fitting(steps, room // 8)
    details = list(_details(report))
    body = _fitting(details, room - sum(map(_size, ending)))
    cut = [_CUT] if len(body) < len(details) or len(ending) < len(steps) else []
    return "\n\n".join([*kept, *body, *cut, *ending]) + "\n"


def _size(text: str) -> int:
    return len(text.encode()) + 2


def _fitting(blocks: list[str], room: int) -> list[str]:
    """Blocks are kept or dropped whole, so that no fence is left open."""
    kept = []
    for text in blocks:
        if _size(text) <= room:
            kept.append(text)
            room -= _size(text)
    return kept


def _details(report: Report) -> Iterator[str]:
    """The blocks of the body, those that matter most first."""
    sections = summary.sections(report)
    if report.scorecard:
        yield from scorecard.blocks(report)
    else:
        yield from (_checks(section) for section in sections)
    # Early checkpoints often fail, so words are enough for them.
    outranked = {card.model for card in report.graded if report.best not in (None, card.model)}
    found = sorted(groups.problems(report.results), key=lambda g: g.worst.model in outranked)
    found = [] if report.of_whole_models else found  # the scorecard has told why
    defined: set[failures.Definition] = set()
    for place, group in enumerate(found):
        pictures = place < _MOST_DRAWN and group.worst.model not in outranked
        drawn = _drawn(failures.explain(group, _SCREEN, pictures=pictures, defined=defined))
        yield f"In {code(group.worst.suite)}:\n\n{drawn}" if len(sections) > 1 else drawn
    for group in groups.skips(report.results):
        yield _drawn(failures.explain(group, _SCREEN, pictures=False))
    if report.notes:
        yield _drawn(models.notes(report.notes, _SCREEN))
    if described := [line for section in sections for line in models.describe(section, _SCREEN)]:
        yield folded("Models and scores", _drawn(described), shown=report.command == "record")
    if report.environment:
        yield folded("Environment", block(f"{k}: {v}" for k, v in report.environment.items()))


def _checks(section: summary.SuiteSection) -> str:
    rows = [
        [code(model), *(f"{MARKS[cell.status]} {cell.text}" if cell else "" for cell in cells)]
        for model, cells in section.table.items()
    ]
    parts = [f"### {code(section.name)}", table(["model", *map(code, section.checks)], rows)]
    if section.tolerances:
        parts.append("Tolerance: " + "; ".join(map(code, section.tolerances)))
    return "\n\n".join(parts)


def _drawn(lines: list[Text]) -> str:
    return block(line.plain for line in lines)
