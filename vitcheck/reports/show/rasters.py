"""Between encoded images, arrays and `PatchMap`s."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from vitcheck.reports.colours import Rgb
from vitcheck.results import ModelInfo, PatchMap


def decode(content: bytes) -> Rgb:
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))


def shrink(rgb: Rgb, height: int, width: int) -> Rgb:
    return np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BOX))


def height_at(width: int, model: ModelInfo) -> int:
    """The height of a picture of the model's input that is `width` wide."""
    return max(1, round(width * model.size / (model.width or model.size)))


def picture(rgb: Rgb) -> PatchMap:
    return PatchMap(rows=rgb.shape[0], columns=rgb.shape[1], rgb=rgb.tobytes())
