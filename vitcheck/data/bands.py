"""Sensor images: samples deeper than 8 bits, and bands other than red, green and blue."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitcheck.errors import ImageError

Samples: TypeAlias = NDArray[Any]
"""`(H, W, bands)`, of the type that the file stores."""

MAX_SAMPLES = 480_000_000
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NEARLY_BLACK = 16
"""In grey levels of 255: the brightest that 12-bit data gets when it is read as 16-bit."""
NEARLY_CONSTANT = 4


class Tiff:
    """A TIFF file's first image. Pillow opens only those that look like a photo."""

    def __init__(self, file: IO[bytes]) -> None:
        import tifffile

        self._series = tifffile.TiffFile(file).series[0]
        axes, shape = self._series.axes, self._series.shape
        self._axis = next((axes.index(name) for name in "SC" if name in axes), None)
        if self._axis is None and len(shape) == 3:  # an array that was saved as a stack of pages
            self._axis = 2 if shape[2] < min(shape[:2]) else 0
        self.bands = 1 if self._axis is None else shape[self._axis]
        self.paged = self._axis == 0 and axes[0] != "S"
        """Each band is a page of its own, so the pages may as well be frames."""
        self.deep = self._series.dtype.itemsize > 1
        self.palette = self._series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE
        colour = self._series.keyframe.photometric > tifffile.PHOTOMETRIC.MINISBLACK
        self.is_photo = self.bands <= 2 or (colour and self._series.dtype in (np.uint8, np.uint16))
        self.orientation = int(self._series.keyframe.tags.valueof("Orientation", 1))

    def samples(self) -> Samples:
        if math.prod(self._series.shape) > MAX_SAMPLES:
            raise ImageError(f"it has more than the limit of {MAX_SAMPLES:,} values")
        values = self._series.asarray()
        values = values[..., None] if self._axis is None else np.moveaxis(values, self._axis, -1)
        return np.asarray(values[(0,) * (values.ndim - 3)])


def is_deep(image: Image.Image) -> bool:
    """Whether a file that Pillow has opened, and not yet loaded, has more than 8 bits a sample."""
    decoder, _, _, arguments = next(iter(getattr(image, "tile", ())), ("", 0, 0, ""))
    if image.format == "PPM" and decoder != "raw" and isinstance(arguments, tuple):
        return bool(arguments[-1] == 65535)  # any other white is stated, and Pillow scales by it
    return image.mode.startswith(("I", "F")) or ";16B" in str(arguments)


def samples_of(image: Image.Image, file: IO[bytes], *, deep: bool) -> Samples:
    """Pillow keeps only the upper 8 bits of a 16-bit colour image."""
    if deep and not image.mode.startswith(("I", "F")):
        if image.format != "PNG":
            return np.asarray(image).astype(np.uint16) * 257
        import imagecodecs

        file.seek(0)
        return np.atleast_3d(imagecodecs.png_decode(file.read()))
    return np.atleast_3d(np.asarray(image.convert() if image.mode == "P" else image))


def choose(samples: Samples, bands: Sequence[int] | None) -> Samples:
    count = samples.shape[2]
    if bands is None and count not in (1, 3):
        raise too_many(count)
    if bands and max(bands) >= count:
        raise ImageError(f"`bands` asks for band {max(bands)}, and it has only 0 to {count - 1}")
    return samples[..., list(bands)] if bands else samples


def too_many(count: int) -> ImageError:
    return ImageError(
        f"it has {count} bands. Say which the model sees, as in `preprocess: {{bands: [0, 1, 2]}}`"
    )


def usual_white(samples: Samples) -> float:
    """White by the samples' type, where their values bear that out."""
    if samples.dtype.itemsize == 1:
        return 1 if samples.dtype == bool else 255
    floating = samples.dtype.kind == "f"
    white, low, high = 1 if floating else 65535, samples.min(), samples.max()
    if not 0 <= low <= high <= white:
        raise ImageError(
            f"its values leave 0 to {white}, so white is unknown. Give the value that means white "
            "as `preprocess: {max_value: ...}`"
        )
    if 0 < high < white / (16 if floating else 4):
        bits = next(bits for bits in (8, 10, 12, 14) if high < 2**bits)
        guess, depth = (f"{high:.2g}", "") if floating else (2**bits - 1, f" for {bits}-bit data")
        raise ImageError(
            f"its brightest value is {high:g} of {white}, so the model would see it nearly black. "
            f"Give the value that means white, as in `preprocess: {{max_value: {guess}}}`"
            f"{depth}, or {white} if the image really is that dark"
        )
    return white


def to_levels(samples: Samples, max_value: float | None) -> NDArray[np.uint8]:
    """The 256 grey levels that the model sees. `max_value` cannot exceed what the type holds."""
    if max_value is None or (samples.dtype.itemsize == 1 and max_value >= 255):
        return np.asarray(np.rint(samples.astype("f4") * (255 / usual_white(samples))), np.uint8)
    if np.mean(samples > max_value) > 0.5:
        raise ImageError(
            f"most of its values lie above max_value {max_value:g} (up to {samples.max():g}), so "
            "the model would see it nearly white. Raise `max_value`"
        )
    if samples.dtype.kind == "f":
        levels = np.rint(np.nan_to_num(samples.astype(np.float32)) * (255 / max_value))
    else:  # bins of equal width, which for 12-bit data is a shift by four bits
        levels = np.floor(samples.astype(np.float32) * 256 / (max_value + 1))
    return np.asarray(levels.clip(0, 255), np.uint8)


def range_warning(samples: Samples, levels: NDArray[np.uint8]) -> str | None:
    """What the range has cost an image, if it has left the model little or nothing to see."""
    step = max(1, min(levels.shape[:2]) // 256)
    before, after = samples[::step, ::step], levels[::step, ::step]
    if not np.isfinite(before).all():
        return "values that are not finite were read as black or white"
    # Percentiles, so that a few hot or missing pixels do not hide it.
    low, high = np.percentile(after, (1, 99), axis=(0, 1))
    if np.ptp(np.percentile(before, (1, 99), axis=(0, 1)), axis=0).max() == 0:
        return None  # blank whatever its range
    if high.max() < NEARLY_BLACK:
        return "the model sees a nearly black image; check `preprocess: {max_value: ...}`"
    if (high - low).max() < NEARLY_CONSTANT:
        return (
            "the model sees a nearly constant image, as its values span a tiny part of 0 to white; "
            "stretch them as in training, and save it again"
        )
    return None
