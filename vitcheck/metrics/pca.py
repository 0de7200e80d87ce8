"""Exact, deterministic PCA maps of patch features."""

from __future__ import annotations

from collections.abc import Mapping

from vitcheck.colours import alignment
from vitcheck.lazy import torch
from vitcheck.metrics import sketch
from vitcheck.metrics.basics import TINY, centred, solvable, wide

_SUBSPACE = 16
"""The directions that are iterated to find the leading three."""


def _scaled(patches: torch.Tensor) -> torch.Tensor:
    """Centred, finite and at most 1 in size, so that the solver always converges."""
    x = centred(patches).nan_to_num_(0, 0, 0)
    return x.div_(x.abs().amax((1, 2), keepdim=True).clamp_min(TINY))


def variances(patches: torch.Tensor) -> torch.Tensor:
    """The variance along each principal axis, up to a factor: `(B, N, D) -> (B, min(N, D))`."""
    x = _scaled(patches)
    gram = x @ x.mT if x.shape[1] < x.shape[2] else x.mT @ x
    values = torch.linalg.eigvalsh(solvable(gram))
    result: torch.Tensor = values.to(gram.device).clamp_min(0)
    return result


def _leading(gram: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The largest eigenvalues and their vectors: `(B, M, M) -> (B, count), (B, M, count)`."""
    values, vectors = torch.linalg.eigh(gram)
    return values[:, -count:].flip(-1), vectors[..., -count:].flip(-1)


def _iterated(gram: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`_leading` by subspace iteration, which needs only products and small solves.

    A matrix on which that has not converged, as with a flat spectrum, gets the full solver.
    """
    basis = sketch.project(gram, _SUBSPACE)
    for _ in range(4):
        basis = torch.linalg.qr(gram @ (gram @ (gram @ basis))).Q
    moved = gram @ basis
    values, turn = _leading(basis.mT @ moved, count)
    vectors = basis @ turn
    residuals = (moved @ turn - vectors * values[:, None]).norm(dim=1)
    if len(rows := (residuals >= 1e-6 * values).any(1).nonzero()[:, 0]):
        values[rows], vectors[rows] = _leading(gram[rows], count)
    return values, vectors


def leading_axes(patches: torch.Tensor, count: int) -> torch.Tensor:
    """`(B, N, D) -> (B, D, count)`, each axis with its largest entry positive.

    Axes beyond the features' rank are zero.
    """
    x = _scaled(patches)
    by_patch = x.shape[1] < x.shape[2]  # the smaller Gram matrix has the same eigenvalues
    gram = solvable(x @ x.mT if by_patch else x.mT @ x)
    few = gram.dtype == torch.float64 and 4 * count <= _SUBSPACE <= gram.shape[1] // 6
    values, axes = (each.to(x.device) for each in (_iterated if few else _leading)(gram, count))
    values = values[:, None]
    if by_patch:
        axes = torch.nn.functional.normalize(x.mT @ axes, dim=1)
    axes = axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
    axes = axes * (values > 1e-6 * values[..., :1])
    return torch.nn.functional.pad(axes, (0, count - axes.shape[-1]))


def fit(patches: torch.Tensor) -> dict[str, torch.Tensor]:
    """The basis of each image's 3-component map of `(B, N, D)`, as a golden stores it.

    It is the `mean` `(B, 1, D)`, the `axes` `(B, D, 3)`, and each component's 1st percentile
    (`low`) and distance from there to the 99th (`span`), both `(B, 1, 3)`.
    """
    # Axes are stored as fp16. Rounding first makes the stored map exactly what they give.
    axes = leading_axes(wide(patches), 3).half()
    mean = patches.mean(1, keepdim=True)
    percentiles = torch.tensor([0.01, 0.99], device=patches.device)
    low, high = ((patches - mean) @ axes.float()).quantile(percentiles, dim=1, keepdim=True)
    # Without a floor, a component with no real variance would enlarge rounding noise to 0..1.
    floor = 1e-2 * patches.square().mean((1, 2), keepdim=True).sqrt()
    span = torch.maximum(high - low, floor).clamp_min(TINY)
    return {"mean": mean, "axes": axes, "low": low, "span": span}


def draw(patches: torch.Tensor, basis: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """`(B, N, D) -> (B, N, 3)` in 0 to 1. A fresh PCA could flip or swap the basis's components."""
    components = (patches - basis["mean"]) @ basis["axes"].float()
    return ((components - basis["low"]) / basis["span"]).clamp(0, 1)


def aligned(patches: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The features' own map in another's colours: `(B, N, D), (B, N, 3) -> (B, N, 3)`."""
    count = max(1, min(alignment.COMPONENTS, patches.shape[1] // 8))
    scores = _scaled(patches) @ leading_axes(patches, count)
    scores = solvable(scores)
    drawn: torch.Tensor = alignment.in_colours_of(solvable(target), scores, scores, torch.linalg)
    return drawn.to(target.device)
