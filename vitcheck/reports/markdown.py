"""Markdown for a GitHub step summary or a pull request comment.

Whatever a user named stands in a code span or block. Escaping is not enough: GitHub turns
`:smile:`, `@name` and `#12` into emoji, mentions and links after it has read the escapes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from rich.text import Text

from vitcheck.reports import advice, groups, summary, words
from vitcheck.reports.terminal import failures, models
from vitcheck.reports.terminal.layout import TerminalLayout
from vitcheck.results import Report, Status

LIMIT = 64_000
"""In bytes of UTF-8; GitHub refuses a comment of more than 65,536 characters."""

_SCREEN = TerminalLayout(width=92, unicode=True)
_MOST_DRAWN = 6
_MOST_ROWS = 60
_LONGEST_CAVEAT = 400
_MARKS: dict[Status, str] = {
    "pass": "✅",
    "fail": "❌",
    "error": "💥",
    "missing": "⚠️",
    "stale": "⚠️",
    "skip": "⏭️",
}
_CUT = "_Some details are left out to fit a comment. The HTML and JSON reports hold them all._"


def render(report: Report) -> str:
    mark = _MARKS[summary.status(report)]
    heading = f"## {mark} vitcheck {report.command}: {summary.verdict(report).lower()}"
    kept = [heading, f"{summary.totals(report)}."]
    if caveats := summary.caveats(report):
        kept.append("\n".join(f"- {_code(caveat[:_LONGEST_CAVEAT])}" for caveat in caveats))
    steps = [f"{s.when}:\n\n{_block([s.command], 'sh')}" for s in advice.next_steps(report)]

    room = LIMIT - sum(_size(block) for block in (*kept, _CUT))
    # The commands come last, but details must not crowd them out.
    ending = _fitting(steps, room // 8)
    details = list(_details(report))
    body = _fitting(details, room - sum(_size(block) for block in ending))
    cut = [_CUT] if len(body) < len(details) or len(ending) < len(steps) else []
    return "\n\n".join([*kept, *body, *cut, *ending]) + "\n"


def _size(block: str) -> int:
    return len(block.encode()) + 2


def _fitting(blocks: list[str], room: int) -> list[str]:
    """Blocks are kept or dropped whole, so that no fence is left open."""
    kept = []
    for block in blocks:
        if _size(block) <= room:
            kept.append(block)
            room -= _size(block)
    return kept


def _details(report: Report) -> Iterator[str]:
    """The blocks of the body, those that matter most first."""
    sections = summary.sections(report)
    if report.scorecard:
        from vitcheck.reports.scorecard import markdown  # which writes with this module

        yield from markdown.blocks(report)
    elif report.ranking:
        yield _ranking(report)
    else:
        yield from (_checks(section) for section in sections)
    outranked = groups.outranked(report)
    found = sorted(groups.problems(report.results), key=lambda g: g.worst.model in outranked)
    for place, group in enumerate(found):
        pictures = place < _MOST_DRAWN and group.worst.model not in outranked
        drawn = _drawn(failures.explain(group, _SCREEN, pictures=pictures))
        yield f"In {_code(group.worst.suite)}:\n\n{drawn}" if len(sections) > 1 else drawn
    for group in groups.skips(report.results):
        yield _drawn(failures.explain(group, _SCREEN, pictures=False))
    if report.notes:
        yield _drawn(models.notes(report.notes, _SCREEN))
    if described := [line for section in sections for line in models.describe(section, _SCREEN)]:
        yield _folded("Models and scores", _drawn(described), shown=report.command == "record")
    if report.environment:
        yield _folded("Environment", _block(f"{k}: {v}" for k, v in report.environment.items()))


def _checks(section: summary.SuiteSection) -> str:
    rows = [
        [_code(model), *(f"{_MARKS[cell.status]} {cell.text}" if cell else "" for cell in cells)]
        for model, cells in section.table.items()
    ]
    parts = [f"### {_code(section.name)}", _table(["model", *map(_code, section.checks)], rows)]
    if section.tolerances:
        parts.append("Tolerance: " + "; ".join(map(_code, section.tolerances)))
    return "\n\n".join(parts)


def _ranking(report: Report) -> str:
    scores = summary.score_names(report)
    rows = [
        [
            _code(rank.name),
            "**1, best**" if rank.place == 1 else str(rank.place or ""),
            f"{_MARKS[(status := summary.rank_verdict(report, rank))]} {status}",
            *(words.score(rank.scores.get(score)) for score in scores),
        ]
        for rank in report.ranking
    ]
    best = [f"The best is {_code(rank.name)}." for rank in report.ranking if rank.place == 1]
    header = [summary.ranked(report), "place", "checks", *map(_code, scores)]
    return "\n\n".join([*best, _table(header, rows)])


def _table(header: list[str], rows: list[list[str]]) -> str:
    # A pipe ends a cell even inside a code span.
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (header, ["---"] * len(header), *rows[:_MOST_ROWS])
    ]
    more = [f"\nAnd {len(rows) - _MOST_ROWS} more."] if len(rows) > _MOST_ROWS else []
    return "\n".join(lines + more)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(name: str) -> str:
    text = words.printable(name)
    space = " " if text != text.strip("` ") else ""
    return f"{_fence(text, 1)}{space}{text}{space}{_fence(text, 1)}"


def _block(lines: Iterable[str], language: str = "text") -> str:
    text = "\n".join(words.printable(line).rstrip() for line in lines)
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def _drawn(lines: list[Text]) -> str:
    return _block(line.plain for line in lines)


def _folded(title: str, body: str, *, shown: bool = False) -> str:
    return f"<details{' open' * shown}><summary>{title}</summary>\n\n{body}\n\n</details>"
