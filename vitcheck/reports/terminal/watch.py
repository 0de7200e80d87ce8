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
        if not found.keys() <= self._columns.keys():
            self._columns |= found
            titles = [column.title for column in self._columns.values()]
            self._print(["checkpoint", "step", "verdict", *titles], "dim")
        cells = [columns.cell(entry.scores.get(key), each) for key, each in self._columns.items()]
        file, step = (
            Path(entry.checkpoint or "").name,
            "" if entry.step is None else str(entry.step),
        )
        self._print([file, step, entry.verdict, *cells], STYLES[entry.verdict])
        if why := entry.collapse or entry.problem or entry.caveat:
            show(
                indent(TerminalLayout.of(self.console).inset(2).prose(why, "dim"), 2), self.console
            )

    def _print(self, cells: list[str], style: str) -> None:
        scores = [max(len(column.title), 10) + 2 for column in self._columns.values()]
        sized = zip(cells, [_NAME, _STEP, _VERDICT, *scores], strict=True)
        show([Text().join(pad(name(f"{cell} ", style), n) for cell, n in sized)], self.console)
