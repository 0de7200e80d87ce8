"""Small tensor helpers that the other metrics share."""

from __future__ import annotations

from vitcheck.lazy import torch

TINY = 1e-30
TIED = 1e-6
"""Cosines this close differ by rounding alone."""


def wide(values: torch.Tensor) -> torch.Tensor:
    """In the widest float that the device has: MPS has no fp64."""
    return values.float() if values.device.type == "mps" else values.double()


def solvable(matrices: torch.Tensor) -> torch.Tensor:
    """On a device that has an eigensolver: MPS has none."""
    return matrices.cpu() if matrices.device.type == "mps" else matrices


def centred(patches: torch.Tensor) -> torch.Tensor:
    """`(..., N, D)`, less the mean patch."""
    return patches - patches.mean(-2, keepdim=True)


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)


def nearest_shares(cosines: torch.Tensor, k: int) -> torch.Tensor:
    """1 for each row's k largest: `(R, M) -> (R, M)`. Those that tie share the last places.

    Blank patches tie by the hundred, and each device would pick others among them.
    """
    last = cosines.topk(k, sorted=False).values.amin(1, keepdim=True)
    above = cosines > last + TIED
    tied = (cosines >= last - TIED) ^ above
    return above + tied * ((k - above.sum(1, keepdim=True)) / tied.sum(1, keepdim=True))


def relative_error(new: torch.Tensor, golden: torch.Tensor) -> torch.Tensor:
    """`|new - golden| / |golden|` over the last axis: `(..., M) -> (...)`."""
    error: torch.Tensor = (new - golden).norm(dim=-1) / golden.norm(dim=-1).clamp_min(TINY)
    return error


def resample(patches: torch.Tensor, grid: tuple[int, int], to: tuple[int, int]) -> torch.Tensor:
    """`(B, h * w, D) -> (B, h' * w', D)`, bilinearly."""
    if grid == to:
        return patches
    maps = patches.mT.unflatten(2, grid)
    return torch.nn.functional.interpolate(maps, to, mode="bilinear").flatten(2).mT


def patch_colours(pixels: torch.Tensor, grid: tuple[int, int]) -> torch.Tensor:
    """Each patch's mean colour in 0 to 1: uint8 `(B, H, W, C) -> (B, N, C)`.

    The cells are those of adaptive average pooling, which is slower, and which MPS does only where
    the grid divides the size.
    """
    count, height, width, channels = pixels.shape
    down, across = _cells(grid[0], height, pixels.device), _cells(grid[1], width, pixels.device)
    strips = (down @ pixels.flatten(2).float()).unflatten(2, (width, channels))
    sums = (strips.mT @ across.T).mT.reshape(count, -1, channels)
    means: torch.Tensor = sums / (255 * down.sum(1).outer(across.sum(1)).view(-1, 1))
    return means


def _cells(count: int, length: int, device: torch.device) -> torch.Tensor:
    """`(count, length)`: 1 where a pixel overlaps a cell."""
    cell, pixel = torch.arange(count, device=device)[:, None], torch.arange(length, device=device)
    return (((pixel + 1) * count > cell * length) & (pixel * count < (cell + 1) * length)).float()


def centres(grid: tuple[int, int], device: torch.device) -> torch.Tensor:
    """Each patch's centre as (y, x) in 0 to 1: `(N, 2)`."""
    y, x = ((torch.arange(count, device=device) + 0.5) / count for count in grid)
    return torch.stack(torch.meshgrid(y, x, indexing="ij"), -1).flatten(0, 1)
