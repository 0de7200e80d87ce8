"""Pascal VOC: boxes in one XML file for each image, and splits in `ImageSets/`."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from vitcheck.data import images
from vitcheck.data.datasets import files
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Split, Target
from vitcheck.errors import ImageError
from vitcheck.text import counted, listed

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(folder: Path) -> DataSet | None:
    """The XML files lie in `Annotations/`, or beside their images, as Roboflow's do."""
    apart = files.subfolder(folder, "Annotations", "annotation", "xmls", "xml", "labels")
    annotations = files.files_in(apart, ".xml", deep=True) if apart else []
    annotations = annotations or files.files_in(folder, ".xml")
    named = bool(annotations) and annotations[0].parent.name.casefold() == "annotations"
    if not (named or any(b"<annotation" in files.content(path) for path in annotations[:10])):
        return None
    photos = files.subfolder(folder, "JPEGImages", "images")
    finder = files.ImageFinder(photos or folder)
    targets, left_out = {}, []
    for path in annotations:
        name = files.stem(path.relative_to(apart if apart and apart in path.parents else folder))
        matches = finder.matches(name)
        if len(matches) > 1:
            raise ImageError(f"{path} fits two images, {matches[0]} and {matches[1]}")
        if matches:
            targets[matches[0]] = _target(path, matches[0])
        else:
            left_out.append(LeftOut(path.name, "annotated, but not found"))
    if not targets:
        raise ImageError(f"no image in {finder.root} is named as an XML file, such as {path.name}")
    samples = tuple(
        Sample(name.as_posix(), path, target=targets.get(path, Target(boxes=())))
        for path, name in finder.images.items()
    )
    data = in_image_sets(DataSet("Pascal VOC", "boxes", samples, tuple(left_out)), folder, "Main")
    if bare := [sample.id for sample in data.samples if sample.path not in targets]:
        count = counted(len(bare), "image")
        remark = f"With no XML file, and so background: {count} ({listed(bare, 3)})."
        return replace(data, remarks=(remark,))
    return data


def in_image_sets(data: DataSet, folder: Path, task: str) -> DataSet:
    """The samples that `ImageSets/<task>/` lists, in their splits; all, if it lists none."""
    sets = files.subfolder(folder, "ImageSets")
    lists = files.files_in(files.subfolder(sets, task) or sets, ".txt") if sets else []
    splits: dict[Split, set[str]] = {
        split: {files.stem(Path(f"{line}.x")) for line in files.lines(path)}
        for path in lists
        if (split := files.split_of(path.stem))
    }
    samples = tuple(
        replace(sample, split=split)
        for split, names in splits.items()
        for sample in data.samples
        if files.stem(Path(sample.id)) in names or sample.id in names
    )
    return replace(data, samples=samples) if samples else data


def _target(path: Path, image: Path) -> Target:
    try:
        root = ElementTree.fromstring(files.content(path, 16 * files.MAX_CONFIG_BYTES))
    except (ElementTree.ParseError, ValueError) as error:
        raise ImageError(f"{path}: not valid XML: {error}") from error
    width, height = (_number(root.findtext(f"size/{side}")) for side in ("width", "height"))
    if not (width > 0 and height > 0):  # LabelImg writes 0 for some files
        width, height = images.header(image).upright
    boxes = []
    for place, element in enumerate(root.findall("object"), 1):
        label = files.class_name(element.findtext("name") or "")
        left, top, right, bottom = (_number(element.findtext(f"bndbox/{c}")) for c in _CORNERS)
        if not (label and left <= right and top <= bottom):
            raise ImageError(
                f"{path}: object {place} needs a name, and a bndbox of {', '.join(_CORNERS)}"
            )
        if left > width or top > height:
            raise ImageError(
                f"{path}: object {place} lies outside its {width:g} x {height:g} image"
            )
        difficult = (element.findtext("difficult") or "").strip().casefold() in ("1", "true")
        # VOC counts pixels from 1, and a box includes both its ends.
        corners = (left - 1) / width, (top - 1) / height, right / width, bottom / height
        boxes.append(files.box(label, corners, "difficult" if difficult else None))
    return Target(boxes=tuple(filter(None, boxes)), size=(round(width), round(height)))


def _number(text: str | None) -> float:
    """NaN, which fails every comparison, for anything but a finite number."""
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
