"""labelme: one JSON file for each image."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from vitcheck.data import images
from vitcheck.data.datasets import boxes, files
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Target

_NO_OBJECTS = ("point", "points", "line", "linestrip")


def read(folder: Path, photos: Mapping[Path, Path]) -> DataSet | None:
    """Each file has its image's name, and lies beside it or in a folder of its own."""
    stems = {path.stem for path in photos}
    paths = files.files_in(folder, ".json", deep=True)
    contents = (files.content(path) for path in paths if path.stem in stems)
    first = next((each for each in contents if b'"points"' in each or b'"shapes"' not in each), b"")
    if b'"shapes"' not in first or b'"imagePath"' not in first:
        return None
    finder, found = ImageFinder(folder, photos), boxes.Collector("labelme", folder)
    labelled = set()
    for path in paths:
        name = files.stem(path.relative_to(folder))
        image = finder.one(name, None, path) or finder.one(path.stem, files.split_in(name), path)
        if image:
            labelled.add(image)
            found.add(Sample(finder.name_of(image), image), partial(_target, path, image))
        elif b'"shapes"' in files.content(path):
            found.left_out.append(LeftOut(path.name, "annotated, but not found"))
    for image in photos:
        if image not in labelled:
            found.add_background(Sample(finder.name_of(image), image))
    return found.data_set()


def _target(path: Path, image: Path) -> Target:
    content = files.json_of(path)
    with files.expecting(path, "`shapes`, each with a `label` and `points`"):
        size = int(content.get("imageWidth") or 0), int(content.get("imageHeight") or 0)
        size = size if min(size) > 0 else images.header(image).upright
        objects: dict[tuple[str, Any], list[Any]] = defaultdict(list)
        for place, shape in enumerate(content["shapes"]):
            if shape.get("shape_type") not in _NO_OBJECTS:
                # Shapes with one label and one group are the parts of one object.
                group = ("alone", place) if shape.get("group_id") is None else shape["group_id"]
                objects[shape["label"], group] += _points(shape)
        found = tuple(boxes.around(label, points, size) for (label, _), points in objects.items())
    return Target(boxes=found, size=size)


def _points(shape: Mapping[str, Any]) -> list[Any]:
    if shape.get("shape_type") != "circle":
        return list(shape["points"])
    (x, y), radius = shape["points"][0], math.dist(*shape["points"])
    return [(x - radius, y - radius), (x + radius, y + radius)]
