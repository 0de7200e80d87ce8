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


def print_showing(
    showing: Sequence[ShowReport], console: Console, *, written: Sequence[Path] = ()
) -> None:
    """The pictures are left out where files that hold them have been `written`."""
    screen = TerminalLayout.of(console)
    blocks = [b for each in sections(showing) for b in _image(each, screen, pictures=not written)]
    show(paragraphs([*blocks, [name(f"Wrote {path}") for path in written]]), console)


def _image(showing: ShowReport, screen: TerminalLayout, *, pictures: bool) -> list[list[Text]]:
    blocks = [[Text.assemble(("Image ", "dim"), name(captions.heading(showing), "bold"))]]
    for sight in showing.sights:
        blocks += _model(sight, screen, pictures=pictures)
    if pictures:
        blocks += _maps(showing, screen)
    for failure in showing.failures:
        title = Text.assemble(("ERROR ", STYLES["error"]), name(failure.name, "bold"))
        blocks.append([title, *indent(screen.inset(6).prose(failure.message), 6)])
    return blocks


def _model(sight: ModelInspection, screen: TerminalLayout, *, pictures: bool) -> list[list[Text]]:
    title = Text.assemble(name(sight.model.name, "bold"), (f"  {captions.size(sight)}", "dim"))
    drawn = _input(sight, screen) if pictures else []
    taken = max(line.cell_len for line in drawn) + _GAP if drawn else 0
    # Without colour the output is likely a log, where words between rows of shades are lost.
    if drawn and screen.colour and screen.width - taken >= _LEAST_TEXT:
        body = drawing.side_by_side([drawn, _steps(sight, screen.inset(taken))])
    else:
        body = paragraphs([drawn, _steps(sight, screen)])
    if not sight.guesses:
        return [[title, *body]]
    bars = drawing.bars((), sight.guesses.top, screen)
    return [[title, *body], bars + screen.prose(captions.confidence(sight.guesses))]


def _steps(sight: ModelInspection, screen: TerminalLayout) -> list[Text]:
    said = [(stage, "dim", text) for stage, text in captions.steps(sight)]
    said += [("note", "yellow", note) for note in captions.notes(sight)]
    return [
        line
        for stage, style, text in said
        for line in screen.prose(text, lead=pad(Text.assemble((stage, style)), 9))
    ]


def _input(sight: ModelInspection, screen: TerminalLayout) -> list[Text]:
    """Lines between patches would be as wide as the patches, so every other one is shaded."""
    rows, columns = sight.route.grid or (0, 0)
    chequered = screen.colour and screen.unicode and 0 < columns <= min(screen.width, 64)
    side = columns * max(1, _INPUT_SIDE // columns) if chequered else _INPUT_SIDE
    high = rasters.height_at(side, sight.model)
    rgb = rasters.shrink(rasters.decode(sight.png), high, side)
    if chequered:
        y, x = np.indices((high, side))
        odd = (y * rows // high + x * columns // side) % 2 == 1
        rgb[odd] = rgb[odd] * 0.7
    return [Text(captions.input_title(sight), "dim"), *_draw(rgb, screen)]


def _draw(rgb: Rgb, screen: TerminalLayout) -> list[Text]:
    return drawing.maps({"": rasters.picture(rgb)}, screen)[1:]


def _maps(showing: ShowReport, screen: TerminalLayout) -> list[list[Text]]:
    found = zip(showing.sights, colours.maps(showing.panels), strict=True)
    mapped = [(sight, rgb) for sight, rgb in found if rgb is not None]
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
        tiles = [_title(sight, side) + _map(sight, rgb, side, screen) for sight, rgb in row]
        tallest = max(map(len, tiles))
        blocks.append(drawing.side_by_side([[Text()] * (tallest - len(t)) + t for t in tiles]))
    legend = ["PCA maps of the features.", captions.colour_note(showing)]
    if any(sight.outliers for sight in showing.sights):
        legend.append("X marks an outlier patch.")
    return [screen.prose(" ".join(filter(None, legend)), "dim"), *blocks]


def _title(sight: ModelInspection, side: int) -> list[Text]:
    parts = ((words.printable(sight.model.name), "bold"), (captions.size(sight), "dim"))
    return [
        Text(piece, style)
        for text, style in parts
        for line in textwrap.wrap(text, side)
        for piece in chop_cells(line, side)  # some scripts' letters take two columns
    ]


def _map(sight: ModelInspection, rgb: Rgb, side: int, screen: TerminalLayout) -> list[Text]:
    enlarged = colours.enlarge(rgb, rasters.height_at(side, sight.model), side)
    lines = _draw(enlarged, TerminalLayout(side, screen.colour, screen.unicode))
    for row, column in sight.outliers or ():
        y = int((row + 0.5) / rgb.shape[0] * len(lines))
        x = int((column + 0.5) / rgb.shape[1] * side)
        lines[y] = Text.assemble(lines[y][:x], ("X", "bold white on black"), lines[y][x + 1 :])
    return lines
