"""Structural similarity (Wang et al., 2004)."""

from __future__ import annotations

from vitcheck.lazy import torch
from vitcheck.metrics.basics import wide


def ssim(a: torch.Tensor, b: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """Two maps in 0 to 1: `(B, h * w, C) -> (B,)`.

    As scikit-image's defaults: a uniform 7 x 7 window and sample covariance. On a smaller grid
    the window is the largest odd one that fits.
    """
    window = min(7, min(grid) - 1 + min(grid) % 2)
    x, y = (wide(m).mT.unflatten(2, grid) for m in (a, b))
    moments = torch.nn.functional.avg_pool2d(torch.cat([x, y, x * x, y * y, x * y], 1), window, 1)
    mx, my, xx, yy, xy = moments.chunk(5, 1)
    sample = window**2 / max(window**2 - 1, 1)
    c1, c2 = 0.01**2, 0.03**2
    luminance = (2 * mx * my + c1) / (mx * mx + my * my + c1)
    structure = (2 * sample * (xy - mx * my) + c2) / (sample * (xx - mx * mx + yy - my * my) + c2)
    return (luminance * structure).mean((1, 2, 3)).float()
