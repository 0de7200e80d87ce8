"""Looks up each photo's detections in a results file, once its ids are tied to a data set's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

from vitcheck.data import images
from vitcheck.errors import ModelError
from vitcheck.inference.predictions import CONFIDENCE, Objects, Photo, Predictor
from vitcheck.models.predictors.results_file import ImageKey, ResultsFile
from vitcheck.text import counted, listed

if TYPE_CHECKING:
    from vitcheck.data.datasets import DataSet, Sample

_NOTHING = Objects(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))
_NUMBERINGS = {
    "data": "the data set's own numbers",
    "from_0": "the classes counted from 0",
    "from_1": "the classes counted from 1",
}


class ResultsArgs(BaseModel, extra="forbid"):
    images: Literal["id", "name"] | None = None
    """Whether an `image_id` is COCO's id, or the name of the image's file."""
    classes: Literal["data", "from_0", "from_1"] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None


class ResultsPredictor(Predictor):
    kind = "boxes"

    def __init__(self, file: ResultsFile, args: ResultsArgs, labels: Sequence[str]) -> None:
        self.file, self.args, self.labels = file, args, labels
        self.names = dict(enumerate(labels))
        self.library = "ultralytics" if file.by_yolo else ""
        lowest = min((float(own.confidences[-1]) for own in file.objects.values()), default=0)
        # A higher one may only mean that it finds little, which holding another to it would hide.
        cut = min(math.floor(round(lowest * 100, 3)) / 100, CONFIDENCE)
        self.threshold = cut if args.threshold is None else args.threshold
        self._found: dict[Path, Objects] = {}

    def bind(self, data: DataSet) -> None:
        scored = [sample for sample in data.samples if sample.split != "train"]
        scored = scored or list(data.samples)
        keys = _keys_of(self.file, scored, self.args.images)
        found = {path: self.file.objects[key] for path, key in keys.items()}
        _verify_boxes(self.file.path, found)
        self.names, first, numbering = _classes(self.file, data, self.labels, self.args.classes)
        self._found = {sample.path: _NOTHING for sample in scored} | {
            path: replace(own, classes=own.classes - first) for path, own in found.items()
        }
        notes = [f"its `category_id`s are read as {numbering}"]
        if blank := len(scored) - len(found):
            notes.append(f"it has no detection in {blank:,} of the {counted(len(scored), 'image')}")
        self.notes = notes

    def prepare(self, photo: Photo) -> Objects:
        if photo.path not in self._found:
            raise ModelError(f"{self.file.path.name} is not tied to a data set with {photo.path}")
        return self._found[photo.path]

    def predict(self, prepared: Sequence[Objects]) -> Sequence[Objects]:
        return prepared


def _plain(name: object) -> str:
    """`yolo val` writes 000139.jpg as 139."""
    return str(int(text)) if (text := str(name)).isdecimal() else text


def _keys_of(file: ResultsFile, scored: Sequence[Sample], how: str | None) -> dict[Path, ImageKey]:
    """What the file calls each scored image that it has."""
    tables: dict[str, dict[str, set[Path]]] = {"id": defaultdict(set), "name": defaultdict(set)}
    for sample in scored:
        if sample.file_id is not None:
            tables["id"][_plain(sample.file_id)].add(sample.path)
        for name in (sample.path.name, _plain(sample.path.stem)):
            tables["name"][name].add(sample.path)
    numbered = all(key.id.isdecimal() and not key.file_name for key in file.objects)
    readings = []
    for way in [how] if how else tables:
        known = {key: _paths(key, way, tables) for key in file.objects}
        keys: dict[Path, ImageKey] = {}
        for key, paths in known.items():
            if len(own := sorted(paths)) > 1:
                raise ModelError(f"{file.path}: its image {key.id} could be {own[0]} or {own[1]}")
            if own and keys.setdefault(own[0], key) != key:
                raise ModelError(
                    f"{file.path}: its images {keys[own[0]].id} and {key.id} could both be {own[0]}"
                )
        # Numbers of another kind fit some images by chance, so one side must hold the other.
        by_chance = numbered and not how and len(keys) < 0.9 * min(len(known), len(scored))
        if keys and not by_chance and keys not in readings:
            readings.append(keys)
    if len(readings) > 1:
        raise ModelError(
            f"{file.path}: its `image_id`s fit both the data set's ids and its files' names. Say "
            "which with `args: {images: id}` or `args: {images: name}`"
        )
    if file.objects and not readings:
        theirs = listed((key.file_name or key.id for key in file.objects), 3)
        raise ModelError(
            f"{file.path}: its images ({theirs}) are not those to score "
            f"({listed((sample.path.name for sample in scored), 3)}). Write it for the same split, "
            "with each image's COCO id or file name as its `image_id`. If it is, and has few "
            "of these images, say `args: {images: id}` or `args: {images: name}`"
        )
    return readings[0] if readings else {}


def _paths(key: ImageKey, way: str, tables: Mapping[str, Mapping[str, set[Path]]]) -> set[Path]:
    """The images that a key may mean. A file's name says more than any id."""
    parts = PureWindowsPath(key.file_name or key.id).parts or ("",)
    if way == "id" and not key.file_name:
        return tables["id"].get(_plain(key.id), set())
    named = tables["name"].get(_plain(parts[-1]), set())
    return {path for path in named if path.parts[-2:] == parts[-2:]} or named


def _verify_boxes(file: Path, found: Mapping[Path, Objects]) -> None:
    """Boxes in another form would be scored as a model that misses everything."""
    if not found:
        return
    some = list(found.items())[:50]
    if all(own.boxes.max() <= 2 for _, own in some):
        raise ModelError(f"{file}: its boxes are fractions of the image. COCO's are in pixels")
    ends = np.concatenate([own.boxes[:, 2:] / images.header(path).upright for path, own in some])
    if (outside := (ends.max(1) > 1.1).mean()) > 0.25:
        raise ModelError(
            f"{file}: {outside:.0%} of its boxes reach well outside their images. A `bbox` is x, "
            "y, width and height, in the pixels of the image as it is on disk"
        )


def _classes(
    file: ResultsFile, data: DataSet, labels: Sequence[str], stated: str | None
) -> tuple[Mapping[int, str], int, str]:
    """The names, the `category_id` that their key 0 stands for, and that numbering in words."""
    used = {int(number) for own in file.objects.values() for number in np.unique(own.classes)}
    if file.categories and not (labels or stated):
        if unknown := used - file.categories.keys():
            raise ModelError(f"{file.path} lists no category {min(unknown)}")
        return file.categories, 0, "those of its own `categories`"
    own = dict(data.class_names)
    shown = {box.label for sample in data.samples for box in sample.target.boxes or ()}
    if not own and all(map(str.isdecimal, shown)):
        own = {number: str(number) for number in range(max(map(int, shown), default=-1) + 1)}
    ordered = labels or [own[number] for number in sorted(own)] or list(shown)
    if len(ordered) > 1 and not (labels or own):
        raise ModelError(
            f"the data set does not number its classes, so those of {file.path} have no names. "
            "Give them in order with `labels:`"
        )
    numberings = {
        way: (dict(enumerate(ordered or [""] * (max(used, default=0) + 1 - first))), first)
        for way, first in (("from_0", 0), ("from_1", 1))
    }
    if own and not labels:  # a detector may know more classes than the data set has
        numberings = {"data": (dict.fromkeys(used if stated else (), "") | own, 0), **numberings}
    readings = {
        way: tuple(names[number - first] or number - first for number in sorted(used))
        for way, (names, first) in numberings.items()
        if stated in (None, way) and all(number - first in names for number in used)
    }
    if file.by_yolo and not stated:
        # It counts from 1, except on COCO itself, where it gives COCO's numbers.
        ways = ["data", "from_1"] if data.format == "COCO" else ["from_1"]
        readings = {way: readings[way] for way in ways if way in readings}
    elif data.format == "COCO" and "data" in readings:
        readings = {"data": readings["data"]}
    ids = listed(map(str, sorted(used)))
    if not readings:
        raise ModelError(
            f"{file.path}: its `category_id`s ({ids}) do not fit the classes ({listed(ordered)}). "
            "Name its own in order with `labels:`, or, if it numbers them as the data set does and "
            "has more, say `args: {classes: data}`"
        )
    if len(set(readings.values())) > 1:
        ways = list({reading: way for way, reading in readings.items()}.values())
        raise ModelError(
            f"{file.path}: its `category_id`s ({ids}) could be "
            f"{' or '.join(_NUMBERINGS[way] for way in ways)}. Say which in a suite, with "
            + " or ".join(f"`args: {{classes: {way}}}`" for way in ways)
        )
    way = next(iter(readings))
    return *numberings[way], _NUMBERINGS[way]
