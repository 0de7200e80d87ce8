"""A CSV or TSV file that lists images with their classes."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from vitcheck.data.datasets import files
from vitcheck.data.datasets.sample import Columns, DataSet, LeftOut, Sample, Target
from vitcheck.data.labels import fold
from vitcheck.errors import ImageError, suggest
from vitcheck.text import listed

SUFFIXES = (".csv", ".tsv")
_LABEL_COLUMNS = ("label", "labels", "class", "classes", "class name", "category", "target", "tags")
_SPLIT_COLUMNS = ("split", "set", "subset", "data set")
_ROWS_TO_LOOK_AT = 200

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Table:
    file: Path
    finder: files.ImageFinder
    image_column: str
    lines: Sequence[int]
    columns: Mapping[str, Sequence[str]]

    @property
    def names_its_labels(self) -> bool:
        return any(fold(name) in _LABEL_COLUMNS for name in self.columns)

    def column(self, name: str) -> str:
        """As the header spells it."""
        found = (each for each in self.columns if fold(each) == fold(files.class_name(name)))
        if (spelt := next(found, None)) is None:
            raise ImageError(f"{self.file} has no column {name!r}. {suggest(name, self.columns)}")
        return spelt


def parse(file: Path, finder: files.ImageFinder) -> Table | None:
    """None if it lists no image. Its delimiter is the one that sets the images' names apart."""
    content = files.text(file)
    if "\0" in content:
        raise ImageError(f"{file}: this is not UTF-8 text; save it as UTF-8")
    starts: dict[str, list[Row]] = {delimiter: [] for delimiter in ",;\t|"}
    for delimiter, rows in starts.items():
        with suppress(ImageError):
            rows.extend(itertools.islice(_rows(file, content, delimiter), _ROWS_TO_LOOK_AT))
    for find in (finder.exact, finder.matches):
        if found := _image_column(starts, find):
            break
    else:
        return None
    delimiter, place = found
    rows = list(_rows(file, content, delimiter))
    first = _header_row(file, rows, place, finder)
    header = rows[first][1]
    body = [(line, cells) for line, cells in rows[first + 1 :] if cells != header]
    while body and not _cell(body[0][1], place):
        del body[0]
    if files.is_image_name(_cell(body[0][1], place)):
        while not _names_an_image(_cell(body[-1][1], place), finder):  # a total, or a footnote
            del body[-1]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise ImageError(
                f"{file}:{line}: this row has more cells than the header; put a cell that holds "
                f"{delimiter!r} in quotes"
            )
    names = [files.class_name(name) for name in header]
    names[place] = names[place] or "image"
    if twice := [name for name, count in Counter(map(fold, names)).items() if name and count > 1]:
        raise ImageError(f"{file}:{rows[first][0]}: two columns are called {twice[0]!r}")
    columns = {
        name: [_cell(cells, index) for _, cells in body] for index, name in enumerate(names) if name
    }
    return Table(file, finder, names[place], [line for line, _ in body], columns)


def _rows(file: Path, content: str, delimiter: str) -> Iterator[Row]:
    stream = io.StringIO(content, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ImageError(f"{file}:{line}: {error}; is a quote left open?") from error


def _names_an_image(cell: str, finder: files.ImageFinder) -> bool:
    return files.is_image_name(cell) or bool(finder.matches(cell))


def _cell(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _image_column(
    starts: Mapping[str, Sequence[Row]], find: Callable[[str], list[Path]]
) -> tuple[str, int] | None:
    """The delimiter and the column under which most cells name different images."""
    names: dict[tuple[str, int], set[str]] = defaultdict(set)
    widths = {}
    for delimiter, rows in starts.items():
        widths[delimiter] = sum(len(cells) > 1 for _, cells in rows)
        for _, cells in rows:
            for index, cell in enumerate(cells):
                if find(cell):
                    names[delimiter, index].add(cell)

    def merit(key: tuple[str, int]) -> tuple[bool, int, int]:
        # A column of row numbers may match `1.jpg` too.
        return any(map(files.is_image_name, names[key])), len(names[key]), widths[key[0]]

    return max(names, key=merit, default=None)


def _header_row(file: Path, rows: Sequence[Row], place: int, finder: files.ImageFinder) -> int:
    """The last row above the first image that does not look like data itself."""
    first = next(i for i, (_, cells) in enumerate(rows) if finder.matches(_cell(cells, place)))
    below = {pair for _, cells in rows[first:] for pair in enumerate(cells) if pair[1]}

    def could_be(cells: list[str]) -> bool:
        repeated = cells in (each for _, each in rows[first:])
        is_data = files.is_image_name(_cell(cells, place)) or not below.isdisjoint(enumerate(cells))
        return len(cells) > place and (repeated or not is_data)

    if found := [index for index in reversed(range(first)) if could_be(rows[index][1])]:
        # A row of units leaves the images' column blank, and a title all the others.
        full = (i for i in found if rows[i][1][place] and sum(map(bool, rows[i][1])) > 1)
        return next(full, found[0])
    raise ImageError(f"{file}:{rows[0][0]}: expected a header that names the columns")


def read(table: Table, columns: Columns) -> DataSet:
    split = files.split_in(table.file.stem) or "val"
    by = columns.by and table.column(columns.by)
    splits = _split_column(table)
    source, labels = _labels(table, columns.label, {table.image_column, by, splits})
    slices = [*map(files.class_name, table.columns[by])] if by else []
    slices = [*map(_spelling(Counter(slices)), slices)]
    samples: dict[Path, Sample] = {}
    classes: dict[Path, set[frozenset[str]]] = defaultdict(set)
    left_out = []
    for row, (line, name) in enumerate(
        zip(table.lines, table.columns[table.image_column], strict=True)
    ):
        own = files.split_of(table.columns[splits][row]) if splits else split
        found = table.finder.matches(name)
        if len(found) > 1:
            alike = [p for p in found if own in map(files.split_of, table.finder.images[p].parts)]
            if len(alike) != 1:
                raise ImageError(f"{table.file}:{line}: {name} could be {found[0]} or {found[1]}")
            found = alike
        if not found:
            left_out.append(LeftOut(f"{name} on line {line}".strip(), "listed, but not found"))
        elif (given := labels[row]) is None or own is None:
            left_out.append(LeftOut(name, "no label" if own else "in no split"))
        else:
            attributes = ((by, slices[row]),) if by else ()
            image = files.from_root(found[0], table.finder.root).as_posix()
            sample = Sample(image, found[0], split=own, attributes=attributes)
            if samples.setdefault(found[0], sample).split != own and own == "train":
                samples[found[0]] = sample  # an image that is learnt from is never scored
            classes[found[0]].add(given)
    # Many such images are a table with one row for each label; a few are slips.
    unclear = {path for path, sets in classes.items() if len(sets) > 1}
    unclear = unclear if len(unclear) <= max(1, len(classes) // 10) else set()
    left_out += [LeftOut(samples[path].id, "listed with two labels") for path in sorted(unclear)]
    kept = tuple(
        replace(sample, target=Target(classes=tuple(sorted(frozenset().union(*classes[path])))))
        for path, sample in sorted(samples.items())
        if path not in unclear
    )
    return DataSet(f"table, {source}", "classes", kept, tuple(left_out), from_table=True)


def _split_column(table: Table) -> str | None:
    for name, cells in table.columns.items():
        if fold(name) in _SPLIT_COLUMNS and any(map(files.split_of, set(cells))):
            return name
    return None


def _labels(
    table: Table, label: str | None, taken: set[str | None]
) -> tuple[str, list[frozenset[str] | None]]:
    """Where the classes come from, and each row's; None for a row that gives none."""
    others = {name: cells for name, cells in table.columns.items() if name not in taken}
    named = [name for name in others if fold(name) in _LABEL_COLUMNS]
    if not (label or named) and len(others) > 1:
        if all(set(cells) <= {"0", "1", ""} for cells in others.values()):
            rows = zip(*others.values(), strict=True)
            marked = [frozenset(itertools.compress(others, map("1".__eq__, row))) for row in rows]
            return "a column for each class", [*marked]
        named = [name for name, cells in others.items() if 1 < len(set(cells)) < len(cells)]
    choices = [table.column(label)] if label else named or list(others)
    if not choices:
        raise ImageError(f"{table.file} lists images, but has no column of labels")
    if len(choices) > 1:
        raise ImageError(
            f"{table.file} has several columns that could be the labels: {listed(choices, 12)}. "
            "Name one with --label, or with `label:` in a suite"
        )
    cells = table.columns[choices[0]]
    classes = _classes(Counter(filter(None, cells)))
    return f"column {choices[0]}", [classes.get(cell) for cell in cells]


def _classes(cells: Counter[str]) -> dict[str, frozenset[str]]:
    """The classes in each cell."""

    def parts(cell: str, separator: str) -> list[str]:
        found = (part.strip("'\" ") for part in re.split(separator, cell.strip("[]")))
        return [files.class_name(part) for part in found if part.strip()]

    whole = {cell: [files.class_name(cell)] for cell in cells}
    alone = {name.casefold() for (name,) in whole.values()}
    marked = {cell: parts(cell, "[,;|\n]") for cell in cells}
    spaced = {cell: parts(cell, r"\s") for cell in cells}
    # `tabby, tabby cat` is one class, unless a part of it also occurs in other company.
    lists = {tuple(map(str.casefold, names)) for names in marked.values()}
    if max(Counter(name for names in lists for name in set(names)).values(), default=0) > 1:
        split = marked
    elif all(name.casefold() in alone for names in spaced.values() for name in names):
        split = spaced
    else:
        split = whole
    counts = Counter[str]()
    for cell, count in cells.items():
        counts.update(dict.fromkeys(split[cell], count))
    spelt = _spelling(counts)
    return {cell: frozenset(map(spelt, split[cell])) for cell in cells}


def _spelling(counts: Counter[str]) -> Callable[[str], str]:
    """`Cat` and `cat` are one, under the commoner spelling."""
    commonest = {name.casefold(): name for name, _ in reversed(counts.most_common())}
    return lambda name: commonest[name.casefold()]
