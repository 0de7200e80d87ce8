"""COCO boxes: one JSON file for each split."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vitcheck.data import probes
from vitcheck.data.datasets import files
from vitcheck.data.datasets.sample import Box, DataSet, LeftOut, Sample, Split, Target
from vitcheck.errors import ImageError
from vitcheck.text import listed

_SPLITS: tuple[Split, ...] = ("train", "val")


def recognises(config: Mapping[str, Any]) -> bool:
    """lightly-train's `data=` for COCO files."""
    return any(isinstance(config.get(s), dict) and "annotations" in config[s] for s in _SPLITS)


def from_config(file: Path, config: Mapping[str, Any]) -> DataSet:
    parts = {}
    for split in filter(config.get, _SPLITS):
        with _expecting(f"{file}: {split}", "`annotations`, and perhaps `images`"):
            path = probes.resolve(config[split]["annotations"], file.parent)
            root = probes.resolve(config[split].get("images") or ".", path.parent)
        parts[split] = read(path, root, config.get("ignore_classes") or ())
    data = _joined(parts)
    if config.get("skip_if_annotations_missing"):
        return replace(data, samples=tuple(each for each in data.samples if each.target.boxes))
    return data


def from_folder(folder: Path, images: Mapping[Path, Path]) -> DataSet | None:
    sidecars = {path.with_suffix("") for path in images}
    found = [
        path
        for place in filter(None, (folder, files.subfolder(folder, "annotations")))
        for path in files.files_in(place, ".json")
        if path.with_suffix("") not in sidecars
    ]
    # COCO's own download has captions and keypoints for the same images.
    found = [path for path in found if path.name.startswith("instances")] or found
    found = [path for path in found if _has_boxes(files.content(path))]
    if len(found) < 2:
        return read(found[0]) if found else None
    parts = {split: path for path in found if (split := files.split_in(path.stem))}
    if len(parts) < len(found):
        names = listed(path.name for path in found)
        raise ImageError(f"{folder} holds several COCO files ({names}); name the one to score")
    if "val" in parts:
        parts.pop("test", None)
    return _joined({split: read(path) for split, path in parts.items()})


def _has_boxes(content: bytes) -> bool:
    return b'"file_name"' in content and b'"bbox"' in content


def _joined(parts: Mapping[Split, DataSet]) -> DataSet:
    samples = [replace(each, split=split) for split in parts for each in parts[split].samples]
    left_out = [each for part in parts.values() for each in part.left_out]
    scored = parts.get("val") or parts.get("test") or parts["train"]
    return replace(scored, samples=tuple(samples), left_out=tuple(left_out))


def read(file: Path, root: Path | None = None, ignored: Sequence[int] = ()) -> DataSet:
    """The images lie in `root`; by default below the file, or beside its `annotations/`."""
    content = files.json_of(file, _without_outlines)
    with _expecting(f"{file}", "a COCO file, with `images`, `annotations` and `categories`"):
        names = {
            each["id"]: files.class_name(each["name"] or each["id"])
            for each in content["categories"]
        }
        entries = {each["id"]: each for each in content["images"]}
        annotations = [(each.get("id", n), each) for n, each in enumerate(content["annotations"])]
    if len(entries) < len(content["images"]):
        twice = next(each["id"] for each in content["images"] if entries[each["id"]] is not each)
        raise ImageError(f"{file}: two images have the id {twice}")
    sizes = {}
    for number, entry in entries.items():
        with _expecting(f"{file}: image {number}", "`file_name`, `width` and `height`"):
            sizes[number] = int(entry["width"]), int(entry["height"])
            if min(sizes[number]) <= 0 or not entry["file_name"].strip():
                raise ValueError
    boxes: dict[Any, list[Box | None]] = defaultdict(list)
    for number, each in annotations:
        where = f"{file}: annotation {number}"
        with _expecting(where, "`image_id`, `category_id`, and a `bbox` of x, y, width and height"):
            for key, known in (("image_id", entries), ("category_id", names)):
                if each[key] not in known:
                    raise ImageError(f"{where}: the file lists no {key} {each[key]!r}")
            if each["category_id"] not in ignored:
                corners = _corners(each["bbox"], *sizes[each["image_id"]])
                crowd = "crowd" if int(each.get("iscrowd") or 0) else None
                area = None if each.get("area") is None else float(each["area"])
                boxes[each["image_id"]].append(
                    files.box(names[each["category_id"]], corners, crowd, area)
                )
    apart = file.parent.name.casefold() == "annotations"
    finder = files.ImageFinder(root or (file.parent.parent if apart else file.parent))
    samples, left_out = [], []
    for number, entry in entries.items():
        name = entry["file_name"].replace("\\", "/")
        if path := _image(finder, name, file):
            target = Target(boxes=tuple(filter(None, boxes[number])), size=sizes[number])
            samples.append(Sample(name, path, target=target, file_id=number))
        else:
            left_out.append(LeftOut(name, "listed, but not found"))
    if not samples:
        raise ImageError(f"none of the images of {file} is in {finder.root}")
    numbered = {int(number): name for number, name in names.items() if str(number).isdecimal()}
    return DataSet("COCO", "boxes", tuple(samples), tuple(left_out), class_names=numbered)


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """They are most of a file, and would take gigabytes."""
    entry.pop("segmentation", None)
    return entry


def _corners(bbox: Sequence[float], width: int, height: int) -> tuple[float, ...]:
    x, y, wide, high = map(float, bbox)
    if not (math.isfinite(x + y + wide + high) and wide >= 0 and high >= 0):
        raise ValueError
    return x / width, y / height, (x + wide) / width, (y + high) / height


def _image(finder: files.ImageFinder, name: str, file: Path) -> Path | None:
    found = finder.matches(name)
    if len(found) > 1:
        split = files.split_in(file.stem)
        own = [p for p in found if split in map(files.split_of, finder.images[p].parent.parts)]
        if len(own) != 1:
            raise ImageError(f"{file}: {name} could be {found[0]} or {found[1]}")
        return own[0]
    return found[0] if found else None


@contextmanager
def _expecting(where: str, what: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ImageError(f"{where}: expected {what}") from error
