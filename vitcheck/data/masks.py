"""Class masks: grey, palette or colour-coded files as maps of class numbers."""

from __future__ import annotations

import functools
import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from vitcheck.data import bands, images
from vitcheck.errors import ImageError, describe
from vitcheck.files.storage import LFS_POINTER
from vitcheck.spec import Recipe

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
class Legend:
    """What a data set says of its masks' values."""

    names: Mapping[int, str] = field(default_factory=dict)
    """Several values may share a class."""
    complete: bool = False
    """A value without a name is unlabelled."""
    colours: bool = False
    """The values are colours, also in a file with a palette."""
    void: int = 255
    """The value for unlabelled pixels, unless the user names another."""


@dataclass(frozen=True)
class MaskSummary:
    size: tuple[int, int]
    areas: dict[int, int]
    """The pixels of each of its labelled values."""
    filled: dict[int, int]
    """Of those, the corners of 2 x 2 blocks of one value."""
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

    def __init__(
        self, photos: Mapping[Path, Path], ignore: int | Colour | None, legend: Legend
    ) -> None:
        """`photos` has each mask's image."""
        self.photos, self.legend, self.stated = photos, legend, ignore
        self.ignore = value_of(ignore) if isinstance(ignore, tuple) else ignore
        self.by_colour = isinstance(ignore, tuple) or legend.colours
        self._summarise()
        if not legend.names and self._indices_mislead():
            self.by_colour = True
            self._summarise()
        if ignore is None and self._is_void(legend.void):
            self.ignore = legend.void
            self._summarise()
        self._verify()
        named = [legend.names.get(value) or _name_of(value) for value in self.values]
        self.names = list(dict.fromkeys(named))
        numbers = {name: number for number, name in enumerate(self.names)}
        self._numbers = dict(zip(self.values, map(numbers.__getitem__, named), strict=True))

    def _summarise(self) -> None:
        with images.whole_files_only(), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            found = dict(zip(self.photos, pool.map(self._summary, self.photos), strict=True))
        self.masks = {path: each for path, each in found.items() if not isinstance(each, str)}
        self.faults = {path: each for path, each in found.items() if isinstance(each, str)}
        """Why, for each mask that cannot be used."""
        self.values = sorted({value for mask in self.masks.values() for value in mask.areas})

    def _is_void(self, value: int) -> bool:
        """In black-and-white or colour-coded masks, 255 is white: a class like any other."""
        is_class = value in self.legend.names or len(self.values) < 3
        return value in self.values and not is_class and self.values[-1] < _COLOURED

    def _verify(self) -> None:
        if len(self.values) > MAX_CLASSES:
            raise ImageError(
                f"the masks hold {len(self.values):,} different values, and the limit is "
                f"{MAX_CLASSES:,} classes; {_LOSSLESS}"
            )
        areas, filled = Counter[int](), Counter[int]()
        for mask in self.masks.values():
            areas.update(mask.areas)
            filled.update(mask.filled)
        # A class fills regions. The values that smoothing makes up lie in lines between those.
        thin = {value for value in areas if filled[value] < areas[value] / 5}
        if (
            len(thin) > max(3, len(areas) / 2)
            and 2 * sum(map(areas.__getitem__, thin)) < areas.total()
        ):
            worst = max(self.masks, key=lambda path: len(thin & self.masks[path].areas.keys()))
            raise ImageError(
                f"the mask {worst} has blurred edges: {len(thin)} of the masks' {len(areas)} "
                f"values lie only in thin lines; {_LOSSLESS}"
            )

    def remarks(self) -> Iterator[str]:
        if self.stated is None and self.ignore is not None:
            yield (
                f"In the masks, {self.ignore} is taken for unlabelled; --ignore-index names "
                "another value."
            )
        if self.stated is not None and not any(m.has_unlabelled for m in self.masks.values()):
            yield f"No mask holds the value {self.stated} that `ignore_index` names."
        if self.stated is not None and self._is_void(255):
            yield "255 is scored as a class, since `ignore_index` names another value."

    def _indices_mislead(self) -> bool:
        pairs = {pair for mask in self.masks.values() for pair in mask.palette.items()}
        others = {value for mask in self.masks.values() if not mask.palette for value in mask.areas}
        return bool(pairs) and (
            len(pairs) > len(dict(pairs))
            or max(others, default=0) >= _COLOURED
            or (bool(others) and {colour for _, colour in pairs} <= {*others, self.ignore})
        )

    def classes_in(self, path: Path) -> set[str]:
        return {self.names[self._numbers[value]] for value in self.masks[path].areas}

    def labels(self, path: Path) -> Labels:
        values = self._read(path)[0]
        numbers = np.array([*self._numbers.values()], np.int32)
        found = numbers.take(np.searchsorted(self.values, values), mode="clip")
        return np.where(values == UNLABELLED, values, found)

    def _summary(self, path: Path) -> MaskSummary | str:
        try:
            values, palette = self._read(path)
        except ImageError as error:
            return str(error)
        areas = _areas(values)
        if len(areas) > MAX_CLASSES_IN_ONE:
            return (
                f"the mask {path} holds {len(areas):,} different values, too many to be classes; "
                f"{_LOSSLESS}"
            )
        digest, size = hashlib.sha256(values.tobytes()).hexdigest(), values.shape[::-1]
        has_unlabelled = areas.pop(UNLABELLED, 0) > 0
        return MaskSummary(size, areas, _areas(_in_blocks(values)), digest, has_unlabelled, palette)

    def _read(self, path: Path) -> tuple[Labels, dict[int, int]]:
        image, palette = self._upright(_open(path), path), {}
        if image.mode == "P" and not self.by_colour:
            values = np.array(image, np.int32)
            colours = _packed(np.resize(image.getpalette() or 0, (256, 3)))
            palette = {index: int(colours[index]) for index in _areas(values)}
        else:
            values = _values(image, path)
        if self.ignore is not None:
            values[values == self.ignore] = UNLABELLED
        if self.legend.complete:
            values[~np.isin(values, [*self.legend.names])] = UNLABELLED
        return values, palette

    def _upright(self, mask: Image.Image, path: Path) -> Image.Image:
        """A mask matches its photo's stored pixels, as training libraries read them.

        It does not if it has an orientation of its own, or only the upright photo's shape.
        """
        own = images.orientation_of(mask)
        try:
            photo = images.header(self.photos[path])
        except ImageError:  # decoding the photo will say what is wrong
            return images.turned(mask, own)
        as_stored = own == 1 and mask.size == photo.stored
        mask = images.turned(mask, photo.orientation if as_stored else own)
        if mask.size != photo.upright:
            raise ImageError(wrong_shape(path, mask.size, photo.upright))
        return mask


def wrong_shape(path: Path, size: tuple[int, int], photo: tuple[int, int]) -> str:
    return (
        f"the mask {path} is {size[0]} x {size[1]}, which is not the shape of its image, "
        f"{photo[0]} x {photo[1]}"
    )


def are_masks_of(pairs: Sequence[tuple[Path, Path]]) -> bool:
    """Whether the second of each pair of files looks like the mask of the first."""

    def flat(path: Path) -> bool:
        with Image.open(path) as image:
            values = np.asarray(image.convert("I" if len(image.getbands()) == 1 else "L"))
        return 5 * len(_in_blocks(values)) > 4 * values.size

    try:
        if any(images.header(a).stored != images.header(b).stored for a, b in pairs):
            return False
        return all(flat(b) for _, b in pairs) and 2 * sum(flat(a) for a, _ in pairs) < len(pairs)
    except (ImageError, OSError):
        return False


def _values(image: Image.Image, path: Path) -> Labels:
    if image.mode.startswith(("I", "F")) or image.mode == "L":
        stored = np.asarray(image)
        if image.mode == "F" and not np.array_equal(stored, stored.round()):
            raise ImageError(f"the mask {path} holds fractions, not class numbers")
        return stored.astype(np.int32)
    pixels = np.asarray(image.convert("RGBA"))
    return _packed(pixels[..., :3] * (pixels[..., 3:] > 0))


def _open(path: Path) -> Image.Image:
    try:
        with path.open("rb") as file:
            start = file.read(len(LFS_POINTER))
            if start == LFS_POINTER:
                raise ImageError("it is a Git LFS pointer; run `git lfs pull`")
            if start[:4] in bands.TIFF_STARTS and (numbers := _beyond_pillow(path)):
                return numbers
            image = Image.open(file)
            if image.format in ("JPEG", "MPO"):
                raise ImageError(f"JPEG blurs the classes' values; {_LOSSLESS}")
            _verify_size(image.width * image.height)
            image.load()
            return image
    except UnidentifiedImageError:
        why = "it is not an image in a format that Pillow reads"
    except Exception as error:  # the decoders raise many kinds on damaged files
        why = getattr(error, "strerror", None) or describe(error)
    raise ImageError(f"cannot read the mask {path}: {why}")


def _beyond_pillow(path: Path) -> Image.Image | None:
    """Pillow opens no TIFF of 64 bits, and reads signed bytes as unsigned."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        if page.ndim != 2 or not page.dtype or (page.dtype != np.int8 and page.dtype.itemsize < 8):
            return None
        _verify_size(page.size)
        return Image.fromarray(page.asarray().astype("f4" if page.dtype.kind == "f" else "i4"))


def _verify_size(pixels: int) -> None:
    if pixels > images.MAX_PIXELS:
        raise ImageError(f"it has more than the limit of {images.MAX_PIXELS:,} pixels")


def value_of(colour: Sequence[int]) -> int:
    return int(_packed(np.array(colour)))


def _packed(colours: NDArray[np.integer]) -> Labels:
    """`(..., 3) -> (...)`: one value for each colour."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    grey = (red == green) & (red == blue)
    values: Labels = np.where(grey, red, _COLOURED | red << 16 | green << 8 | blue)
    return values


def _areas(values: Labels) -> dict[int, int]:
    """How often each value occurs."""
    flat = values.ravel()  # its runs are far fewer to sort
    starts = np.flatnonzero(np.r_[flat.size > 0, flat[1:] != flat[:-1]])
    found, which = np.unique(flat[starts], return_inverse=True)
    areas = np.bincount(which, np.diff(starts, append=flat.size)).astype(int)
    return dict(zip(found.tolist(), areas.tolist(), strict=True))


def _in_blocks(values: NDArray[T]) -> NDArray[T]:
    """The value of each 2 x 2 block that holds only one."""
    corner = values[1:, 1:]
    same = (corner == values[:-1, 1:]) & (corner == values[1:, :-1]) & (corner == values[:-1, :-1])
    found: NDArray[T] = corner[same]
    return found


def _name_of(value: int) -> str:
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
