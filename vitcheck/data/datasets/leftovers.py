"""What lies in a data set's folder and was not used, so that nothing is lost without a word."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from vitcheck.data.datasets import class_folders, files, tables
from vitcheck.data.datasets.sample import DataSet
from vitcheck.text import counted, listed

_LABEL_FILES = (
    *(*tables.SUFFIXES, ".xml", ".json", ".jsonl", ".ndjson", ".txt"),
    *(".xlsx", ".xls", ".parquet", ".mat"),
)


def label_files(found: Sequence[DataSet], folder: Path, images: Mapping[Path, Path]) -> list[Path]:
    """Where no file gave labels: tables, and files that name an image or are named as one is."""
    if any(data.kind and data.format != class_folders.FORMAT for data in found):
        return []
    stems, names = {path.stem for path in images}, {path.name for path in images}
    on_top = tables.SUFFIXES if found[0].kind else {*_LABEL_FILES} - {".txt"}
    return [
        path
        for path in files.files_in(folder, *_LABEL_FILES, deep=True)
        if path.stem in stems
        or (path.parent == folder and path.suffix.lower() in on_top)
        or ((not files.split_of(path.stem) or not found[0].kind) and _names_one(path, names))
    ]


def _names_one(path: Path, names: set[str]) -> bool:
    with suppress(OSError), path.open(errors="replace", encoding="utf-8") as file:
        return not names.isdisjoint(re.findall(r"[\w.-]+", file.read(1 << 16)))
    return False


def images(found: Sequence[DataSet], everything: Mapping[Path, Path]) -> list[str]:
    """A remark on those that are in no sample, were not left out by name, and are not `test`."""
    used = {path for data in found for s in data.samples for path in (s.path, s.target.mask)}
    named = {PurePosixPath(each.name).name for data in found for each in data.left_out}
    others = [
        name
        for path, name in everything.items()
        if path not in used
        and path.name not in named
        and "test" not in map(files.split_in, name.parent.parts)
    ]
    count, names = counted(len(others), "other image"), listed(map(Path.as_posix, others), 3)
    return [f"Not used: {count} ({names})."] if others else []
