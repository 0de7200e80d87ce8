"""Thumbnails of labelled images, of masks, and of predicted masks."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageOps

from vitcheck.data import images
from vitcheck.data.masks import UNLABELLED, Labels, Region
from vitcheck.results import Thumbnail
from vitcheck.spec import Recipe

MASK_SIDE = 256
_PHOTO_SIDE = 112
_MOST_IN_LEGEND = 16


def photo(path: Path, recipe: Recipe, caption: str) -> Thumbnail:
    small = ImageOps.contain(images.read(path, recipe).layers[0], (_PHOTO_SIDE, _PHOTO_SIDE))
    return Thumbnail(caption=caption, content=images.encode(np.asarray(small), "JPEG"))


def segmented(
    path: Path, recipe: Recipe, region: Region, maps: Mapping[str, Labels], names: Sequence[str]
) -> dict[str, tuple[Thumbnail, ...]]:
    """A row with a region of a photo and its class maps by caption, and a row with their legend."""
    whole = images.read(path, recipe).layers[0]
    left, top, right, bottom = np.multiply(region, whole.size * 2).tolist()
    scale = MASK_SIDE / max(right - left, bottom - top)
    size = max(1, round((right - left) * scale)), max(1, round((bottom - top) * scale))
    small = np.asarray(whole.resize(size, box=(left, top, right, bottom)))
    colours = np.array([*map(colour, range(len(names)), names), (0, 0, 0)], np.uint8)
    row = [Thumbnail(caption="image", content=images.encode(small, "JPEG"))]
    for caption, labels in maps.items():
        drawn = Image.fromarray(colours[labels]).resize(size, Image.Resampling.NEAREST)
        row.append(Thumbnail(caption=caption, content=images.encode(np.asarray(drawn), "PNG")))
    shown, areas = np.unique(np.concatenate([m.ravel() for m in maps.values()]), return_counts=True)
    legend = (
        swatch("none" if number == UNLABELLED else names[number], colours[number])
        for number in sorted(shown[np.argsort(-areas)[:_MOST_IN_LEGEND]])
    )
    return {"": tuple(row), "classes": tuple(legend)}


def swatch(caption: str, shade: Sequence[int]) -> Thumbnail:
    patch = np.full((12, 56, 3), shade, np.uint8)
    return Thumbnail(caption=caption, content=images.encode(patch, "PNG"))


def colour(number: int, name: str = "") -> tuple[int, ...]:
    """A colour-coded class keeps its colour. The others' hues lie a golden angle apart."""
    if name.startswith("#"):
        return ImageColor.getrgb(name)
    shade = colorsys.hls_to_rgb((0.58 + number * 0.382) % 1, (0.72, 0.5, 0.33)[number % 3], 0.7)
    return tuple(round(255 * level) for level in shade)
