"""Holds a `Recipe` to the library's own preprocessing, on one fixed picture."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from PIL import Image

from vitcheck.data import images
from vitcheck.spec import Recipe

MAX_LEVELS = 0.6
"""The mean difference that still counts as equal, in 8-bit levels. Two libraries' resizers differ
by rounding, which averages a quarter of a level."""
SATELLITE_MEAN, SATELLITE_STD = (0.430, 0.411, 0.296), (0.213, 0.156, 0.143)
"""Of DINOv3's SAT-493M weights."""


@functools.cache
def picture() -> Image.Image:
    """Not square, so that a crop differs from a squash. Odd sides leave `nearest` no ties."""
    return Image.fromarray(images.canary(321)[:213])


def difference(recipe: Recipe, theirs: torch.Tensor) -> str | None:
    """How the library's `(3, H, W)` input for `picture()` differs from the recipe's, if it does."""
    ours = torch.from_numpy(images.render(picture(), images.View(recipe))).permute(2, 0, 1)
    if ours.shape != theirs.shape:
        their_shape, our_shape = (" x ".join(map(str, each.shape)) for each in (theirs, ours))
        return f"it gives a tensor of {their_shape}, and vitcheck one of {our_shape}"
    mean, std = torch.tensor([recipe.mean, recipe.std])[..., None, None]
    levels = ((theirs * std + mean) * 255 - ours).abs().mean().item()
    if levels <= MAX_LEVELS:
        return None
    return f"the pixels of a test picture are {levels:.1f} levels of 255 apart on average"


def note(library: str, found: str | None, settings: Sequence[str] = ()) -> tuple[str, ...]:
    """The report's note on a difference, with the settings that a `Recipe` cannot express."""
    reasons = [f"{setting} is not reproduced" for setting in settings]
    if found:
        reasons.insert(0, found)
    return (f"preprocessing differs from {library}: {'; '.join(reasons)}",) if reasons else ()
