"""Maps as the values that reports draw."""

from __future__ import annotations

import numpy as np

from vitcheck.data.images import Pixels
from vitcheck.lazy import torch
from vitcheck.results import Evidence, PatchMap

_HEAT = np.array([(0, 0, 0), (90, 20, 110), (220, 70, 50), (255, 240, 120)])


def pixels_of(colours: torch.Tensor, grid: tuple[int, int]) -> Pixels:
    """`(N, 3)` in 0 to 1, to `(h, w, 3)`."""
    return (colours.nan_to_num(0).clamp(0, 1) * 255).round().byte().view(*grid, 3).cpu().numpy()


def _picture(pixels: Pixels) -> PatchMap:
    return PatchMap(rows=pixels.shape[0], columns=pixels.shape[1], rgb=pixels.tobytes())


def heat(errors: torch.Tensor, grid: tuple[int, int], *, at_least: float) -> PatchMap:
    """Black is no error; yellow is the largest, or `at_least`, so that noise stays dark."""
    values = errors.nan_to_num(1e30, 1e30).view(grid).cpu().numpy()
    level = values / max(float(values.max()), at_least, 1e-30)
    channels = [np.interp(level, np.linspace(0, 1, len(_HEAT)), ramp) for ramp in _HEAT.T]
    return _picture(np.stack(channels, -1).astype(np.uint8))


def side_by_side(golden: torch.Tensor, new: torch.Tensor, grid: tuple[int, int]) -> Evidence:
    """Two `(N, 3)` maps and where they differ."""
    return Evidence(
        golden=_picture(pixels_of(golden, grid)),
        new=_picture(pixels_of(new, grid)),
        difference=heat((new - golden).abs().mean(-1), grid, at_least=0.05),
    )
