"""A table that gives each image its classes."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from vitcheck.data.datasets import class_names, files, tables
from vitcheck.data.datasets.sample import Columns, DataSet, LeftOut, Sample, Target
from vitcheck.data.datasets.tables import Table
from vitcheck.errors import ImageError
from vitcheck.text import listed


def read(table: Table, columns: Columns) -> DataSet:
    by = columns.by and table.column(columns.by)
    source, labels = _labels(table, columns.label, {table.image_column, by, table.split_column})
    slices = [*map(files.class_name, table.columns[by])] if by else []
    slices = [*map(tables.spelling(Counter(slices)), slices)]
    samples: dict[Path, Sample] = {}
    classes: dict[Path, set[frozenset[str]]] = defaultdict(set)
    left_out: list[LeftOut] = []
    for row, sample in table.samples(left_out):
        if (given := labels[row]) is None:
            left_out.append(LeftOut(table.columns[table.image_column][row], "no label"))
            continue
        sample = replace(sample, attributes=((by, slices[row]),) if by else ())
        if samples.setdefault(sample.path, sample).split != sample.split == "train":
            samples[sample.path] = sample  # an image that is learnt from is never scored
        classes[sample.path].add(given)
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


def _labels(
    table: Table, label: str | None, taken: set[str | None]
) -> tuple[str, list[frozenset[str] | None]]:
    """Where the classes come from, and each row's; None for a row that gives none."""
    others = {name: cells for name, cells in table.columns.items() if name not in taken}
    named = [name for name in others if tables.names_labels(name)]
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
    given = Counter(cell for cell in cells if cell and not tables.is_error(cell))
    class_names.verify(given, f"{table.file}, column {choices[0]},", guessed=not label)
    classes = _classes(given)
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
    spelt = tables.spelling(counts)
    return {cell: frozenset(map(spelt, split[cell])) for cell in cells}
