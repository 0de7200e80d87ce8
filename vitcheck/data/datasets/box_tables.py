"""A table with one row for each box, as TensorFlow's and Roboflow's are."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from unicodedata import normalize

from vitcheck.data import images
from vitcheck.data.datasets import boxes, files, tables
from vitcheck.data.datasets.sample import DataSet, Sample, Target
from vitcheck.data.datasets.tables import Table
from vitcheck.errors import ImageError
from vitcheck.text import listed

_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("left", "top", "right", "bottom"),
)
_SIZES = (("width", "height"), ("imagewidth", "imageheight"), ("imgwidth", "imgheight"))
_LOOSE = (
    r"(x|x1|xmin|left|cx|xc|xcent(er|re)|cent(er|re)x)",
    r"(y|y1|ymin|top|cy|yc|ycent(er|re)|cent(er|re)y)",
    r"(w|width)",
)
"""A place and a size. Such tables disagree on whether that is a corner or the centre."""
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))")
"""`1,234` alone might be over a thousand."""


def _plain(name: str) -> str:
    """`bbox_x_min`, `XMin` and `xmin (px)` are `xmin`."""
    return re.sub(r"^b?box(?=.)|(px|pixels)$", "", re.sub(r"[\W_]", "", name.casefold()))


def _named(table: Table, choices: Sequence[Sequence[str]]) -> list[str]:
    present = {_plain(name): name for name in table.columns}
    return next(
        ([present[n] for n in names] for names in choices if present.keys() >= {*names}), []
    )


def _corners(table: Table) -> list[str]:
    """Classes may be called left, top, right and bottom too, with a column of 0 and 1 each."""
    found = _named(table, _CORNERS)
    return found if any({*table.columns[name]} - {"0", "1", ""} for name in found) else []


def holds_boxes(table: Table) -> bool:
    names = [*map(_plain, table.columns)]
    loose = all(any(re.fullmatch(pattern, name) for name in names) for pattern in _LOOSE)
    return bool(_corners(table)) or loose or not {"bbox", "bboxes", "boxes"}.isdisjoint(names)


def read(table: Table, by: str | None = None) -> DataSet:
    if not (corners := _corners(table)):
        raise ImageError(
            f"{table.file} seems to hold boxes, but not by their corners. Give it the columns "
            "xmin, ymin, xmax and ymax, or name a column of classes with --label"
        )
    sides = _named(table, _SIZES)
    by = by and table.column(by)
    column = _class_column(table, {*corners, *sides, by or ""})
    labels = (
        [*map(files.class_name, table.columns[column])] if column else ["object"] * len(table.lines)
    )
    labels = ["" if tables.is_error(label) else label for label in labels]
    labels = [*map(tables.spelling(Counter(labels)), labels)]
    cells = [[normalize("NFKC", cell) for cell in table.columns[n]] for n in (*corners, *sides)]
    if any(_DECIMAL_COMMA.fullmatch(cell) for each in cells for cell in each):
        cells = [[cell.replace(",", ".") for cell in each] for each in cells]
    numbers = [*zip(*cells, strict=True)]
    given = [float(cell) for row in numbers for cell in row[:4] if _is_number(cell)]
    in_shares = max(given, default=2) < 2

    def target(sample: Sample, rows: Sequence[int]) -> Target:
        size, found = None, []
        for row in rows:
            if not any(numbers[row][:4]) and not (column and labels[row]):
                continue  # a background image
            where = f"{table.file}:{table.lines[row]}"
            with files.expecting(where, f"a class, and numbers for {listed((*corners, *sides))}"):
                width, height = (round(float(side or 0)) for side in numbers[row][4:] or ("", ""))
                is_image_size = min(width, height) > 0 and not of_boxes
                size = size or (
                    (width, height) if is_image_size else images.header(sample.path).upright
                )
                found.append(
                    boxes.between(labels[row], numbers[row][:4], (1, 1) if in_shares else size)
                )
        return Target(boxes=tuple(found), size=size)

    of_boxes = bool(sides) and _sizes_are_of_boxes(numbers)
    found = boxes.Collector("table of boxes", table.file)
    by_image = defaultdict(list)
    for row, sample in table.samples(found.left_out):
        by_image[sample].append(row)
    for sample in sorted(by_image, key=lambda each: each.path):
        rows = by_image[sample]
        values = {files.class_name(table.columns[by][row]) for row in rows} if by else set()
        if len(values) > 1:
            raise ImageError(
                f"{table.file}: `by` needs one {by} an image, and {sample.id} has several"
            )
        attributes = tuple((by or "", value) for value in values)
        found.add(replace(sample, attributes=attributes), partial(target, sample, rows))
    return replace(found.data_set(), from_table=True)


def _sizes_are_of_boxes(numbers: Sequence[Sequence[str]]) -> bool:
    """Beside the corners, `width` and `height` are the image's in most tables, but not in all."""
    rows = [[*map(float, row)] for row in numbers if all(map(_is_number, row))]
    return all(abs(right - left - width) <= 1 for left, _, right, _, width, _ in rows)


def _class_column(table: Table, taken: set[str]) -> str | None:
    """None where there is only one class."""
    others = [n for n in table.columns if n not in {*taken, table.image_column, table.split_column}]
    worded = [n for n in others if not all(map(_is_number, filter(None, table.columns[n])))]
    numbered = [n for n in others if re.search("class|label|categ|type", n.casefold())]
    choices = [n for n in others if tables.names_labels(n)] or worded or numbered or others
    if len(choices) > 1 or (
        choices and not (tables.names_labels(choices[0]) or worded or numbered)
    ):
        raise ImageError(
            f"{table.file}: which column holds the classes: {listed(choices, 12)}? Call it `label`"
        )
    return choices[0] if choices else None


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell))
