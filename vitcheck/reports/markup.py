"""Markdown's building blocks.

Whatever a user named stands in a code span or block. Escaping is not enough: GitHub turns
`:smile:`, `@name` and `#12` into emoji, mentions and links after it has read the escapes.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from vitcheck.reports import words
from vitcheck.results import Status

_MOST_ROWS = 60
MARKS: dict[Status, str] = {
    "pass": "✅",
    "fail": "❌",
    "error": "💥",
    "missing": "⚠️",
    "stale": "⚠️",
    "skip": "⏭️",
}


def table(header: list[str], rows: list[list[str]]) -> str:
    # A pipe ends a cell even inside a code span.
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (header, ["---"] * len(header), *rows[:_MOST_ROWS])
    ]
    more = [f"\nAnd {len(rows) - _MOST_ROWS} more."] if len(rows) > _MOST_ROWS else []
    return "\n".join(lines + more)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(name: str) -> str:
    text = words.printable(name)
    space = " " if text != text.strip("` ") else ""
    return f"{_fence(text, 1)}{space}{text}{space}{_fence(text, 1)}"


def block(lines: Iterable[str], language: str = "text") -> str:
    text = "\n".join(words.printable(line).rstrip() for line in lines)
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def folded(title: str, body: str, *, shown: bool = False) -> str:
    return f"<details{' open' * shown}><summary>{title}</summary>\n\n{body}\n\n</details>"
