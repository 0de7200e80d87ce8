"""A CSV or TSV file that lists images."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vitcheck.data.datasets import files
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import LeftOut, Sample
from vitcheck.data.labels import fold
from vitcheck.errors import ImageError, suggest

SUFFIXES = (".csv", ".tsv")
_LABEL_COLUMNS = (
    *("label", "labels", "label name", "labelname", "class", "classes", "class name"),
    *("category", "target", "tags", "choice"),
)
_SPLIT_COLUMNS = ("split", "set", "subset", "data set")
_ROWS_TO_LOOK_AT = 200

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


@dataclass(frozen=True)
class Table:
    file: Path
    finder: ImageFinder
    image_column: str
    lines: Sequence[int]
    columns: Mapping[str, Sequence[str]]

    @property
    def names_its_labels(self) -> bool:
        return any(map(names_labels, self.columns))

    @property
    def split_column(self) -> str | None:
        named = (name for name in self.columns if fold(name) in _SPLIT_COLUMNS)
        return next((n for n in named if any(map(files.split_of, set(self.columns[n])))), None)

    def samples(self, left_out: list[LeftOut]) -> Iterator[tuple[int, Sample]]:
        """Each row's image, in its split. A row that has neither is added to `left_out`."""
        splits = self.columns.get(self.split_column or "")
        own = files.split_in(self.file.stem) or "val"
        for row, name in enumerate(self.columns[self.image_column]):
            line, split = self.lines[row], files.split_of(splits[row]) if splits else own
            if not (path := self.finder.one(name, split, f"{self.file}:{line}")):
                left_out.append(LeftOut(f"{name} on line {line}".strip(), "listed, but not found"))
            elif not split:
                left_out.append(LeftOut(name, "in no split"))
            else:
                yield row, Sample(self.finder.name_of(path), path, split=split)

    def column(self, name: str) -> str:
        """As the header spells it."""
        found = (each for each in self.columns if fold(each) == fold(files.class_name(name)))
        if (spelt := next(found, None)) is None:
            raise ImageError(f"{self.file} has no column {name!r}. {suggest(name, self.columns)}")
        return spelt


def parse(file: Path, finder: ImageFinder) -> Table | None:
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
    *rows, last = _rows(file, f"{content}\nend", delimiter)
    for line, cells in (*rows, last):
        lost = (each.split(delimiter) for cell in cells for each in cell.splitlines()[1:])
        swallows = any(each[1:] and finder.matches(_cell(each, place).strip('" ')) for each in lost)
        if swallows or (cells is last[1] and cells != ["end"]):
            raise ImageError(f"{file}:{line}: a quote is left open, and takes in the rows below")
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


def _names_an_image(cell: str, finder: ImageFinder) -> bool:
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


def _header_row(file: Path, rows: Sequence[Row], place: int, finder: ImageFinder) -> int:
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


def names_labels(column: str) -> bool:
    return fold(column) in _LABEL_COLUMNS


def is_error(cell: str) -> bool:
    """What a spreadsheet shows for a formula that failed."""
    return bool(re.fullmatch(r"#(N/[AD]|NV|[\w/¡¿]+[!?])", cell))


def spelling(counts: Counter[str]) -> Callable[[str], str]:
    """`Cat` and `cat` are one, under the commoner spelling."""
    commonest = {name.casefold(): name for name, _ in reversed(counts.most_common())}
    return lambda name: commonest[name.casefold()]
