"""Small tensor helpers that the other metrics share."""

from __future__ import annotations

from vitcheck.lazy import torch

TINY = 1e-30


def wide(values: torch.Tensor) -> torch.Tensor:
    """In the widest float that the device has: MPS has no fp64."""
    return values.float() if values.device.type == "mps" else values.double()


def centred(patches: torch.Tensor) -> torch.Tensor:
    """`(..., N, D)`, less the mean patch."""
    return patches - patches.mean(-2, keepdim=True)


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)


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
    """Each patch's mean colour in 0 to 1: uint8 `(B, H, W, C) -> (B, N, C)`."""
    maps = pixels.permute(0, 3, 1, 2).float() / 255
    if maps.device.type == "mps":  # it pools adaptively only where the grid divides the size
        return (
            torch.nn.functional.adaptive_avg_pool2d(maps.cpu(), grid).flatten(2).mT.to(maps.device)
        )
    return torch.nn.functional.adaptive_avg_pool2d(maps, grid).flatten(2).mT


def centres(grid: tuple[int, int], device: torch.device) -> torch.Tensor:
    """Each patch's centre as (y, x) in 0 to 1: `(N, 2)`."""
    y, x = ((torch.arange(count, device=device) + 0.5) / count for count in grid)
    return torch.stack(torch.meshgrid(y, x, indexing="ij"), -1).flatten(0, 1)
