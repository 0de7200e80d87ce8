"""YOLO boxes: one text file for each image, found by ultralytics' and lightly-train's rules."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vitcheck.data import probes
from vitcheck.data.datasets import files
from vitcheck.data.datasets.sample import Box, DataSet, LeftOut, Sample, Split, Target
from vitcheck.errors import ImageError
from vitcheck.text import counted, listed

_TOLERANCE = 0.01
"""How far outside the image ultralytics lets a coordinate lie."""
_NAME_FILES = ("classes.txt", "obj.names", "_darknet.labels")


def recognises(config: Mapping[str, Any]) -> bool:
    splits = [config[key] for key in config if files.split_of(str(key)) and config[key]]
    named = "names" in config or "nc" in config
    return named and bool(splits) and all(isinstance(each, str | list) for each in splits)


def from_config(file: Path, config: Mapping[str, Any]) -> DataSet:
    keypoints = config.get("kpt_shape")
    reader = _Reader(
        _names(file, config),
        ignored={str(each) for each in config.get("ignore_classes") or ()},
        keypoints=math.prod(keypoints) if isinstance(keypoints, list) else 0,
        skip_unlabelled=bool(config.get("skip_if_label_file_missing")),
    )
    given = {split: config[key] for key in config if (split := files.split_of(str(key)))}
    if given.get("val"):
        given.pop("test", None)
    for split, entries in given.items():
        for entry in entries if isinstance(entries, list) else filter(None, [entries]):
            try:
                root, place = _located(file, str(config.get("path") or "."), str(entry))
            except ImageError:
                if split != "train" or not (given.get("val") or given.get("test")):
                    raise
                reader.remarks.append(f"The training images, {entry}, are not on disk.")
                continue
            images = files.images_in(place) if place.is_dir() else reader.listed_in(place, root)
            if not images:
                raise ImageError(f"{file}: {split}: there is no image in {place}")
            prefix = f"{entry}/" if isinstance(entries, list) and len(entries) > 1 else ""
            labels = {path: _label_file(path, root) for path in images}
            if not any(label.is_file() for label in labels.values()):
                expected = next(iter(labels.values()))
                raise ImageError(
                    f"{file}: no image of {entry} has a label file, such as {expected}"
                )
            for path, name in images.items():
                reader.add(prefix + name.as_posix(), path, labels[path], split)
    return reader.data_set()


def from_folder(folder: Path, images: Mapping[Path, Path]) -> DataSet | None:
    """With no YAML: `labels/` beside `images/`, or each text file beside its image."""
    labels = {path: _label_file(path, folder) for path in images}
    present = (files.content(label) for label in labels.values() if label.is_file())
    first = next(filter(bytes.strip, present), b"")
    if not re.match(rb"\W*\d[\d.]*([ \t]+-?\d*\.?\d[\d.eE+-]*){4}", first):
        return None
    lists = (place / name for place in (folder, folder / "labels") for name in _NAME_FILES)
    named = next(filter(Path.is_file, lists), None)
    reader = _Reader(dict(enumerate(map(files.class_name, files.lines(named)))) if named else None)
    names = {p: n.relative_to("images") if n.parts[0] == "images" else n for p, n in images.items()}
    has_splits = files.are_splits(name.parts[0] for name in names.values())
    for path, name in names.items():
        split = files.split_of(name.parts[0]) if has_splits else "val"
        if split is None:
            reader.left_out.append(LeftOut(name.as_posix(), "in no split"))
        else:
            name = Path(*name.parts[1:]) if has_splits else name
            reader.add(name.as_posix(), path, labels[path], split)
    return reader.data_set()


def _names(file: Path, config: Mapping[str, Any]) -> dict[int, str]:
    given = config.get("names")
    try:
        if given is None:
            return {number: str(number) for number in range(min(int(config["nc"]), 100_000))}
        pairs = enumerate(given) if isinstance(given, list) else given.items()
        return {
            int(number): files.class_name(number if name is None else name)
            for number, name in pairs
        }
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ImageError(f"{file}: `names` must list the classes, or number them") from error


def _located(file: Path, path: str, entry: str) -> tuple[Path, Path]:
    """The data set's root, and a split's folder or list.

    lightly-train starts `path` from the file, and ultralytics from the working directory. A moved
    data set still has its file at its root. Roboflow writes `../train/images` for `train/images`.
    """
    roots = (probes.resolve(path, file.parent), probes.resolve(path, Path.cwd()), file.parent)
    tried = [
        (root, probes.resolve(spelling, root))
        for root in roots
        for spelling in (entry, entry.removeprefix("../"))
    ]
    if found := next((pair for pair in tried if pair[1].exists()), None):
        return found
    raise ImageError(f"{file}: no such file or folder: {tried[0][1]}")


def _label_file(image: Path, root: Path) -> Path:
    """ultralytics puts `labels` for the last `images`, and lightly-train for the first."""
    parts = image.with_suffix(".txt").parts
    places = [index for index, part in enumerate(parts[:-1]) if part == "images"]
    below = [index for index in places if index >= len(root.parts)]
    choices = [Path(*parts[:i], "labels", *parts[i + 1 :]) for i in (*places[-1:], *below[:1])]
    choices.append(Path(*parts))
    return next(filter(Path.is_file, choices), choices[0])


@dataclass
class _Reader:
    names: Mapping[int, str] | None
    """None: each class goes by its number."""
    ignored: set[str] = field(default_factory=set)
    keypoints: int = 0
    skip_unlabelled: bool = False
    samples: list[Sample] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    backgrounds: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def listed_in(self, file: Path, root: Path) -> dict[Path, Path]:
        found, finder = {}, files.ImageFinder(root)
        for line in files.lines(file):
            paths = files.ImageFinder(file.parent).exact(line) or finder.matches(line)
            if len(paths) == 1:
                found[paths[0]] = files.from_root(paths[0], root)
            else:
                self.left_out.append(LeftOut(line, "listed, but not found"))
        return found

    def add(self, name: str, image: Path, labels: Path, split: Split) -> None:
        if labels.is_file():
            rows = enumerate(files.text(labels).splitlines(), 1)
            found = (self._box(f"{labels}:{line}", row) for line, row in rows if row.strip())
            boxes = tuple(dict.fromkeys(filter(None, found)))
        elif self.skip_unlabelled:
            self.left_out.append(LeftOut(name, "no label file"))
            return
        else:
            boxes = ()
            self.backgrounds.append(name)
        self.samples.append(Sample(name, image, target=Target(boxes=boxes), split=split))

    def _box(self, where: str, row: str) -> Box | None:
        try:
            number, *values = map(float, row.split())
        except ValueError as error:
            raise ImageError(f"{where}: expected numbers, and found {row[:60]!r}") from error
        if self.keypoints and len(values) == 4 + self.keypoints:
            values = values[:4]
        if len(values) != 4 and (len(values) < 6 or len(values) % 2):
            raise ImageError(
                f"{where}: expected a class and 4 numbers, or a polygon, and found {len(values)}"
            )
        if not all(-_TOLERANCE <= value <= 1 + _TOLERANCE for value in values):
            raise ImageError(f"{where}: coordinates must be shares of the image, from 0 to 1")
        if number.is_integer() and str(int(number)) in self.ignored:
            return None
        if not number.is_integer() or (self.names is not None and number not in self.names):
            raise ImageError(f"{where}: the class {number:g} is not among the data set's names")
        label = str(int(number)) if self.names is None else self.names[int(number)]
        if len(values) == 4:
            x, y, width, height = values
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        xs, ys = values[::2], values[1::2]
        return files.box(label, (min(xs), min(ys), max(xs), max(ys)))

    def data_set(self) -> DataSet:
        remarks = [*self.remarks]
        if bare := self.backgrounds:
            count = counted(len(bare), "image")
            remarks.append(f"With no label file, and so background: {count} ({listed(bare, 3)}).")
        return DataSet(
            "YOLO",
            "boxes",
            tuple(self.samples),
            tuple(self.left_out),
            tuple(remarks),
            class_names=self.names or {},
        )
