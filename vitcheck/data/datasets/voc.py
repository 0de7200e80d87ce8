"""Pascal VOC: boxes in one XML file for each image, and splits in `ImageSets/`."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from vitcheck.data import images
from vitcheck.data.datasets import boxes, files, splits
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Target
from vitcheck.errors import ImageError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(folder: Path) -> DataSet | None:
    """The XML files lie in `Annotations/`, or beside their images, as Roboflow's do."""
    apart = files.subfolder(folder, "Annotations", "annotation", "xmls", "xml", "labels")
    annotations = files.files_in(apart, ".xml", deep=True) if apart else []
    annotations = annotations or files.files_in(folder, ".xml")
    named = bool(annotations) and annotations[0].parent.name.casefold() == "annotations"
    if not (named or any(re.search(rb"<annotation\b", files.content(p)) for p in annotations[:10])):
        return None
    finder = ImageFinder(files.subfolder(folder, "JPEGImages", "images") or folder)
    found, described = boxes.Collector("Pascal VOC", folder), {}
    for path in annotations:
        name = files.stem(path.relative_to(apart if apart and apart in path.parents else folder))
        if image := finder.one(name, None, path):
            described[image] = path
        else:
            found.left_out.append(LeftOut(path.name, "annotated, but not found"))
    if not described:
        raise ImageError(f"no image in {finder.root} is named as an XML file, such as {path.name}")
    for image, place in finder.images.items():
        if image in described:
            found.add(Sample(place.as_posix(), image), partial(_target, described[image], image))
        else:
            found.add_background(Sample(place.as_posix(), image))
    return splits.in_image_sets(found.data_set(), folder, "Main")


def _target(path: Path, image: Path) -> Target:
    root = files.xml_of(path, 16 * files.MAX_CONFIG_BYTES)
    width, height = (_number(root.findtext(f"size/{side}")) for side in ("width", "height"))
    if not (width > 0 and height > 0):  # LabelImg writes 0 for some files
        width, height = images.header(image).upright
    found = []
    for place, element in enumerate(root.findall("object"), 1):
        left, top, right, bottom = (_number(element.findtext(f"bndbox/{c}")) for c in _CORNERS)
        with files.expecting(
            f"{path}: object {place}", f"a name, and a bndbox of {', '.join(_CORNERS)}"
        ):
            # VOC counts pixels from 1, and a box includes both its ends.
            box = boxes.between(
                element.findtext("name"), (left - 1, top - 1, right, bottom), (width, height)
            )
        difficult = (element.findtext("difficult") or "").strip().casefold() in ("1", "true")
        found.append(replace(box, ignored="difficult") if difficult else box)
    return Target(boxes=tuple(found), size=(round(width), round(height)))


def _number(text: str | None) -> float:
    """NaN, which fails every comparison, for anything but a finite number."""
    try:
        number = float(text or "")
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
