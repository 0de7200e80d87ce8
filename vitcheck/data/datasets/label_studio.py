"""Label Studio's regions, as its exports JSON, JSON-MIN and CSV give them."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vitcheck.data.datasets import boxes, files
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import Box, DataSet, LeftOut, Sample, Target
from vitcheck.data.datasets.tables import Table
from vitcheck.data.labels import fold
from vitcheck.errors import ImageError

Record = Mapping[str, Any]
_LABELS = ("rectanglelabels", "polygonlabels", "labels")
_OTHER_OBJECTS = ("brushlabels", "ellipselabels", "bitmasklabels")
_PLACE = ("x", "y", "width", "height", "rotation", "points")


def is_one(content: bytes) -> bool:
    return b'"original_width"' in content and bool(
        re.search(rb'"(rectangle|polygon)?labels"', content)
    )


def columns_of(table: Table) -> list[str]:
    """Those that hold regions."""
    return [
        name
        for name, cells in table.columns.items()
        if any(cell.startswith("[") and is_one(cell.encode()) for cell in cells)
    ]


def from_table(table: Table) -> DataSet:
    found, columns = boxes.Collector("Label Studio", table.file), columns_of(table)

    def target(row: int, cells: Sequence[str]) -> Target:
        where = f"{table.file}:{table.lines[row]}"
        with files.expecting(where, "a list of regions, as JSON"):
            return _target([each for cell in cells for each in json.loads(cell)], where)

    annotations = {fold(name): cells for name, cells in table.columns.items()}.get("annotation id")
    for row, sample in table.samples(found.left_out):
        cells = [cell for name in columns if (cell := table.columns[name][row])]
        if cells or (annotations and annotations[row]):
            found.add(sample, partial(target, row, cells))
        else:
            found.left_out.append(LeftOut(sample.id, "no label"))
    return found.data_set()


def from_tasks(file: Path, tasks: Sequence[Any]) -> DataSet:
    found, finder = boxes.Collector("Label Studio", file), ImageFinder.around(file)
    split, drawn = files.split_in(file.stem), False
    for place, task in enumerate(tasks, 1):
        where = f"{file}: task {place}"
        with files.expecting(where, "a task of Label Studio's, which names an image"):
            texts = [each for each in task.get("data", task).values() if isinstance(each, str)]
            name, *_ = (
                t
                for t in texts
                if files.is_image_name(t) or files.is_image_name(t.partition("?")[0])
            )
            annotations = _annotations(task)
        drawn = drawn or any(
            key in region for each in annotations for region in each for key in _LABELS
        )
        if (path := finder.one(name, split, file)) and annotations:
            for regions in annotations:
                found.add(Sample(finder.name_of(path), path), partial(_target, regions, where))
        else:
            found.left_out.append(LeftOut(name, "no label" if path else "listed, but not found"))
    if not drawn:
        raise ImageError(f"{file} holds no rectangle or polygon; for classes, export it as CSV")
    return found.data_set()


def _annotations(task: Record) -> list[list[Record]]:
    """The regions of each. A task's `predictions` are a model's, and no labels."""
    if "annotations" not in task:  # JSON-MIN
        lists = [each for each in task.values() if isinstance(each, list)]
        regions: list[Record] = [
            region for each in lists for region in each if isinstance(region, dict)
        ]
        return [regions] if regions or task.get("annotation_id") else []
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    done = [each for each in done if each.get("ground_truth")] or done
    return [[result | result.get("value", {}) for result in each["result"]] for each in done]


def _target(regions: Iterable[Record], where: str) -> Target:
    with files.expecting(where, "rectangles or polygons, each with a label"):
        labels: dict[str, list[str]] = defaultdict(list)
        shapes = {}
        for region in regions:
            if any(key in region for key in _OTHER_OBJECTS):
                raise ValueError
            if "height" in region or "points" in region:
                # With a tag of its own for labels, or for choices, a shape comes several times.
                shapes[place := repr([region.get(key) for key in _PLACE])] = region
                labels[place] += [label for key in _LABELS for label in region.get(key, ())]
        if not all(labels.values()):
            raise ValueError
        found = tuple(_box(label, shapes[place]) for place in shapes for label in labels[place])
        return Target(boxes=found, size=next(map(_size, shapes.values()), None))


def _size(shape: Record) -> tuple[int, int]:
    return int(shape["original_width"]), int(shape["original_height"])


def _box(label: str, shape: Record) -> Box:
    """Places are percentages, and a rectangle turns about its top left corner."""
    if "points" in shape:
        return boxes.around(label, shape["points"], (100, 100))
    size = _size(shape)
    x, width = (float(shape[key]) * size[0] / 100 for key in ("x", "width"))
    y, height = (float(shape[key]) * size[1] / 100 for key in ("y", "height"))
    corners = boxes.turned((x, y, x + width, y + height), float(shape.get("rotation") or 0), (x, y))
    return boxes.around(label, corners, size)
