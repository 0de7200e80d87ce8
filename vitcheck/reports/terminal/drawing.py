"""Maps, top-k bars and error by depth, in characters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise, zip_longest

import numpy as np
from numpy.typing import NDArray
from rich.color import Color
from rich.style import Style
from rich.text import Text

from vitcheck.colours import difference_scale
from vitcheck.reports import charts, words
from vitcheck.reports.terminal.layout import TerminalLayout, name, pad, paragraphs
from vitcheck.results import LayerDeviation, PatchMap, Prediction

_LUMA = np.array([299, 587, 114])
_GAP = 3
_CHART_ROWS = 4


def maps(pictures: Mapping[str, PatchMap], screen: TerminalLayout) -> list[Text]:
    """Titled maps side by side. A character is twice as tall as wide, so it holds two rows."""
    if not pictures:
        return []
    across = min(len(pictures), max(1, (screen.width + _GAP) // (12 + _GAP)))
    room = (screen.width + _GAP) // across - _GAP
    drawn = [
        [name(title, "dim"), *_map(picture, room, screen, peaks=title == "difference")]
        for title, picture in pictures.items()
    ]
    return paragraphs(side_by_side(drawn[i : i + across]) for i in range(0, len(drawn), across))


def difference_legend(screen: TerminalLayout) -> Text:
    colours = difference_scale.COLOURS
    rgb = bytes(channel for colour in colours for channel in colour * 2)
    ramp = PatchMap(rows=1, columns=2 * len(colours), rgb=rgb)
    return Text.assemble(
        (f"difference, log scale: {difference_scale.LOWEST:g} ", "dim"),
        _map(ramp, ramp.columns, screen, peaks=False)[0],
        (f" {difference_scale.HIGHEST:g}", "dim"),
    )


def side_by_side(blocks: list[list[Text]]) -> list[Text]:
    widths = [*(max(line.cell_len for line in block) + _GAP for block in blocks[:-1]), 0]
    return [
        Text().join(pad(line, width) for line, width in zip(lines, widths, strict=True))
        for lines in zip_longest(*blocks, fillvalue=Text())
    ]


def _map(picture: PatchMap, room: int, screen: TerminalLayout, *, peaks: bool) -> list[Text]:
    if not picture.rows or not picture.columns:
        return []
    columns = min(room, picture.columns * max(1, min(room, 32) // picture.columns))
    lines = max(1, round(picture.rows * columns / picture.columns / 2))
    if not (screen.colour and screen.unicode):
        shades = "·░▒▓█" if screen.unicode else ".:-=+*#%@"
        levels = _resample(picture, lines, columns, peaks) @ _LUMA // 1000 * len(shades) // 256
        return [Text("".join(shades[level] for level in row)) for row in levels]
    rows = _resample(picture, 2 * lines, columns, peaks).tolist()
    return [
        Text.assemble(
            *(
                ("▀", Style(color=Color.from_rgb(*top), bgcolor=Color.from_rgb(*bottom)))
                for top, bottom in zip(upper, lower, strict=True)
            )
        )
        for upper, lower in zip(rows[::2], rows[1::2], strict=True)
    ]


def _resample(picture: PatchMap, rows: int, columns: int, peaks: bool) -> NDArray[np.int64]:
    """With `peaks` a cell takes its brightest patch, since a mean would wash out one bad patch."""
    rgb = np.frombuffer(picture.rgb, np.uint8).reshape(picture.rows, -1, 3).astype(np.int64)
    for count in (rows, columns):
        starts = np.arange(count) * len(rgb) // count
        spans = (rgb[start : max(end, start + 1)] for start, end in pairwise([*starts, len(rgb)]))
        rgb = np.stack([_brightest(s) if peaks else s.sum(0) // len(s) for s in spans], 1)
    return rgb


def _brightest(span: NDArray[np.int64]) -> NDArray[np.int64]:
    """`(R, C, 3) -> (C, 3)`"""
    return np.take_along_axis(span, (span @ _LUMA).argmax(0)[None, :, None], 0).reshape(-1, 3)


def bars(
    golden: Sequence[Prediction], new: Sequence[Prediction], screen: TerminalLayout
) -> list[Text]:
    """Top-k probabilities: the golden's, if there are any, beside the new ones."""
    classes = charts.class_probabilities(golden, new)
    if not classes:
        return []
    length = min(max((screen.width - 44) // 2, 4), 20)
    side = length + 8
    room = max(screen.width - side * (2 if golden else 1), 8)
    labels = [name(each.label) for each in classes]
    for label in labels:
        if label.cell_len > room:
            label.truncate(room - 3)
            label.append("...")
    first = max(label.cell_len for label in labels)

    def bar(probability: float | None, style: str) -> Text:
        whole, part = divmod(round(charts.share(probability) * length * 8), 8)
        drawn = "█" * whole + " ▏▎▍▌▋▊▉"[part] if screen.unicode else "#" * (whole + (part > 3))
        text = f"  {charts.probability_text(probability):>5} "
        return pad(Text.assemble(text, (drawn.rstrip(), style)), side)

    header = Text(f"{'':{first}}{'  golden':{side}}  new", "dim")
    return ([header] if golden else []) + [
        Text.assemble(
            pad(label, first), bar(each.golden, "yellow") if golden else "", bar(each.new, "cyan")
        )
        for label, each in zip(labels, classes, strict=True)
    ]


def depth_chart(
    depth: Sequence[LayerDeviation], begins: str | None, screen: TerminalLayout
) -> list[Text]:
    """A column for each stage, on a log scale, with a mark where the change begins."""
    if not depth:
        return []
    scale = charts.DepthScale.of(depth)
    axis = {_CHART_ROWS - 1: charts.power_of_ten(scale.high), 0: charts.power_of_ten(scale.low)}
    margin = max(len(label) for label in axis.values()) + 1
    step = min(max((screen.width - margin - 3) // len(depth), 1), 4)
    thick = max(step - 1, 1)
    start = next((i for i, stage in enumerate(depth) if stage.name == begins), None)
    eighths = " ▁▂▃▄▅▆▇█" if screen.unicode else " __..::##"

    lines = screen.prose(f"error by depth, log scale, on {charts.depth_subject(depth)}", "dim")
    for row in reversed(range(_CHART_ROWS)):
        line = Text.assemble((f"{axis.get(row, ''):>{margin - 1}} ", "dim"))
        for i, stage in enumerate(depth):
            level = max(round(scale.height(stage.error) * _CHART_ROWS * 8), 1) - row * 8
            mark = "?" if stage.error is None else eighths[min(max(level, 0), 8)]
            style = "dim" if start is not None and i < start else "red" if i == start else "yellow"
            line.append(mark * thick, style).append(" " * (step - thick))
        lines.append(line)

    labels = ""
    for i, stage in enumerate(depth):
        if not labels or len(labels) < i * step:
            labels = labels.ljust(i * step) + words.printable(charts.stage_label(stage))
    lines.append(Text(" " * margin + labels, "dim"))
    if start is not None:
        at = margin + start * step
        text = f"begins: {words.printable(depth[start].name)}, {words.number(depth[start].error)}"
        fits = at + thick + 1 + len(text) <= screen.width
        marked = f"{'':{at}}{'^' * thick} {text}" if fits else f"{text + ' ':>{at}}{'^' * thick}"
        lines.append(Text(marked, "red"))
    if any(stage.error is None for stage in depth):
        lines.append(Text("? not finite, or no longer runs", "dim"))
    return lines
