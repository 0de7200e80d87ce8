"""The table of `sweep --watch`, which grows by a row for each checkpoint."""

from __future__ import annotations

from pathlib import Path

from rich.console import Console
from rich.text import Text

from vitcheck.reports.scorecard import columns
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, indent, name, pad, show
from vitcheck.results import HistoryEntry
from vitcheck.scoring.metric import Metric

_NAME, _STEP, _VERDICT = 26, 8, 9


class WatchTable:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._columns: dict[str, Metric] = {}

    def add(self, entry: HistoryEntry) -> None:
        found = columns.deciding([entry])
        lines = []
        if not found.keys() <= self._columns.keys():
            self._columns |= found
            lines.append(
                self._line(
                    ["checkpoint", "step", "verdict", *(c.title for c in self._columns.values())],
                    "dim",
                )
            )
        cells = [
            columns.cell(entry.scores.get(key), column) for key, column in self._columns.items()
        ]
        step = "" if entry.step is None else str(entry.step)
        lines.append(
            self._line(
                [Path(entry.checkpoint or "").name, step, entry.verdict, *cells],
                STYLES[entry.verdict],
            )
        )
        why = (
            TerminalLayout.of(self.console)
            .inset(2)
            .prose(entry.collapse or entry.problem or entry.caveat or "", "dim")
        )
        show([*lines, *indent(why, 2)], self.console)

    def _line(self, cells: list[str], style: str) -> Text:
        widths = [
            _NAME,
            _STEP,
            _VERDICT,
            *(max(len(c.title), 10) + 2 for c in self._columns.values()),
        ]
        return Text().join(
            pad(name(f"{cell} ", style), width) for cell, width in zip(cells, widths, strict=True)
        )
