"""Signs of a broken model that need no golden."""

from __future__ import annotations

from vitcheck.lazy import torch
from vitcheck.metrics import pca
from vitcheck.metrics.basics import TINY, centred, unit


def mean_cosine(total: torch.Tensor, count: int) -> torch.Tensor:
    """The mean cosine between `count` unit vectors, from their sum: `(..., D) -> (...)`."""
    return (total.square().sum(-1) - count) / (count * (count - 1))


def patch_cosine(patches: torch.Tensor) -> torch.Tensor:
    """The mean cosine between an image's patches; 1 is collapse. `(B, N, D) -> (B,)`."""
    cosine = mean_cosine(unit(patches).sum(1), patches.shape[1])
    return cosine.masked_fill(patches.abs().amax((1, 2)) == 0, 1)


def effective_rank(patches: torch.Tensor) -> torch.Tensor:
    """RankMe (Garrido et al., arXiv 2210.02885) of the centred rows: `(B, N, D) -> (B,)`."""
    variances = pca.variances(patches)
    # Rounding noise, under a square root, would add rank to features that have none.
    singular = (variances * (variances > 1e-6 * variances.amax(1, keepdim=True))).sqrt()
    shares = singular / singular.sum(1, keepdim=True).clamp_min(TINY)
    return (-(shares * shares.clamp_min(TINY).log()).sum(1)).exp()


def coherence(patches: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """The mean cosine between adjacent centred patches: `(B, N, D) -> (B,)`."""
    x = unit(centred(patches)).unflatten(1, grid)
    down = (x[:, 1:] * x[:, :-1]).sum(-1).flatten(1)
    across = (x[:, :, 1:] * x[:, :, :-1]).sum(-1).flatten(1)
    return torch.cat([down, across], 1).mean(1)


def outliers(norms: torch.Tensor) -> torch.Tensor:
    """High-norm patches (Darcet et al., arXiv 2309.16588): `(B, N) -> (B, N)` of bool."""
    return norms > 3 * norms.quantile(0.5, dim=1, keepdim=True)


def weight_structure(weight: torch.Tensor) -> torch.Tensor:
    """How uneven a matrix's spectrum is, over that of independent entries: about 1 if untrained.

    For an m x n matrix of independent entries, `|W W'|^2 / |W|^4` is near `(m + n + 1) / (m n)`.
    Training correlates rows and raises it. A corner of the matrix is enough to tell.
    """
    w = weight.detach().flatten(1)[:256, :512].float()
    w = w - w.mean()
    w = w / w.norm().clamp_min(TINY)
    m, n = w.shape
    structure: torch.Tensor = (w @ w.T).square().sum() * m * n / (m + n + 1)
    return structure
