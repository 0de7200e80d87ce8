"""Fixed random projections, which keep distances in a few numbers (Johnson-Lindenstrauss).

Goldens store these, so neither the matrices nor their sizes may change within a format version.
"""

from __future__ import annotations

import functools
import hashlib

import numpy as np

from vitcheck.lazy import torch
from vitcheck.metrics.basics import TINY

STAGE_SHAPE = (8, 12)
VECTOR_WIDTH = 128


@functools.lru_cache(maxsize=64)
def _signs(rows: int, columns: int, device: torch.device) -> torch.Tensor:
    # SHAKE-256 is a standard; a library's random stream may change in any release.
    stream = hashlib.shake_256(f"vitcheck {rows}x{columns}".encode()).digest(rows * columns)
    bits = np.frombuffer(stream, np.uint8).reshape(rows, columns) & 1
    signs = (bits.astype(np.float32) * 2 - 1) / np.float32(columns**0.5)
    return torch.from_numpy(signs).to(device)


def project(values: torch.Tensor, width: int) -> torch.Tensor:
    """`(..., D) -> (..., width)`; what is narrower already is kept whole."""
    if values.shape[-1] <= width:
        return values
    return values @ _signs(values.shape[-1], width, values.device).to(values.dtype)


def fold(rows: torch.Tensor, width: int) -> torch.Tensor:
    """`project` for long rows, with no large matrix (CountSketch): `(R, M) -> (R, width)`."""
    if (length := rows.shape[1]) <= width:
        return rows
    signed = rows * _signs(length, 1, rows.device)[:, 0]
    return torch.nn.functional.pad(signed, (0, -length % width)).view(len(rows), -1, width).sum(1)


def of_patches(patches: torch.Tensor) -> torch.Tensor:
    """`(B, N, D) -> (B, N, 32)`; 16 on fine grids, where more patches share the estimate."""
    return project(patches, 32 if patches.shape[1] <= 400 else 16)


def of_stage(tokens: torch.Tensor) -> torch.Tensor:
    """A block's whole output in 96 numbers: `(B, T, D) -> (B, 96)`."""
    rows, columns = STAGE_SHAPE
    left = _signs(tokens.shape[1], rows, tokens.device)
    right = _signs(tokens.shape[2], columns, tokens.device)
    return (left.T @ tokens.float() @ right).flatten(1)


def quantise(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """int16 with a scale for each row: as small as fp16, with a tenth of its error (2e-5)."""
    scale = rows.abs().amax(-1, keepdim=True).clamp_min(TINY) / 32767
    return (rows / scale).round().to(torch.int16), scale


def patch_errors(new: torch.Tensor, golden: torch.Tensor) -> torch.Tensor:
    """Each patch's relative error: `(B, N, K) -> (B, N)`.

    A patch counts as at least of typical length, or noise on a near-zero one would dominate.
    """
    lengths = golden.norm(dim=-1)
    typical = lengths.square().mean(-1, keepdim=True).sqrt().clamp_min(TINY)
    errors: torch.Tensor = (new - golden).norm(dim=-1) / torch.maximum(lengths, typical)
    return errors
