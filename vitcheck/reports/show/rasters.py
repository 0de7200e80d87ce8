"""Between encoded images, arrays and `PatchMap`s."""

from __future__ import annotations

import io

import numpy as np
from PIL import Image

from vitcheck.reports.colours import Rgb
from vitcheck.results import PatchMap


def decode(content: bytes) -> Rgb:
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))


def shrink(rgb: Rgb, side: int) -> Rgb:
    return np.array(Image.fromarray(rgb).resize((side, side), Image.Resampling.BOX))


def picture(rgb: Rgb) -> PatchMap:
    return PatchMap(rows=rgb.shape[0], columns=rgb.shape[1], rgb=rgb.tobytes())
