"""Segmentation by patch k-NN from a memory bank (Balažević et al., arXiv 2306.01667)."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.lazy import torch
from vitcheck.metrics.basics import unit

TEMPERATURE = 0.02
_QUERIES_AT_ONCE, _ENTRIES_AT_ONCE, _CLASSES_AT_ONCE = 1024, 4096, 16


def class_shares(labels: torch.Tensor, grid: tuple[int, int], classes: int) -> torch.Tensor:
    """The share of each patch that each class covers: `(H, W) -> (N, K)`. -1 is unlabelled."""
    row, column = (
        (2 * torch.arange(length) + 1) * count // (2 * length)
        for length, count in zip(labels.shape, grid, strict=True)
    )
    cells = (row[:, None] * grid[1] + column) * (classes + 1) + labels + 1
    counts = cells.flatten().bincount(minlength=grid[0] * grid[1] * (classes + 1))
    counts = counts.view(-1, classes + 1)
    return counts[:, 1:] / counts.sum(1, keepdim=True).clamp_min(1)


class MemoryBank:
    """At most `capacity` labelled patches, shared out equally among a known number of images."""

    def __init__(self, capacity: int, images: int, like: torch.Tensor, classes: int) -> None:
        """`like` is one image's patches, `(N, D)`, on the device that will search."""
        self.capacity, self.images = min(capacity, images * len(like)), images
        self.patches = like.new_empty(self.capacity, like.shape[1])
        self.shares = like.new_empty(self.capacity, classes, dtype=torch.float16)
        self.owners = like.new_empty(self.capacity, dtype=torch.int64)
        self.size = self.offered = 0

    def add(self, image: int, patches: torch.Tensor, shares: torch.Tensor) -> None:
        """Keep that image's quota of `(N, D)` and `(N, K)`, favouring the classes rare in it."""
        quota = (image + 1) * self.capacity // self.images - image * self.capacity // self.images
        rows = shares.sum(1).nonzero()[:, 0]
        self.offered += len(rows)
        if len(rows) > quota:
            main = shares[rows].argmax(1)
            draw = torch.rand(len(rows), generator=torch.Generator().manual_seed(image))
            rows = rows[(draw * main.bincount()[main]).argsort(stable=True)[:quota]]
        place = slice(self.size, self.size + len(rows))
        self.patches[place] = unit(patches[rows.to(patches.device)])
        self.shares[place], self.owners[place] = shares[rows], image
        self.size += len(rows)

    def votes(self, patches: torch.Tensor, k: int, without: Sequence[int] = ()) -> torch.Tensor:
        """The classes of each patch's k nearest, softmax-weighted: `(N, D) -> (N, K)`.

        `without` are the images whose entries may not vote.
        """
        votes = []
        barred = torch.isin(self.owners[: self.size], self.owners.new_tensor(without))
        for queries in unit(patches).split(_QUERIES_AT_ONCE):
            best, nearest = queries[:, :0], self.owners.new_empty(len(queries), 0)
            for start in range(0, self.size, _ENTRIES_AT_ONCE):
                block = slice(start, min(start + _ENTRIES_AT_ONCE, self.size))
                cosines = queries @ self.patches[block].T
                if without:
                    cosines.masked_fill_(barred[block], -torch.inf)
                cosines, rows = cosines.topk(min(k, cosines.shape[1]))
                best, nearest = torch.cat([best, cosines], 1), torch.cat([nearest, rows + start], 1)
                best, kept = best.topk(min(k, best.shape[1]))
                nearest = nearest.gather(1, kept)
            weights = (best / TEMPERATURE).softmax(1).nan_to_num(0)
            votes.append((weights[:, None] @ self.shares[nearest].float())[:, 0])
        return torch.cat(votes)


def pixel_classes(votes: torch.Tensor, grid: tuple[int, int], to: tuple[int, ...]) -> torch.Tensor:
    """The winning class of each pixel, after enlarging the votes bilinearly: `(N, K) -> (H, W)`."""
    best = votes.new_zeros(to)
    winners = torch.zeros_like(best, dtype=torch.int64)
    for classes in votes.any(0).nonzero()[:, 0].split(_CLASSES_AT_ONCE) if votes.any() else ():
        maps = votes[:, classes].T.unflatten(1, grid)[None]
        top, which = torch.nn.functional.interpolate(maps, to, mode="bilinear")[0].max(0)
        winners, best = classes[which].where(top > best, winners), top.maximum(best)
    return winners
