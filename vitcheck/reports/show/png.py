"""`show` as one picture: a column for each model, and one image under another."""

from __future__ import annotations

import io
from collections.abc import Sequence

from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageOps, PngImagePlugin

from vitcheck.files import outputs
from vitcheck.reports import charts, colours, words
from vitcheck.reports.colours import Rgb
from vitcheck.reports.show import captions, rasters, sections
from vitcheck.results.show import ModelInspection, ShowReport, TopK

_PAPER, _INK, _MUTED = "#ffffff", "#1b2129", "#5a6472"
_BAR, _NOTE, _ERROR = "#b9d8fb", "#8a5a00", "#c0222c"
_SIDES = 448, 1024
_ACROSS = 4


def render(reports: Sequence[ShowReport]) -> bytes:
    found = sections(reports)
    models = [inspected.model for each in found for inspected in each.inspections]
    largest = max((model.width or model.size for model in models), default=0)
    painter = _ColumnPainter(min(max(largest, _SIDES[0]), _SIDES[1]))
    page = _join([_section(each, painter) for each in found], 3 * painter.em)
    file, mark = io.BytesIO(), PngImagePlugin.PngInfo()
    mark.add_text("Software", outputs.PNG_SOFTWARE)
    ImageOps.expand(page, 2 * painter.em, _PAPER).save(file, "PNG", pnginfo=mark)
    return file.getvalue()


def _section(report: ShowReport, painter: _ColumnPainter) -> Image.Image:
    columns = [
        [
            painter.title(inspected),
            painter.input(inspected),
            painter.map(inspected, rgb),
            painter.facts(inspected),
        ]
        for inspected, rgb in zip(report.inspections, colours.maps(report.panels), strict=True)
    ]
    if len(columns) == 1:
        title, *parts = columns[0]
        bands = [[title], parts]
    else:  # band by band, so that the maps line up however long the titles are
        rows = [columns[start : start + _ACROSS] for start in range(0, len(columns), _ACROSS)]
        bands = [list(band) for row in rows for band in zip(*row, strict=True)]
    body = [_join(band, 2 * painter.em, across=True) for band in bands]
    width = max((band.width for band in body), default=painter.side)
    remarks = [(captions.colour_note(report), _MUTED)]
    remarks += [(f"{failure.name}: {failure.message}", _ERROR) for failure in report.failures]
    head = painter.text(captions.heading(report), _MUTED, width)
    foot = [painter.text(text, colour, width) for text, colour in remarks if text]
    return _join([head, *body, *foot], painter.em * 2 // 3)


def _join(parts: Sequence[Image.Image], gap: int, *, across: bool = False) -> Image.Image:
    lengths = [part.width if across else part.height for part in parts]
    length = sum(lengths) + gap * (len(parts) - 1)
    breadth = max(part.height if across else part.width for part in parts)
    joined = Image.new("RGB", (length, breadth) if across else (breadth, length), _PAPER)
    at = 0
    for part, taken in zip(parts, lengths, strict=True):
        joined.paste(part, (at, 0) if across else (0, at))
        at += taken + gap
    return joined


def _legible(text: str) -> str:
    """Pillow's own font has ASCII only, and an escape says more than an empty box."""
    return words.printable(text).encode("ascii", "backslashreplace").decode()


class _ColumnPainter:
    """Draws the parts of a column, each `side` pixels wide."""

    def __init__(self, side: int) -> None:
        self.side, self.em = side, 10 + side // 56

    def text(
        self, text: str, colour: str = _INK, width: int | None = None, scale: float = 1
    ) -> Image.Image:
        width, font = width or self.side, ImageFont.load_default(self.em * scale)
        lines = [""]
        for letter in _legible(text.replace("\n", " ")):
            if font.getlength(lines[-1] + letter) > width and letter != " ":
                kept, _, carried = lines[-1].rpartition(" ")
                lines[-1:] = [kept, carried] if kept else [carried, ""]
            lines[-1] += letter
        leading = round(1.4 * self.em * scale)
        image = Image.new("RGB", (width, leading * len(lines)), _PAPER)
        for index, line in enumerate(lines):
            ImageDraw.Draw(image).text((0, index * leading), line, colour, font)
        return image

    def title(self, inspected: ModelInspection) -> Image.Image:
        return _join(
            [self.text(inspected.model.name, scale=1.25), self.text(captions.size(inspected))], 0
        )

    def input(self, inspected: ModelInspection) -> Image.Image:
        image = Image.fromarray(rasters.decode(inspected.png))
        # Enlarged, the model's pixels stay as they are; shrunk, they must be averaged.
        method = Image.Resampling.NEAREST if image.width <= self.side else Image.Resampling.BOX
        image = image.resize((self.side, rasters.height_at(self.side, inspected.model)), method)
        draw = ImageDraw.Draw(image, "RGBA")
        rows, columns = inspected.architecture.grid or (1, 1)
        line = (255, 255, 255, 170 if columns <= 32 else 100)
        for y in (row * image.height // rows for row in range(1, rows)):
            draw.line((0, y, self.side, y), line)
        for x in (column * self.side // columns for column in range(1, columns)):
            draw.line((x, 0, x, image.height), line)
        return _join([image, self.text(captions.input_title(inspected), _MUTED)], self.em // 4)

    def map(self, inspected: ModelInspection, rgb: Rgb | None) -> Image.Image:
        if rgb is None:
            return self.text("no patch grid, so no PCA map", _MUTED)
        height = rasters.height_at(self.side, inspected.model)
        image = Image.fromarray(colours.enlarge(rgb, height, self.side))
        draw = ImageDraw.Draw(image)
        high, wide = height / rgb.shape[0], self.side / rgb.shape[1]
        for row, column in inspected.outliers or ():
            box = (column * wide, row * high, (column + 1) * wide, (row + 1) * high)
            draw.rectangle(box, outline="black", width=3)
            draw.rectangle(box, outline="white", width=2)
        return _join([image, self.text(captions.map_title(inspected), _MUTED)], self.em // 4)

    def facts(self, inspected: ModelInspection) -> Image.Image:
        said = [(stage, _MUTED, text) for stage, text in captions.steps(inspected)]
        said += [("note", _NOTE, note) for note in captions.notes(inspected)]
        margin = self.em * 9 // 2
        parts = [
            _join(
                [self.text(stage, colour, margin), self.text(text, _INK, self.side - margin)],
                0,
                across=True,
            )
            for stage, colour, text in said
        ]
        steps = _join(parts, self.em // 6)
        return _join([steps, self.bars(inspected.top_k)], self.em) if inspected.top_k else steps

    def bars(self, top_k: TopK) -> Image.Image:
        margin, parts = self.em * 9 // 2, []
        for guess in top_k.top:
            label = self.text(guess.label, width=self.side - margin)
            bar = Image.new("RGB", label.size, _PAPER)
            bar.paste(_BAR, (0, 0, round(charts.share(guess.probability) * bar.width), bar.height))
            number = self.text(charts.probability_text(guess.probability), _MUTED, margin)
            parts.append(_join([number, ImageChops.multiply(bar, label)], 0, across=True))
        return _join([*parts, self.text(captions.confidence(top_k))], self.em // 4)
