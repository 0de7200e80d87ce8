"""Maps as the values that reports draw."""

from __future__ import annotations

import numpy as np
from PIL import Image

from vitcheck.colours.difference_scale import COLOURS, HIGHEST, LOWEST
from vitcheck.data.images import Pixels, channels, encode
from vitcheck.lazy import torch
from vitcheck.results import Evidence, Example, PatchMap, Thumbnail

_PHOTO_SIDE = 224


def pixels_of(colours: torch.Tensor, grid: tuple[int, int]) -> Pixels:
    """`(N, 3)` in 0 to 1, to `(h, w, 3)`."""
    return (colours.nan_to_num(0).clamp(0, 1) * 255).round().byte().view(*grid, 3).cpu().numpy()


def _picture(pixels: Pixels) -> PatchMap:
    return PatchMap(rows=pixels.shape[0], columns=pixels.shape[1], rgb=pixels.tobytes())


def heat(errors: torch.Tensor, grid: tuple[int, int]) -> PatchMap:
    """`(N,)` on the one logarithmic scale. What is not finite gets the highest colour."""
    values = errors.nan_to_num(HIGHEST).clamp(LOWEST, HIGHEST).view(grid).cpu().numpy()
    stops = np.linspace(np.log(LOWEST), np.log(HIGHEST), len(COLOURS))
    channels = [np.interp(np.log(values), stops, ramp).round() for ramp in np.array(COLOURS).T]
    return _picture(np.stack(channels, -1).astype(np.uint8))


def photo(pixels: Pixels, image: str) -> Example:
    """What a model was shown, to stand beside the maps of it."""
    small = Image.fromarray(channels(pixels, 3))
    small.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE))
    shown = Thumbnail(caption=image, content=encode(np.asarray(small), "JPEG"))
    return Example(image=image, rows={"image": (shown,)})


def side_by_side(golden: torch.Tensor, new: torch.Tensor, grid: tuple[int, int]) -> Evidence:
    """Two `(N, 3)` maps and where they differ."""
    return Evidence(
        golden=_picture(pixels_of(golden, grid)),
        new=_picture(pixels_of(new, grid)),
        difference=heat((new - golden).abs().mean(-1), grid),
    )
