"""Thumbnails of an image with true or predicted boxes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import ImageDraw, ImageOps

from vitcheck.data import images
from vitcheck.metrics.average_precision import Corners
from vitcheck.metrics.task_scores import Classes
from vitcheck.pictures import thumbnails
from vitcheck.results import Thumbnail
from vitcheck.spec import Recipe

_SIDE = 256


def boxed(
    path: Path, recipe: Recipe, boxes: Mapping[str, tuple[Corners, Classes]], names: Sequence[str]
) -> dict[str, tuple[Thumbnail, ...]]:
    """A row with the photo under each caption's boxes, and a row with their classes' colours."""
    photo = ImageOps.contain(images.read(path, recipe).layers[0], (_SIDE, _SIDE)).convert("RGB")
    last_pixel = np.tile(np.subtract(photo.size, 1), 2)
    row = []
    for caption, (corners, classes) in boxes.items():
        pen = ImageDraw.Draw(drawn := photo.copy())
        for box, number in zip((corners * last_pixel).round().tolist(), classes, strict=True):
            pen.rectangle(box, outline=(0, 0, 0), width=3)
            pen.rectangle(box, outline=thumbnails.colour(number), width=2)
        row.append(Thumbnail(caption=caption, content=images.encode(np.asarray(drawn), "JPEG")))
    shown = np.unique(np.concatenate([classes for _, classes in boxes.values()]))
    legend = (thumbnails.swatch(names[number], thumbnails.colour(number)) for number in shown)
    return {"": tuple(row), "classes": tuple(legend)}
