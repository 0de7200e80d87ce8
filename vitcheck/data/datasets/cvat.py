"""CVAT's XML for images: one file for a task or a project."""

from __future__ import annotations

import math
import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from vitcheck.data.datasets import boxes, files
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import Box, DataSet, LeftOut, Sample, Target
from vitcheck.errors import ImageError

_NO_OBJECTS = ("tag", "points", "polyline", "skeleton")


def is_one(content: bytes) -> bool:
    return b"<annotations" in content and bool(re.search(rb"<(box|polygon|ellipse)\s", content))


def read(file: Path) -> DataSet:
    root, finder = files.xml_of(file), ImageFinder.around(file)
    if root.find("track") is not None or root.find("image") is None:
        raise ImageError(
            f"{file} is not in the format CVAT for images; export it so, or for Pascal VOC name "
            "the data set's folder"
        )
    found = boxes.Collector("CVAT", file)
    has_splits = any(files.split_in(each.get("subset", "")) for each in root.findall("image"))
    for image in root.findall("image"):
        name, subset = image.get("name", ""), image.get("subset", "")
        split = files.split_in(subset if has_splits else file.stem)
        path = finder.one(f"{subset}/{name}", split, file) or finder.one(name, split, file)
        if path and (split or not has_splits):
            sample = Sample(finder.name_of(path), path, split=split or "val")
            found.add(sample, partial(_target, image, f"{file}: {name}"))
        else:
            found.left_out.append(LeftOut(name, "in no split" if path else "listed, but not found"))
    return found.data_set()


def _target(image: Element, where: str) -> Target:
    with files.expecting(where, "a size, and boxes, polygons or ellipses with labels"):
        size = int(image.attrib["width"]), int(image.attrib["height"])
        found = tuple(_box(shape, size) for shape in image if shape.tag not in _NO_OBJECTS)
    return Target(boxes=found, size=size)


def _box(shape: Element, size: tuple[int, int]) -> Box:
    given, degrees = shape.attrib, float(shape.get("rotation") or 0)
    if shape.tag == "polygon":
        return boxes.around(
            given["label"], (p.split(",") for p in given["points"].split(";")), size
        )
    if shape.tag == "ellipse":
        x, y, across, down = (float(given[key]) for key in ("cx", "cy", "rx", "ry"))
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        wide, high = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        return boxes.between(given["label"], (x - wide, y - high, x + wide, y + high), size)
    left, top, right, bottom = corners = [float(given[key]) for key in ("xtl", "ytl", "xbr", "ybr")]
    centre = (left + right) / 2, (top + bottom) / 2
    return boxes.around(given["label"], boxes.turned(corners, degrees, centre), size)
