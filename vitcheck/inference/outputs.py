"""What one forward pass gives."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from vitcheck.errors import ModelError
from vitcheck.lazy import torch

Tensors: TypeAlias = Mapping[str, "torch.Tensor"]


@dataclass(frozen=True)
class Outputs:
    """A batch of outputs, in fp32 on the model's device. What a model lacks is None."""

    features: torch.Tensor | None = None
    """`(B, N, D)`: the patches, row by row."""
    grid: tuple[int, int] = (0, 0)
    cls: torch.Tensor | None = None
    """`(B, D)`"""
    logits: torch.Tensor | None = None
    """`(B, C)`"""
    stages: torch.Tensor | None = None
    """`(B, 1 + blocks, 96)`: sketches of the embedding and of each block's output."""
    norms: torch.Tensor | None = None
    """`(B, N)`: the patches' lengths before the final norm, which would hide outliers."""
    others: tuple[Tensors, ...] = ()
    """For each image, the rest of the model's own output, such as boxes, masks or depth."""
    blocks: tuple[int, ...] = ()
    """For each stage after the embedding, which of the model's blocks gave it."""

    @property
    def patches(self) -> torch.Tensor:
        """`features`, for a check that declared that it needs them."""
        assert self.features is not None
        return self.features

    @property
    def summary(self) -> torch.Tensor:
        """`(B, D)` for the whole image: the CLS token, else the mean patch, else the logits."""
        if self.cls is not None:
            return self.cls
        if self.features is None and self.logits is None:
            raise ModelError("this model gives no features, embedding or logits to score")
        return (
            self.logits
            if self.features is None and self.logits is not None
            else self.patches.mean(1)
        )

    @property
    def shapes(self) -> dict[str, list[int]]:
        """One image's outputs by name and shape."""
        shapes = {
            name: list(t.shape[1:])
            for name, t in (("cls_token", self.cls), ("logits", self.logits))
            if t is not None
        }
        return (
            shapes
            if self.features is None
            else {"features": [*self.grid, self.features.shape[-1]], **shapes}
        )

    @property
    def kinds(self) -> set[str]:
        """What a check may need: the names in `shapes`, and `outputs` if there are `others`."""
        return {*self.shapes, "outputs"} if self.others else set(self.shapes)

    def finite(self) -> torch.Tensor:
        """`(B,)`: whether all of an image's outputs are finite."""
        return self._finite

    @functools.cached_property
    def _finite(self) -> torch.Tensor:
        given = [t for t in (self.features, self.cls, self.logits) if t is not None]
        found = [t.flatten(1).abs().amax(1).isfinite() for t in given]
        for name in self.others[0] if self.others else ():
            found.append(torch.stack([own[name].isfinite().all() for own in self.others]))
        return torch.stack(found).all(0)

    def tensors(self) -> dict[str, torch.Tensor]:
        names = "features", "cls", "logits", "stages", "norms"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def to_maps(self) -> dict[str, torch.Tensor]:
        """`tensors`, with the features as `(B, rows, columns, D)`, so that they keep the grid."""
        maps = {} if self.features is None else {"features": self.features.unflatten(1, self.grid)}
        return self.tensors() | maps

    @staticmethod
    def from_maps(maps: dict[str, torch.Tensor]) -> Outputs:
        fields: dict[str, Any] = dict(maps)
        if (features := maps.get("features")) is not None:
            fields |= {"features": features.flatten(1, 2), "grid": tuple(features.shape[1:3])}
        return Outputs(**fields)

    def take(self, rows: Sequence[int]) -> Outputs:
        tensors = self.tensors()
        if list(rows) == list(range(max(map(len, (self.others, *tensors.values()))))):
            return self
        others = tuple(self.others[row] for row in rows) if self.others else ()
        taken = {name: take(t, rows) for name, t in tensors.items()}
        return replace(self, others=others, **taken)  # type: ignore[arg-type]

    @staticmethod
    def join(parts: Sequence[Outputs]) -> Outputs:
        if len(parts) == 1:
            return parts[0]
        joined = {name: torch.cat([getattr(p, name) for p in parts]) for name in parts[0].tensors()}
        others = tuple(own for part in parts for own in part.others)
        return replace(parts[0], others=others, **joined)  # type: ignore[arg-type]


def take(tensor: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
    """Those rows of a batch, with no copy where they follow each other."""
    if rows and list(rows) == list(range(rows[0], rows[0] + len(rows))):
        return tensor[rows[0] : rows[0] + len(rows)]
    return tensor[list(rows)]
