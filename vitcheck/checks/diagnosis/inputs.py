"""Telling a change of input from a change of model.

Harmless pixel noise moves features more than many real faults do, so no single tolerance works.
"""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vitcheck.data.images import Pixels
from vitcheck.spec import Recipe
from vitcheck.spec.recipe import size_text

SAMPLED_PIXELS = 1024

# Decoders and resizers of the same kind round differently, by one grey level and rarely more.
# Another filter or crop moves edges by several. Measured in docs/evidence.md.
NOISE_RMS = 1.05
NOISE_SHARE_BEYOND_ONE = 0.01


@dataclass(frozen=True)
class InputChange:
    level: Literal["same", "noise", "changed"]
    how: str = ""
    """What changed, worded alike for every image."""
    rms: float = 0.0
    """In grey levels."""


def digest(pixels: Pixels) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()


@functools.cache
def _places(area: int) -> NDArray[np.int64]:
    stream = hashlib.shake_256(b"vitcheck pixel sample").digest(4 * SAMPLED_PIXELS)
    return np.frombuffer(stream, "<u4").astype(np.int64) % area


def sample(pixels: Pixels) -> Pixels:
    """Exact values at fixed places: a thumbnail would average away what filters differ in."""
    flat = pixels.reshape(-1, pixels.shape[-1])
    return flat[_places(len(flat))]


def _difference(new: Pixels, golden: Pixels) -> tuple[float, bool]:
    apart = np.abs(new.astype(np.int32) - golden)
    rms = float(np.sqrt(np.mean(apart**2)))
    return rms, rms <= NOISE_RMS and float(np.mean(apart > 1)) <= NOISE_SHARE_BEYOND_ONE


def compare(pixels: Pixels, recipe: Recipe, golden: Pixels, golden_recipe: Recipe) -> InputChange:
    """How pixels whose digest differs from the golden's have changed."""
    if recipe.channels != golden_recipe.channels:
        how = f"the channels went from {golden_recipe.channels} to {recipe.channels}"
        return InputChange("changed", how, 255)
    rms, is_noise = _difference(sample(pixels), golden)
    for name in ("max_value", "bands"):
        then, now = getattr(golden_recipe, name), getattr(recipe, name)
        if then != now and not is_noise:
            how = f"{name} went from {then or 'unset'} to {now or 'unset'}"
            return InputChange("changed", how, rms)
    edits = [
        f"{name} went from {getattr(golden_recipe, name)} to {getattr(recipe, name)}"
        for name in ("fit", "crop_fraction", "interpolation")
        if getattr(recipe, name) != getattr(golden_recipe, name)
    ]
    if recipe.shape != golden_recipe.shape:
        sizes = f"{size_text(*golden_recipe.shape)} to {size_text(*recipe.shape)}"
        edits.insert(0, f"size went from {sizes}")
    if edits:
        return InputChange("changed", f"the resize changed ({', '.join(edits)})", rms)
    if is_noise:
        return InputChange("noise", rms=rms)
    if _difference(sample(pixels)[:, ::-1], golden)[1]:
        return InputChange("changed", "the channel order is reversed (BGR for RGB)", rms)
    if recipe.rounding != golden_recipe.rounding:
        return InputChange(
            "changed", "the resize changed (this library rounds the crop's margin another way)", rms
        )
    how = "the file and the preprocessing settings are the same, so decoding or resizing changed"
    return InputChange("changed", how, rms)
