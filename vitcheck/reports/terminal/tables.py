"""The model-by-check table, and how any table is laid out. It never cuts a name short."""

from __future__ import annotations

from rich.text import Text

from vitcheck.reports import summary
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, name, pad, paragraphs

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
    fits = len("model") + width([row[1:] for row in full]) <= screen.width
    return lay_out(full if fits else [header, *rows(counts=False)], screen)


def _widths(rows: list[list[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def width(rows: list[list[Text]]) -> int:
    """Of these cells, each after a gap."""
    return sum(column + _GAP for column in _widths(rows))


def lay_out(rows: list[list[Text]], screen: TerminalLayout) -> list[Text]:
    """Columns that do not fit go on in a table below; a long name gets a line of its own."""
    names, *widths = _widths(rows)
    least = min(names, max(row[0].cell_len for row in rows[:2] if row[0].style == "dim"))
    parts: list[list[int]] = [[]]
    for column, own in enumerate(widths):
        if parts[-1] and least + sum(widths[c] + _GAP for c in parts[-1]) + own + _GAP > (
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
