"""Class masks: grey, palette or colour-coded files as maps of class numbers."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from vitcheck.core.spec import Recipe
from vitcheck.core.storage import LFS_POINTER
from vitcheck.data import images
from vitcheck.errors import ImageError, describe

Labels: TypeAlias = NDArray[np.int32]
"""`(H, W)`: each pixel's class number, or `UNLABELLED`."""
Colour: TypeAlias = tuple[int, int, int]
Region: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of an image's width and height."""
T = TypeVar("T", bound=np.generic)

UNLABELLED = -1
MAX_CLASSES = 1000
MAX_CLASSES_IN_ONE = 256
_COLOURED = 1 << 24
"""Added to a packed colour. A grey keeps its level, so it is one class in any kind of file."""
_LOSSLESS = "save masks as PNG, and resize them only by nearest neighbour"


@dataclass(frozen=True)
class MaskSummary:
    size: tuple[int, int]
    values: frozenset[int]
    """The values of its labelled pixels."""
    digest: str
    """Of the labels, whatever the file's format and the unlabelled value."""
    has_unlabelled: bool
    palette: dict[int, int]
    """The colour of each index that it uses."""


class MaskSet:
    """The masks of one data set, with their classes numbered from 0.

    A palette's indices are the classes. Its colours are instead, if the files' palettes disagree,
    if other masks hold colours or its greys, or if `ignore` is a colour.
    """

    def __init__(self, paths: Iterable[Path], ignore: int | Colour | None) -> None:
        self.ignore = int(_packed(np.array(ignore))) if isinstance(ignore, tuple) else ignore
        self.by_colour = isinstance(ignore, tuple)
        self.masks = {path: self._summary(path) for path in paths}
        if self._indices_mislead():
            self.by_colour = True
            self.masks = {path: self._summary(path) for path in self.masks}
        self.values = sorted({value for mask in self.masks.values() for value in mask.values})
        if len(self.values) > MAX_CLASSES:
            raise ImageError(
                f"the masks hold {len(self.values):,} different values, and the limit is "
                f"{MAX_CLASSES:,} classes; {_LOSSLESS}"
            )

    def _indices_mislead(self) -> bool:
        pairs = {pair for mask in self.masks.values() for pair in mask.palette.items()}
        others = {
            value for mask in self.masks.values() if not mask.palette for value in mask.values
        }
        return bool(pairs) and (
            len(pairs) > len(dict(pairs))
            or max(others, default=0) >= _COLOURED
            or (bool(others) and {colour for _, colour in pairs} <= {*others, self.ignore})
        )

    def labels(self, path: Path) -> Labels:
        values = self._read(path)[0]
        numbers = np.searchsorted(self.values, values).astype(np.int32)
        return np.where(values == UNLABELLED, values, numbers)

    def _summary(self, path: Path) -> MaskSummary:
        values, palette = self._read(path)
        found = _distinct(values)
        if len(found) > MAX_CLASSES_IN_ONE:
            raise ImageError(
                f"the mask {path} holds {len(found):,} different values, too many to be classes; "
                f"{_LOSSLESS}"
            )
        digest, size = hashlib.sha256(values.tobytes()).hexdigest(), values.shape[::-1]
        return MaskSummary(size, found - {UNLABELLED}, digest, UNLABELLED in found, palette)

    def _read(self, path: Path) -> tuple[Labels, dict[int, int]]:
        image, palette = _open(path), {}
        if image.mode == "P" and not self.by_colour:
            values = np.array(image, np.int32)
            colours = _packed(np.resize(image.getpalette() or 0, (256, 3)))
            palette = {index: int(colours[index]) for index in _distinct(values)}
        elif image.mode.startswith(("I", "F")) or image.mode == "L":
            stored = np.asarray(image)
            if image.mode == "F" and not np.array_equal(stored, stored.round()):
                raise ImageError(f"the mask {path} holds fractions, not class numbers")
            values = stored.astype(np.int32)
        else:
            pixels = np.asarray(image.convert("RGBA"))
            values = _packed(pixels[..., :3] * (pixels[..., 3:] > 0))
        if self.ignore is not None:
            values[values == self.ignore] = UNLABELLED
        return values, palette


def _open(path: Path) -> Image.Image:
    try:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ImageError("it is a Git LFS pointer; run `git lfs pull`")
            image = Image.open(file)
            if image.format in ("JPEG", "MPO"):
                raise ImageError(f"JPEG blurs the classes' values; {_LOSSLESS}")
            if image.width * image.height > images.MAX_PIXELS:
                raise ImageError(f"it has more than the limit of {images.MAX_PIXELS:,} pixels")
            return ImageOps.exif_transpose(image)
    except UnidentifiedImageError:
        why = "it is not an image in a format that Pillow reads"
    except Exception as error:  # the decoders raise many kinds on damaged files
        why = getattr(error, "strerror", None) or describe(error)
    raise ImageError(f"cannot read the mask {path}: {why}")


def _packed(colours: NDArray[np.integer]) -> Labels:
    """`(..., 3) -> (...)`: one value for each colour."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    grey = (red == green) & (red == blue)
    values: Labels = np.where(grey, red, _COLOURED | red << 16 | green << 8 | blue)
    return values


def _distinct(values: Labels) -> frozenset[int]:
    flat = values.ravel()  # the ends of its runs are far fewer to sort
    return frozenset([int(flat[-1]), *np.unique(flat[:-1][flat[:-1] != flat[1:]]).tolist()])


def name_of(value: int) -> str:
    """A class as its masks spell it: `3`, or `#804080`."""
    return f"#{value - _COLOURED:06x}" if value >= _COLOURED else str(value)


@functools.lru_cache(maxsize=256)
def seen_region(size: tuple[int, int], recipe: Recipe) -> Region:
    """The part of an image of this width and height that a recipe keeps.

    It is read from rendered coordinates, so that no rounding can differ from the image's own.
    """
    if recipe.fit == "squash" and recipe.crop_fraction == 1:
        return 0, 0, 1, 1
    view, edges = images.View(replace(recipe, interpolation="bilinear")), []
    for axis, length in enumerate(size):
        ramp = (np.arange(length, dtype=np.float32) + 0.5) / length
        plane = np.broadcast_to(ramp[:, None] if axis else ramp, size[::-1])
        rendered = images.render(Image.fromarray(np.ascontiguousarray(plane)), view)
        line = rendered[:, 0] if axis else rendered[0]
        inner = np.arange(len(line) // 4, len(line) - len(line) // 4)  # the filter bends the ends
        step, start = np.polyfit(inner + 0.5, line[inner], 1)
        edges.append(np.clip([start, start + step * len(line)], 0, 1).tolist())
    (left, right), (top, bottom) = edges
    return left, top, right, bottom


def cut(array: NDArray[T], region: Region, most: int) -> NDArray[T]:
    """A region of `(H, W, ...)`, thinned by nearest neighbour to at most `most` pixels."""
    spans = []
    for length, (start, stop) in zip(array.shape, (region[1::2], region[::2]), strict=False):
        first = min(round(start * length), length - 1)
        spans.append((first, max(round(stop * length) - first, 1)))
    scale = min(1, (most / (spans[0][1] * spans[1][1])) ** 0.5)
    for axis, (first, length) in enumerate(spans):
        count = max(1, int(length * scale))
        array = array.take(first + (2 * np.arange(count) + 1) * length // (2 * count), axis)
    return array
