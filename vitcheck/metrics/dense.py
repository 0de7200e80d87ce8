"""Label-free scores of dense features, and scores against a mask."""

from __future__ import annotations

from vitcheck.lazy import torch
from vitcheck.metrics.basics import TINY, centred, centres, unit

Box = tuple[float, float, float]
"""A square part of an image: top, left and side, as fractions."""


def finds_place(
    zoomed: torch.Tensor, plain: torch.Tensor, grid: tuple[int, int], box: Box
) -> torch.Tensor:
    """The share of a zoomed view's patches whose best match is within one patch of their place.

    `(B, N, D), (B, N, D) -> (B,)`.
    """
    top, left, side = box
    places = centres(grid, plain.device)
    truth = places * side + places.new_tensor([top, left])
    best = (unit(centred(zoomed)) @ unit(centred(plain)).mT).argmax(2)
    distance = ((places[best] - truth) * places.new_tensor(grid)).norm(dim=-1)
    found: torch.Tensor = (distance <= 1).float().mean(1)
    return found


def finds_image(zoomed: torch.Tensor, plain: torch.Tensor) -> torch.Tensor:
    """The share of a zoomed view's patches whose best match, among all B images, is in their own.

    `(B, M, D), (B, N, D) -> (B,)`.
    """
    mean = plain.mean((0, 1))
    bank = unit(plain - mean).flatten(0, 1)
    best = [
        (queries @ bank.T).unflatten(2, plain.shape[:2]).amax(3)
        for queries in unit(zoomed - mean).split(4)
    ]
    own = torch.arange(len(plain), device=plain.device)[:, None]
    return (torch.cat(best).argmax(2) == own).float().mean(1)


def mask_scores(patches: torch.Tensor, inside: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """How well features part object from background, and how sharply: `(N, D), (N,) -> (2,)`.

    Separation is the balanced accuracy of giving each patch to the nearer class mean, itself left
    out; 0.5 is chance. Sharpness is the share of the step between the two means that is taken
    between adjacent patches across the boundary. Both are NaN without two patches of each class.
    """
    x, member = unit(centred(patches)), torch.stack([~inside, inside]).float()
    counts, sums = member.sum(1, keepdim=True), member @ x
    means = (sums[:, None] - member[..., None] * x) / (counts - member)[..., None]
    distance = (x - means).norm(dim=-1)
    right = ((distance[1] < distance[0]) == inside).float()
    separation = (member @ right / counts[:, 0]).mean()

    axis = sums[1] / counts[1] - sums[0] / counts[0]
    level, side = (x @ axis / axis.square().sum().clamp_min(TINY)).view(grid), member[1].view(grid)
    steps = sum((level.diff(dim=d) * side.diff(dim=d)).sum() for d in (0, 1))
    edges = sum(side.diff(dim=d).abs().sum() for d in (0, 1))
    scores = torch.stack([separation, torch.as_tensor(steps / edges)])
    return scores.masked_fill(counts.min() < 2, float("nan"))
