"""`show` in the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from vitcheck.reports import colours, words
from vitcheck.reports.colours import Rgb
from vitcheck.reports.show import captions, rasters, sections
from vitcheck.reports.terminal import drawing
from vitcheck.reports.terminal.layout import (
    STYLES,
    TerminalLayout,
    indent,
    name,
    pad,
    paragraphs,
    show,
)
from vitcheck.results.show import ModelInspection, ShowReport

_GAP = 3
_INPUT_SIDE = 32
_MAP_SIDES = 24, 48
_LEAST_TEXT = 44


def print_reports(
    reports: Sequence[ShowReport], console: Console, *, written: Sequence[Path] = ()
) -> None:
    """The pictures are left out where files that hold them have been `written`."""
    screen = TerminalLayout.of(console)
    blocks = [b for each in sections(reports) for b in _image(each, screen, pictures=not written)]
    show(paragraphs([*blocks, [name(f"Wrote {path}") for path in written]]), console)


def _image(report: ShowReport, screen: TerminalLayout, *, pictures: bool) -> list[list[Text]]:
    blocks = [[Text.assemble(("Image ", "dim"), name(captions.heading(report), "bold"))]]
    for inspected in report.inspections:
        blocks += _model(inspected, screen, pictures=pictures)
    if pictures:
        blocks += _maps(report, screen)
    for failure in report.failures:
        title = Text.assemble(("ERROR ", STYLES["error"]), name(failure.name, "bold"))
        blocks.append([title, *indent(screen.inset(6).prose(failure.message), 6)])
    return blocks


def _model(
    inspected: ModelInspection, screen: TerminalLayout, *, pictures: bool
) -> list[list[Text]]:
    title = Text.assemble(
        name(inspected.model.name, "bold"), (f"  {captions.size(inspected)}", "dim")
    )
    drawn = _input(inspected, screen) if pictures else []
    taken = max(line.cell_len for line in drawn) + _GAP if drawn else 0
    # Without colour the output is likely a log, where words between rows of shades are lost.
    if drawn and screen.colour and screen.width - taken >= _LEAST_TEXT:
        body = drawing.side_by_side([drawn, _steps(inspected, screen.inset(taken))])
    else:
        body = paragraphs([drawn, _steps(inspected, screen)])
    if not inspected.top_k:
        return [[title, *body]]
    bars = drawing.bars((), inspected.top_k.top, screen)
    return [[title, *body], bars + screen.prose(captions.confidence(inspected.top_k))]


def _steps(inspected: ModelInspection, screen: TerminalLayout) -> list[Text]:
    said = [(stage, "dim", text) for stage, text in captions.steps(inspected)]
    said += [("note", "yellow", note) for note in captions.notes(inspected)]
    return [
        line
        for stage, style, text in said
        for line in screen.prose(text, lead=pad(Text.assemble((stage, style)), 9))
    ]


def _input(inspected: ModelInspection, screen: TerminalLayout) -> list[Text]:
    """Lines between patches would be as wide as the patches, so every other one is shaded."""
    rows, columns = inspected.architecture.grid or (0, 0)
    chequered = screen.colour and screen.unicode and 0 < columns <= min(screen.width, 64)
    side = columns * max(1, _INPUT_SIDE // columns) if chequered else _INPUT_SIDE
    high = rasters.height_at(side, inspected.model)
    rgb = rasters.shrink(rasters.decode(inspected.png), high, side)
    if chequered:
        y, x = np.indices((high, side))
        odd = (y * rows // high + x * columns // side) % 2 == 1
        rgb[odd] = rgb[odd] * 0.7
    return [Text(captions.input_title(inspected), "dim"), *_draw(rgb, screen)]


def _draw(rgb: Rgb, screen: TerminalLayout) -> list[Text]:
    return drawing.maps({"": rasters.picture(rgb)}, screen)[1:]


def _maps(report: ShowReport, screen: TerminalLayout) -> list[list[Text]]:
    found = zip(report.inspections, colours.maps(report.panels), strict=True)
    mapped = [(inspected, rgb) for inspected, rgb in found if rgb is not None]
    if not mapped:
        return []
    least, most = _MAP_SIDES
    fit = max(1, (screen.width + _GAP) // (least + _GAP))
    rows = -(-len(mapped) // fit)
    across = -(-len(mapped) // rows)  # four maps make two rows of two, not three and one
    side = max(2, min(most, (screen.width + _GAP) // across - _GAP) // 2 * 2)
    blocks = []
    for start in range(0, len(mapped), across):
        row = mapped[start : start + across]
        tiles = [
            _title(inspected, side) + _map(inspected, rgb, side, screen) for inspected, rgb in row
        ]
        tallest = max(map(len, tiles))
        blocks.append(drawing.side_by_side([[Text()] * (tallest - len(t)) + t for t in tiles]))
    legend = ["PCA maps of the features.", captions.colour_note(report)]
    if any(inspected.outliers for inspected in report.inspections):
        legend.append("X marks an outlier patch.")
    return [screen.prose(" ".join(filter(None, legend)), "dim"), *blocks]


def _title(inspected: ModelInspection, side: int) -> list[Text]:
    parts = ((words.printable(inspected.model.name), "bold"), (captions.size(inspected), "dim"))
    return [
        Text(piece, style)
        for text, style in parts
        for line in textwrap.wrap(text, side)
        for piece in chop_cells(line, side)  # some scripts' letters take two columns
    ]


def _map(inspected: ModelInspection, rgb: Rgb, side: int, screen: TerminalLayout) -> list[Text]:
    enlarged = colours.enlarge(rgb, rasters.height_at(side, inspected.model), side)
    lines = _draw(enlarged, TerminalLayout(side, screen.colour, screen.unicode))
    for row, column in inspected.outliers or ():
        y = int((row + 0.5) / rgb.shape[0] * len(lines))
        x = int((column + 0.5) / rgb.shape[1] * side)
        lines[y] = Text.assemble(lines[y][:x], ("X", "bold white on black"), lines[y][x + 1 :])
    return lines
