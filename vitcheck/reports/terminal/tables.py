"""The model-by-check and ranking tables. Neither ever cuts a name short."""

from __future__ import annotations

from rich.text import Text

from vitcheck.reports import summary, words
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, name, pad, paragraphs
from vitcheck.results import Report

_GAP = 2


def check_table(section: summary.SuiteSection, screen: TerminalLayout) -> list[Text]:
    header = [Text("model", "dim"), *(name(check, "dim") for check in section.checks)]
    table = section.table

    def rows(*, counts: bool) -> list[list[Text]]:
        return [
            [
                name(model, "bold"),
                *(
                    Text(cell.text if counts else cell.word, STYLES[cell.status])
                    if cell
                    else Text("-", "dim")
                    for cell in cells
                ),
            ]
            for model, cells in table.items()
        ]

    full = [header, *rows(counts=True)]
    fits = len("model") + sum(width + _GAP for width in _widths(full)[1:]) <= screen.width
    return lay_out(full if fits else [header, *rows(counts=False)], screen)


def ranking_table(report: Report, screen: TerminalLayout) -> list[Text]:
    scores = summary.score_names(report)
    parts = [score.rpartition(".") for score in scores]
    subject = summary.ranked(report)
    rows = [
        [name(cell, "dim") for cell in ("", "", "", *(check for check, _, _ in parts))],
        [name(cell, "dim") for cell in (subject, "place", "checks", *(m for _, _, m in parts))],
    ]
    for rank in report.ranking:
        style = "bold green" if rank.place == 1 else ""
        status = summary.rank_verdict(report, rank)
        rows.append(
            [
                name(rank.name, style),
                Text("1 best" if rank.place == 1 else str(rank.place or "-"), style),
                Text(summary.StatusCell(status, 1, 1).word, STYLES[status]),
                *(Text(words.score(rank.scores.get(score)), style) for score in scores),
            ]
        )
    return lay_out(rows, screen)


def _widths(rows: list[list[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def lay_out(rows: list[list[Text]], screen: TerminalLayout) -> list[Text]:
    """Columns that do not fit go on in a table below; a long name gets a line of its own."""
    names, *widths = _widths(rows)
    least = min(names, max(row[0].cell_len for row in rows[:2] if row[0].style == "dim"))
    parts: list[list[int]] = [[]]
    for column, width in enumerate(widths):
        if parts[-1] and least + sum(widths[c] + _GAP for c in parts[-1]) + width + _GAP > (
            screen.width
        ):
            parts.append([])
        parts[-1].append(column)

    def table(columns: list[int]) -> list[Text]:
        room = screen.width - sum(widths[c] + _GAP for c in columns)
        first = max(row[0].cell_len for row in rows if row[0].cell_len <= max(room, least))
        lines = []
        for head, *cells in rows:
            if head.cell_len > first:
                lines.append(head)
                head = Text()
            padded = [pad(head, first), *(pad(cells[c], widths[c]) for c in columns)]
            lines.append(Text(" " * _GAP).join(padded))
        return lines

    return paragraphs(table(columns) for columns in parts)
