"""How alike two sets of features are, whatever their widths."""

from __future__ import annotations

import math

from vitcheck.lazy import torch
from vitcheck.metrics.basics import TINY, centred, centres, nearest_shares, unit, wide


class PooledCka:
    """Linear CKA (Kornblith et al., arXiv 1905.00414) over the patches of many images.

    It keeps only second moments, so memory does not grow with the images.
    """

    def __init__(self) -> None:
        self._count = 0
        self._sums: list[torch.Tensor] = []
        self._origin: list[torch.Tensor] = []

    def add(self, x: torch.Tensor, y: torch.Tensor) -> None:
        """`(B, N, Dx)` and `(B, N, Dy)`."""
        x, y = x.flatten(0, 1), y.flatten(0, 1)
        # Moments about a point near the mean keep fp32 products accurate.
        self._origin = self._origin or [x.mean(0), y.mean(0)]
        x, y = x - self._origin[0], y - self._origin[1]
        new = [wide(part) for part in (x.sum(0), y.sum(0), x.T @ x, y.T @ y, x.T @ y)]
        self._sums = [a + b for a, b in zip(self._sums, new, strict=True)] if self._sums else new
        self._count += len(x)

    def value(self) -> float:
        sx, sy, xx, yy, xy = self._sums
        xx, yy, xy = (
            moment - a.outer(b) / self._count
            for moment, a, b in ((xx, sx, sx), (yy, sy, sy), (xy, sx, sy))
        )
        return float(xy.square().sum() / (xx.norm() * yy.norm()).clamp_min(TINY))


def correlation(
    a: torch.Tensor, b: torch.Tensor, given: torch.Tensor | None = None
) -> torch.Tensor:
    """Of centred vectors, `(B, M) -> (B,)`; with `given`, of what it leaves unexplained in both."""
    a, b = unit(a), unit(b)
    if given is not None:
        given = unit(given)
        a, b = (each - (each * given).sum(-1, keepdim=True) * given for each in (a, b))
    # The floor makes the score 0, and not rounding noise, where nothing is left.
    score: torch.Tensor = (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1)).clamp_min(0.02)
    return score


def gram(patches: torch.Tensor) -> torch.Tensor:
    """The products of the centred patches, up to a factor: `(B, N, D) -> (B, N, N)`."""
    rows = centred(patches)
    rows /= rows.abs().amax((1, 2), keepdim=True).clamp_min(TINY)
    return rows @ rows.mT


def products(gram: torch.Tensor) -> torch.Tensor:
    """A `gram` centred again, `(B, N, N) -> (B, N * N)`. Two of them correlate by linear CKA.

    It is centred as the unbiased estimator asks (Song et al., 2012): with as few patches as
    dimensions, the plain one finds any two sets of features alike.
    """
    count = gram.shape[1]
    means = (gram.sum(2) - gram.diagonal(0, 1, 2))[..., None] / max(count - 2, 1)
    overall = means.sum(1, keepdim=True) / max(count - 1, 1)
    found = (gram - (means - overall)).sub_(means.mT)
    found.diagonal(0, 1, 2).zero_()
    return found.flatten(1)


def content(patches: torch.Tensor, colours: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """Features less what smooth position and raw colour explain: `(B, N, D), (B, N, 3)`.

    An untrained network knows where a patch is and what colour it has; only the rest is learnt.
    """
    order = max(1, min(3, min(grid) // 3))
    angles = math.pi * centres(grid, patches.device)[..., None]
    waves = torch.cos(angles * torch.arange(order, device=patches.device))
    position = (waves[:, 0, :, None] * waves[:, 1, None, :]).flatten(1)
    known = torch.cat([position.expand(len(patches), -1, -1), centred(colours)], -1)
    # The ridge makes grey images, whose three channels are one, solvable.
    moments = known.mT @ known + 1e-4 * torch.eye(known.shape[-1], device=patches.device)
    x = centred(patches)
    return x.baddbmm_(known, torch.linalg.solve_ex(moments, known.mT @ x).result, alpha=-1)


def cosines(gram: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """Patch-to-patch cosines (DINOv3's Gram matrix, arXiv 2508.10104): `(B, N, N) -> (B, N * N)`.

    Each loses the mean of all pairs at its offset, since near patches are alike in any network.
    """
    height, width = grid
    lengths = gram.diagonal(0, 1, 2).sqrt().clamp_min(1e-12)
    found = (gram / lengths[:, None]).div_(lengths[..., None]).view(-1, *grid, *grid)
    down, across = _offsets(height, gram.device), _offsets(width, gram.device)
    totals = down.T @ (found.transpose(2, 3).reshape(-1, height**2, width**2) @ across)
    means = down @ (totals / down.sum(0).outer(across.sum(0))) @ across.T
    return found.sub_(means.view(-1, height, height, width, width).transpose(2, 3)).flatten(1)


def _offsets(length: int, device: torch.device) -> torch.Tensor:
    """`(length * length, length)`: for each pair of places on a line, 1 at their distance."""
    places = torch.arange(length, device=device)
    return ((places[:, None] - places).abs().view(-1, 1) == places).float()


def neighbour_overlap(x: torch.Tensor, y: torch.Tensor, k: int = 10) -> torch.Tensor:
    """The share of a patch's k nearest patches in *other* images that two models agree on.

    Mutual nearest neighbours (Huh et al., arXiv 2405.07987): `(B, N, Dx), (B, N, Dy) -> (B,)`.
    """
    images, patches = x.shape[:2]
    k = min(k, (images - 1) * patches)
    owner = torch.arange(images * patches, device=x.device) // patches

    def nearest(features: torch.Tensor) -> torch.Tensor:
        directions = unit(centred(features.flatten(0, 1)))
        cosines = (directions @ directions.T).masked_fill_(owner[:, None] == owner, -2)
        return nearest_shares(cosines, k)

    return torch.minimum(nearest(x), nearest(y)).sum(1).view(images, -1).mean(1) / k
