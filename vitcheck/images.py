"""Decoding probe images, and cutting from them the pixels that a model sees."""

from __future__ import annotations

import hashlib
import importlib.util
import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from vitcheck.errors import ImageError, describe, suggest
from vitcheck.spec import Recipe
from vitcheck.storage import LFS_POINTER

Pixels: TypeAlias = NDArray[np.uint8]

MAX_PIXELS = 120_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff"}
    | {".bmp", ".gif", ".ppm", ".pgm"}
)
PHOTOS = ("astronaut", "camera", "chelsea", "coffee", "hubble_deep_field", "rocket")
"""The scikit-image photos that serve where the user names none."""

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
    try:
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                raise ImageError("it is a Git LFS pointer; run `git lfs pull`")
            image = Image.open(file)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            rgb = _to_rgb(_upright(image), background)
            file.seek(0)
            return rgb, hashlib.file_digest(file, "sha256").hexdigest()
    except UnidentifiedImageError:
        why = "it is not an image in a format that Pillow reads"
    except Image.DecompressionBombError:
        why = f"it has more than the limit of {MAX_PIXELS:,} pixels"
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        why = getattr(error, "strerror", None) or describe(error)
    raise ImageError(f"cannot read the image {path}: {why}")


def _upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also writes the tags back, and fails on a camera's odd ones."""
    try:
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):  # damaged tags, which a viewer passes over
        return image
    return image if turn is None else image.transpose(turn)


def _to_rgb(image: Image.Image, background: str) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns a 16-bit photo white.
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ImageError(f"its values leave 0 to {white}, so white is unknown; save it as PNG")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    # A file that was converted from RGB may still carry its RGB profile.
    elif (
        image.mode == "CMYK" and (profile := image.info.get("icc_profile") or b"")[16:20] == b"CMYK"
    ):
        srgb = ImageCms.createProfile("sRGB")
        image = (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    elif image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    return image.convert("RGB")


def render(image: Image.Image, view: View) -> Pixels:
    """The `(size, size, 3)` pixels of one view, before normalisation."""
    recipe = view.recipe
    side = round(recipe.size / recipe.crop_fraction)
    width = height = side
    if recipe.fit == "crop":
        short = min(image.size)
        if max(image.size) > 16 * short:  # enlarging all of a thin strip would take gigabytes
            image = _centre(
                image, min(image.width, 16 * short), min(image.height, 16 * short), recipe
            )
        width, height = (side * length // short for length in image.size)
    resized = image.resize((width, height), Image.Resampling[recipe.interpolation.upper()])
    seen = _centre(resized, recipe.size, recipe.size, recipe)
    return np.array(view.alter(seen) if view.alter else seen)


def _centre(image: Image.Image, width: int, height: int, recipe: Recipe) -> Image.Image:
    halve = int if recipe.rounding == "floor" else round
    left, top = halve((image.width - width) / 2), halve((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def canary(size: int) -> Pixels:
    """An input made from integers alone: ramps, rings, discs and grain, unlike in each channel.

    Stored goldens hold the models' answers to exactly these pixels, so they must never change.
    """
    y, x = np.indices((size, size), dtype=np.int64) * 256 // size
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
    grain = hashlib.shake_256(b"vitcheck canary grain").digest(size * size)
    image += np.frombuffer(grain, np.uint8).reshape(size, size, 1).astype(np.int64) // 16 - 8
    return image.clip(0, 255).astype(np.uint8)


def encode(pixels: Pixels, format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def binary(mask: Image.Image) -> Image.Image:
    """A mask in black and white, whether it holds 0 and 255, 0 and 1, or a palette's colours."""
    levels = np.asarray(mask).max(-1)
    # A tenth of the brightest lies above JPEG's ringing and below any class's colour.
    return Image.fromarray(levels > levels.max() // 10).convert("RGB")
