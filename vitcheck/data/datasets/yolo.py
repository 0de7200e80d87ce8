"""YOLO and Darknet boxes: one text file for each image."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vitcheck.data.datasets import boxes, files
from vitcheck.data.datasets.sample import Box, DataSet, LeftOut, Sample, Target
from vitcheck.errors import ImageError

_TOLERANCE = 0.01
"""How far outside 0 to 1 ultralytics lets a box's centre and size lie."""
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


class LabelFinder:
    """Finds an image's label file, in any case."""

    def __init__(self, folder: str, suffixes: Sequence[str]) -> None:
        self.folder, self.suffixes = folder, suffixes
        self._files_in = functools.cache(self._listing)

    def _listing(self, folder: Path) -> dict[str, Path]:
        return {path.name.casefold(): path for path in files.files_in(folder, *self.suffixes)}

    def of(self, root: Path, *spellings: Path) -> Path:
        """ultralytics puts `labels` for the last `images`, and lightly-train for the first."""
        folders = []
        for image in dict.fromkeys(spellings):
            parts = image.parent.parts
            places = [index for index, part in enumerate(parts) if part == "images"]
            below = [index for index in places if index >= len(root.parts)]
            folders += [
                Path(*parts[:i], self.folder, *parts[i + 1 :]) for i in (*places[-1:], *below[:1])
            ]
        if self.suffixes[0] == ".txt":  # beside the image, a mask of its name would be the image
            folders.append(spellings[0].parent)
        choices = [each / (spellings[0].stem + end) for each in folders for end in self.suffixes]
        for choice in choices:
            if found := self._files_in(choice.parent).get(choice.name.casefold()):
                return choice if choice.is_file() else found
        return (
            choices[0] if choices else root / self.folder / (spellings[0].stem + self.suffixes[0])
        )


@dataclass(frozen=True)
class RowReader:
    names: Mapping[int, str] | None
    """None: each class goes by its number."""
    ignored: frozenset[str] = frozenset()
    keypoints: int = 0

    def target(self, file: Path) -> Target:
        rows = enumerate(files.text(file).splitlines(), 1)
        found = (self._box(f"{file}:{line}", row) for line, row in rows if row.strip())
        return Target(boxes=tuple(dict.fromkeys(filter(None, found))))

    def _box(self, where: str, row: str) -> Box | None:
        with files.expecting(where, f"numbers, and found {row[:60]!r}"):
            number, *values = map(float, row.split())
        if self.keypoints and len(values) == 4 + self.keypoints:
            values = values[:4]
        if len(values) == 4:
            x, y, width, height = values
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        elif len(values) >= 6 and len(values) % 2 == 0:
            xs, ys = values[::2], values[1::2]
            left, top, right, bottom = corners = min(xs), min(ys), max(xs), max(ys)
            x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
        else:
            raise ImageError(
                f"{where}: expected a class and 4 numbers, or a polygon, and found {len(values)}"
            )
        in_range = all(-_TOLERANCE <= each <= 1 + _TOLERANCE for each in (x, y, width, height))
        if not in_range or min(width, height) < 0 or math.isnan(sum(values)):
            raise ImageError(f"{where}: coordinates must be shares of the image, from 0 to 1")
        if number.is_integer() and str(int(number)) in self.ignored:
            return None
        if not number.is_integer() or (self.names is not None and number not in self.names):
            raise ImageError(f"{where}: the class {number:g} is not among the data set's names")
        return Box(str(int(number)) if self.names is None else self.names[int(number)], *corners)


def read(
    source: Path, labels: Mapping[Sample, Path], rows: RowReader, *, skip_unlabelled: bool = False
) -> DataSet:
    found = boxes.Collector("YOLO", source)
    for sample, file in labels.items():
        if file.is_file():
            found.add(sample, functools.partial(rows.target, file))
        elif skip_unlabelled:
            found.left_out.append(LeftOut(sample.id, "no label file"))
        else:
            found.add_background(sample)
    return found.data_set(dict(rows.names or {}))


def from_folder(folder: Path, images: Mapping[Path, Path]) -> DataSet | None:
    """With no YAML: `labels/` beside `images/`, or each text file beside its image."""
    finder = LabelFinder("labels", [".txt"])
    labels = {path: finder.of(folder, path) for path in images}
    present = (files.content(label) for label in labels.values() if label.is_file())
    firsts = itertools.islice(filter(bytes.strip, present), 10)
    if not any(re.match(rb"\W*\d[\d.]*([ \t]+-?\d*\.?\d[\d.eE+-]*){4}", each) for each in firsts):
        return None
    # Darknet keeps the names above its splits' folders.
    places = (folder, folder / "labels", *([folder.parent] if files.split_in(folder.name) else ()))
    named = next(filter(Path.is_file, (p / name for p in places for name in _NAME_FILES)), None)
    rows = RowReader(dict(enumerate(map(files.class_name, files.lines(named)))) if named else None)
    names = {p: n.relative_to("images") if n.parts[0] == "images" else n for p, n in images.items()}
    splits = files.split_folders({name.parts[0] for name in names.values() if name.parts[1:]})
    samples, stray = {}, []
    for path, name in names.items():
        if not splits:
            samples[Sample(name.as_posix(), path)] = labels[path]
        elif split := splits.get(name.parts[0]):
            # Two folders of one split may hold the same names.
            own = name if [*splits.values()].count(split) > 1 else Path(*name.parts[1:])
            samples[Sample(own.as_posix(), path, split=split)] = labels[path]
        else:
            stray.append(LeftOut(name.as_posix(), "in no split"))
    data = read(folder, samples, rows)
    return replace(data, left_out=(*data.left_out, *stray))
