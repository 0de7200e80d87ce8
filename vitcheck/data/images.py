"""Decoding probe images, and cutting from them the pixels that a model sees."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import io
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from vitcheck.data import bands
from vitcheck.errors import ImageError, describe, suggest
from vitcheck.files.storage import LFS_POINTER
from vitcheck.spec import Recipe, Shape

Pixels: TypeAlias = NDArray[np.uint8]
_Decoded: TypeAlias = tuple[tuple[Image.Image, ...], str | None]

MAX_PIXELS = 120_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff"}
    | {".bmp", ".gif", ".ppm", ".pgm", ".jp2", ".mpo"}
)
PHOTOS = ("astronaut", "camera", "chelsea", "coffee", "hubble_deep_field", "rocket")
"""The scikit-image photos that serve where the user names none."""
SAMPLES = tuple(f"sample:{name}" for name in PHOTOS)

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class View:
    """One way of showing an image to a model. Equal views share a forward pass."""

    recipe: Recipe
    alter: Callable[[Image.Image], Image.Image] | None = None
    """Applied after the recipe's resize and crop; it keeps the size."""
    crop_shape: Shape | None = None
    """Crop as for an input of this shape, and stretch that region to the recipe's."""


@dataclass(frozen=True)
class DecodedImage:
    """A decoded file."""

    layers: tuple[Image.Image, ...]
    """Its bands, three to an RGB image."""
    digest: str
    """The SHA-256 of the file."""
    warning: str | None = None
    """How the model's view of it may not be what the user meant."""


@dataclass(frozen=True)
class Header:
    stored: tuple[int, int]
    """The width and height of a file's pixels."""
    orientation: int
    """EXIF's number for how a viewer turns them."""

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation in (5, 6, 7, 8) else self.stored


def sample_path(name: str) -> Path:
    """The file behind `sample:<name>`, found without importing scikit-image."""
    package = importlib.util.find_spec("skimage")
    if package is None or package.origin is None:
        raise ImageError("sample: images come with scikit-image, which is not installed")
    files = sorted((Path(package.origin).parent / "data").iterdir())
    samples = {path.stem: path for path in files if path.suffix in (".png", ".jpg")}
    samples |= {"cat": samples["chelsea"], "immunohistochemistry": samples["ihc"]}
    if name not in samples:
        raise ImageError(f"scikit-image ships no photo {name!r}. {suggest(name, samples)}")
    return samples[name]


@contextmanager
def whole_files_only() -> Iterator[None]:
    """Importing lightly-train makes Pillow pad truncated files with grey; here they are errors."""
    before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = before


def decode(path: Path, *, background: str = "white") -> tuple[Image.Image, str]:
    """The picture that a viewer shows, as RGB, and the SHA-256 of its file."""
    photo = read(path, Recipe(), background=background)
    return photo.layers[0], photo.digest


def read(path: Path, recipe: Recipe, *, background: str = "white") -> DecodedImage:
    """A file's bands as the recipe asks for them, upright."""
    try:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ImageError("it is a Git LFS pointer; run `git lfs pull`")
            layers, warning = _layers(file, recipe, background)
            file.seek(0)
            return DecodedImage(layers, hashlib.file_digest(file, "sha256").hexdigest(), warning)
    except UnidentifiedImageError:
        why = "it is not an image in a format that Pillow reads"
    except Image.DecompressionBombError:
        why = f"it has more than the limit of {MAX_PIXELS:,} pixels"
    except Exception as error:  # the decoders raise many kinds on damaged files
        why = getattr(error, "strerror", None) or describe(error)
    raise ImageError(f"cannot read the image {path}: {why}")


def header(path: Path) -> Header:
    try:
        with Image.open(path) as image:
            # Pillow gives a TIFF's size upright, and turns its pixels itself.
            return Header(image.size, 1 if image.format == "TIFF" else orientation_of(image))
    except Exception as error:  # the decoders raise many kinds on damaged files
        raise ImageError(f"cannot read the image {path}: {describe(error)}") from error


def fault(path: Path) -> str | None:
    """Why a file cannot be read. A sound JPEG is decoded only at an eighth of its size."""
    with suppress(Exception), Image.open(path) as image:
        if image.width * image.height <= MAX_PIXELS:
            image.draft(None, (1, 1))
            image.load()
            return None
    try:
        read(path, Recipe(bands=(0,)))
    except ImageError as error:
        return str(error)
    return None


def _layers(file: IO[bytes], recipe: Recipe, background: str) -> _Decoded:
    file.seek(0)
    is_tiff = file.read(4) in bands.TIFF_STARTS
    file.seek(0)
    tiff = bands.Tiff(file) if is_tiff else None
    if tiff and not tiff.palette and (recipe.bands or _beyond_pillow(tiff, recipe)):
        return _from_samples(tiff.samples(), recipe, tiff.orientation)
    image = Image.open(file)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    deep = tiff.deep if tiff else bands.is_deep(image)
    image.load()
    grey = image.mode.startswith(("I", "F"))
    scaled = recipe.max_value and (deep or recipe.max_value < 255)
    if recipe.bands or scaled or grey:
        stated = replace(recipe, max_value=65535) if grey and not deep else recipe
        samples = bands.samples_of(image, file, deep=deep)
        layers, warning = _from_samples(samples, stated, orientation_of(image))
    else:
        layers, warning = (_to_rgb(turned(image, orientation_of(image)), background),), None
        if deep:  # Pillow's 8 bits serve, if the file uses its whole range
            samples = (tiff.samples() if tiff else bands.samples_of(image, file, deep=True))[
                ..., :3
            ]
            warning = bands.range_warning(samples, bands.to_levels(samples, None))
    return layers, warning or (None if recipe.bands else _unseen_bands(image, tiff))


def _beyond_pillow(tiff: bands.Tiff, recipe: Recipe) -> bool:
    if tiff.bands > 4 and not tiff.paged:
        raise bands.too_many(tiff.bands)
    return not tiff.paged and (not tiff.is_photo or (tiff.deep and recipe.max_value is not None))


def _unseen_bands(image: Image.Image, tiff: bands.Tiff | None) -> str | None:
    cure = "`preprocess: {bands: [...]}` feeds bands as they are stored"
    if image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255):
        return f"the fourth band was read as transparency; {cure}"
    if tiff and tiff.paged and tiff.bands > 1:
        return f"only the first page was read; {cure}"
    if tiff and tiff.bands == 4 and image.mode.startswith("RGB") and image.mode != "RGBA":
        return f"the fourth band was left out; {cure}"
    return None


def _from_samples(samples: bands.Samples, recipe: Recipe, orientation: int) -> _Decoded:
    chosen = bands.choose(samples, recipe.bands)
    levels = bands.to_levels(chosen, recipe.max_value)
    layers = tuple(
        turned(Image.fromarray(channels(levels[..., first : first + 3], 3)), orientation)
        for first in range(0, levels.shape[2], 3)
    )
    return layers, None if chosen.dtype.itemsize == 1 else bands.range_warning(chosen, levels)


def channels(pixels: Pixels, count: int) -> Pixels:
    """`(H, W, count)`: the first channels, repeated where there are too few."""
    return pixels if pixels.shape[2] == count else pixels.take(range(count), 2, mode="wrap")


def orientation_of(image: Image.Image) -> int:
    """`ImageOps.exif_transpose` also writes the tags back, and fails on a camera's odd ones."""
    try:
        found: int = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # damaged tags, which a viewer passes over
        return 1
    return found


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _to_rgb(image: Image.Image, background: str) -> Image.Image:
    # A file that was converted from RGB may still carry its RGB profile.
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile") or b"")[16:20] == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        image = (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    elif image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    return image.convert("RGB")


def _resize(image: Image.Image, shape: Shape, recipe: Recipe) -> Image.Image:
    return image.resize(shape[::-1], Image.Resampling[recipe.interpolation.upper()])


def render(
    image: Image.Image,
    view: View,
    resize: Callable[[Image.Image, Shape, Recipe], Image.Image] = _resize,
) -> Pixels:
    """The `(height, width, 3)` pixels of one view, before normalisation."""
    recipe = view.recipe
    height, width = (round(side / recipe.crop_fraction) for side in recipe.shape)
    if recipe.fit == "crop":
        high, wide = view.crop_shape or (height, width)
        # Enlarging all of a thin strip would take gigabytes.
        kept = (
            min(image.width, math.ceil(16 * image.height * wide / high)),
            min(image.height, math.ceil(16 * image.width * high / wide)),
        )
        image = image if kept == image.size else _centre(image, *kept, recipe)
        across, down = image.width * high, image.height * wide
        height, width = height * down // min(across, down), width * across // min(across, down)
    seen = _centre(resize(image, (height, width), recipe), *recipe.shape[::-1], recipe)
    return np.array(view.alter(seen) if view.alter else seen)


def _centre(image: Image.Image, width: int, height: int, recipe: Recipe) -> Image.Image:
    halve = int if recipe.rounding == "floor" else round
    left, top = halve((image.width - width) / 2), halve((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def canary(size: int, count: int = 3, width: int | None = None) -> Pixels:
    """An input made from integers alone: ramps, rings, discs and grain, unlike in each channel.

    Stored goldens hold the models' answers to exactly these pixels, so they must never change.
    """
    shapes = (size, width or size), (width or size, size)
    layers = [np.rot90(_canary(*shapes[turns % 2]), turns) for turns in range((count + 2) // 3)]
    return np.dstack(layers)[..., :count]


@functools.lru_cache(2)
def _canary(height: int, width: int) -> Pixels:
    y, x = np.indices((height, width), dtype=np.int64) * 256 // [[[height]], [[width]]]
    image = np.stack([40 + x * 5 // 8, 30 + y * 5 // 8, 200 - (x + y) // 4], axis=-1)
    image += (((x - 96) ** 2 + (y - 160) ** 2) // 640 % 2 * 28)[..., None]
    shapes = hashlib.shake_256(b"vitcheck canary shapes").digest(24 * 6)
    for index, (cx, cy, extent, *colour) in enumerate(
        np.frombuffer(shapes, np.uint8).reshape(-1, 6).tolist()
    ):
        radius = 8 + extent // 10
        disc = (x - cx) ** 2 + (y - cy) ** 2 < radius**2
        bar = (abs(x - cx) < radius) & (abs(y - cy) < radius // 2)
        image[disc if index % 2 else bar] = colour
    grain = hashlib.shake_256(b"vitcheck canary grain").digest(height * width)
    image += np.frombuffer(grain, np.uint8).reshape(height, width, 1).astype(np.int64) // 16 - 8
    rgb: Pixels = image.clip(0, 255).astype(np.uint8)
    return rgb


def encode(pixels: Pixels, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(channels(pixels, 3)).save(buffer, format, **options)
    return buffer.getvalue()


def class_count(mask: Image.Image) -> int:
    """How many classes an RGB mask marks; 0 if it shows an object on black."""
    rgb = np.asarray(mask)
    codes = np.asarray(mask.convert("RGBX")).view("<u4")[..., 0] & 0xFFFFFF
    values, areas = np.unique(codes, return_counts=True)
    inner = codes[1:-1, 1:-1]
    neighbours = codes[:-2, 1:-1], codes[2:, 1:-1], codes[1:-1, :-2], codes[1:-1, 2:]
    flat = inner[np.logical_and.reduce([inner == each for each in neighbours])]
    found, flat_areas = np.unique(flat, return_counts=True)
    # A class fills regions. The values of a soft edge, or of JPEG's ringing, lie in thin lines.
    filling = (flat_areas > areas[values.searchsorted(found)] / 4).sum()
    if not 1 < len(values) <= 64 or 2 * filling <= len(values):
        return 0
    levels = rgb.max(-1)
    if len(values) == 2:
        return 2 if 0 < levels.min() <= levels.max() < 64 else 0
    indexed = ((levels > 0) & (levels < 64)).any()
    return len(values) if indexed or (levels == 0).mean() < 0.1 else 0


def binary(mask: Image.Image) -> Image.Image:
    """A mask in black and white, whether it holds 0 and 255, 0 and 1, or a palette's colours."""
    levels = np.asarray(mask).max(-1)
    # A tenth of the brightest lies above JPEG's ringing and below any class's colour.
    return Image.fromarray(levels > levels.max() // 10).convert("RGB")
