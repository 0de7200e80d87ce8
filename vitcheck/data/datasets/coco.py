"""COCO boxes: one JSON file for each split."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from vitcheck.data import images, probes
from vitcheck.data.datasets import boxes, files, splits
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Split, Target
from vitcheck.errors import ImageError

_SPLITS: tuple[Split, ...] = ("train", "val")
Entry = Mapping[str, Any]


def recognises(config: Mapping[str, Any]) -> bool:
    """lightly-train's `data=` for COCO files."""
    return any(isinstance(config.get(s), dict) and "annotations" in config[s] for s in _SPLITS)


def from_config(file: Path, config: Mapping[str, Any]) -> list[DataSet]:
    def part(split: Split) -> DataSet:
        with files.expecting(f"{file}: {split}", "`annotations`, and perhaps `images`"):
            path = probes.resolve(config[split]["annotations"], file.parent)
            root = probes.resolve(config[split].get("images") or ".", path.parent)
        if missing := [each for each in (path, root) if not each.exists()]:
            raise probes.NoImagesError(f"{file}: no such file or folder: {missing[0]}")
        return read(
            path, files.json_of(path, without_outlines), root, config.get("ignore_classes") or ()
        )

    data = splits.of_parts({split: file.name for split in _SPLITS if config.get(split)}, part)
    if config.get("skip_if_annotations_missing"):
        return [replace(data, samples=tuple(each for each in data.samples if each.target.boxes))]
    return [data]


def is_one(content: bytes) -> bool:
    return b'"file_name"' in content and b'"bbox"' in content


def without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """They are most of a file, and would take gigabytes."""
    if "segmentation" in entry:
        entry["segmentation"] = bool(entry["segmentation"])
    return entry


def read(
    file: Path, content: Any, root: Path | None = None, ignored: Sequence[int] = ()
) -> DataSet:
    """The images lie in `root`; by default below the file, or beside its `annotations/`."""
    names: dict[Any, str] = {}
    annotations = defaultdict(list)
    with files.expecting(file, "a COCO file, with `images`, `annotations` and `categories`"):
        for each in content["categories"]:
            name = files.class_name(each["name"] or each["id"])
            if names.setdefault(each["id"], name) != name:
                both = f"{names[each['id']]} and {name}"
                raise ImageError(f"{file}: two categories have the id {each['id']}: {both}")
        entries = {each["id"]: each for each in content["images"]}
        for place, each in enumerate(content["annotations"]):
            if each.get("category_id") not in ignored:
                annotations[each["image_id"]].append((each.get("id", place), each))
    if len(entries) < len(content["images"]):
        twice = next(each["id"] for each in content["images"] if entries[each["id"]] is not each)
        raise ImageError(f"{file}: two images have the id {twice}")
    unlisted = [number for number in annotations if number not in entries]
    if unlisted and len(unlisted) == len(annotations):
        raise ImageError(f"{file}: the file lists no image_id {unlisted[0]!r}")
    found = boxes.Collector("COCO", file)
    found.left_out += [LeftOut(f"id {number}", "annotated, but not found") for number in unlisted]
    reader = _Reader(file, names, by_label_studio="Label Studio" in str(content.get("info")))
    finder = ImageFinder(root) if root else ImageFinder.around(file)
    for number, entry in entries.items():
        with files.expecting(f"{file}: image {number}", "a `file_name`"):
            name = entry["file_name"].replace("\\", "/")
        if path := finder.one(name, files.split_in(file.stem), file):
            target = partial(reader.target, entry, annotations[number], path)
            found.add(Sample(name, path, file_id=number), target)
        else:
            found.left_out.append(LeftOut(name, "listed, but not found"))
    return found.data_set({int(n): name for n, name in names.items() if str(n).isdecimal()})


@dataclass(frozen=True)
class _Reader:
    file: Path
    names: Mapping[Any, str]
    by_label_studio: bool

    def target(self, entry: Entry, annotations: Sequence[tuple[Any, Entry]], image: Path) -> Target:
        with files.expecting(f"{self.file}: image {entry['id']}", "`width` and `height`"):
            given = int(entry.get("width") or 0), int(entry.get("height") or 0)
        size = given = given if min(given) > 0 else images.header(image).stored
        # Label Studio gives the stored size, but a rectangle in the upright photo's pixels.
        if self.by_label_studio and (header := images.header(image)).stored == given:
            size = header.upright
        found = []
        for number, each in annotations:
            where = f"{self.file}: annotation {number}"
            with files.expecting(where, "a `category_id`, and a `bbox` of x, y, width and height"):
                if each["category_id"] not in self.names:
                    raise ImageError(
                        f"{where}: the file lists no category_id {each['category_id']!r}"
                    )
                x, y, width, height = map(float, each["bbox"])
                corners, scale = (
                    (x, y, x + width, y + height),
                    given if each.get("segmentation") else size,
                )
                box = boxes.between(self.names[each["category_id"]], corners, scale)
                area = None if each.get("area") is None else float(each["area"])
                found.append(
                    replace(
                        box, ignored="crowd" if int(each.get("iscrowd") or 0) else None, area=area
                    )
                )
        # CVAT, which writes `attributes`, and Label Studio show a photo upright. COCO's own
        # photos, torchvision and lightly-train take its pixels as they are stored.
        shown = self.by_label_studio or any("attributes" in each for _, each in annotations)
        return Target(boxes=tuple(found), size=size, on_stored=not shown)
