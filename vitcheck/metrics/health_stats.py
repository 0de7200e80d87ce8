"""The statistics behind `health`, gathered batch by batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.metrics import health
from vitcheck.metrics.basics import TINY, centred, patch_colours, unit, wide
from vitcheck.metrics.similarity import PooledCka

if TYPE_CHECKING:
    from vitcheck.models.model import Model

KEPT_IMAGES = 64
"""The ranks and the head's variation come from this many images at most."""
LEAST_RESPONSE = 0.05
"""The least that one minus the features' cosine may be, for each unit of the pixels' variance."""


class HealthStats:
    def __init__(self) -> None:
        self.count = 0
        self._sums: dict[str, torch.Tensor] = {}
        self._kept: dict[str, torch.Tensor] = {}
        self._colour = PooledCka()
        self._pixels: list[torch.Tensor] = []

    def add(self, pixels: torch.Tensor, outputs: Outputs) -> None:
        room = max(0, KEPT_IMAGES - self.count)
        self.count += len(pixels)
        if room:
            self._pixels.append(patch_colours(pixels, (4, 4)))
        terms, kept = {}, {}
        patches = outputs.features
        if patches is not None and patches.shape[1] > 1 and outputs.norms is not None:
            terms = {
                "patch_cosine": health.patch_cosine(patches),
                "outlier_share": health.outliers(outputs.norms).float().mean(1),
                "coherence": health.coherence(patches, outputs.grid),
                "image_cosine": unit(centred(patches).flatten(1)),
            }
            if room:  # a GPU solves for these one image at a time, unless torch is recent
                kept["ranks"] = health.effective_rank(patches[:room])
            self._colour.add(patches, patch_colours(pixels, outputs.grid))
        if outputs.cls is not None:
            terms["cls_cosine"], kept["cls"] = unit(outputs.cls), outputs.cls
        if outputs.logits is not None:
            kept["logits"] = outputs.logits
        for name, term in terms.items():
            self._sums[name] = wide(term).sum(0) + self._sums.get(name, 0)
        for name, rows in kept.items():
            self._kept[name] = torch.cat([self._kept.get(name, rows[:0]), rows])[:KEPT_IMAGES]

    def blind(self) -> list[str]:
        """The cosines that stay near 1 although the pixels differ."""
        colours, values = torch.cat(self._pixels), self.values()
        between = float(centred(colours).var(0, correction=0).mean())
        within = float(colours.var(1, correction=0).mean())
        variances = {"patch_cosine": within, "image_cosine": between, "cls_cosine": between}
        return [
            name
            for name, variance in variances.items()
            if 1 - values.get(name, 0) < LEAST_RESPONSE * variance - 1e-6
        ]

    def values(self) -> dict[str, float]:
        """Those that need more images than it saw are left out."""
        found = {
            name: float(total) / self.count for name, total in self._sums.items() if total.ndim == 0
        }
        if found:
            found["effective_rank"] = float(self._kept["ranks"].mean())
            found["colour_cka"] = self._colour.value()
        if self.count >= 2:
            found |= {
                name: float(health.mean_cosine(total, self.count))
                for name, total in self._sums.items()
                if total.ndim
            }
            if "cls" in self._kept and not self._kept["cls"].any():
                found["cls_cosine"] = 1.0
            if "logits" in self._kept:
                logits = self._kept["logits"]
                if logits.shape[1] > 1:  # adding one number to every logit changes no probability
                    logits = logits - logits.mean(1, keepdim=True)
                found["head_variation"] = float(
                    centred(logits).norm() / logits.norm().clamp_min(TINY)
                )
        if self.count >= 4 and "cls" in self._kept:
            found["cls_rank"] = float(health.effective_rank(self._kept["cls"][None]))
        return found


def non_finite_weights(model: Model) -> list[str]:
    """With a norm's running statistics. Other buffers, such as masks, may hold infinity."""
    module = model.network.module
    statistics = (each for each in module.named_buffers() if ".running_" in f".{each[0]}")
    weights = {name: w for name, w in (*module.named_parameters(), *statistics) if w.numel()}
    if not weights:
        return []
    # A sum is finite only if every term is, and needs no copy of the weights.
    finite = torch.stack([weight.sum().isfinite() for weight in weights.values()]).tolist()
    return [name for name, ok in zip(weights, finite, strict=True) if not ok]


def untrained_blocks(model: Model) -> dict[int, bool]:
    """For each block that has large matrices, whether they are still as they were initialised."""
    found, doubtful = {}, []
    # Distilling a detector's backbone leaves its neck and its head as random as they were.
    distilled = model.spec.teachers or "ultralytics" in model.network.libraries
    backbone_only = distilled and model.network.parts and not model.predictor
    for index, block in enumerate(model.blocks):
        if backbone_only and model.part_of(model.block_names[index]) != "backbone":
            continue
        matrices = [w for w in block.parameters() if w.ndim > 1 and min(w.flatten(1).shape) >= 64]
        if matrices:
            found[index] = _is_untrained(matrices)
        if len(matrices) == 1:
            doubtful.append(index)
    # A MobileNet's or an EfficientNet's lone projection may stay as even as noise when trained.
    return found if all(found.values()) else found | dict.fromkeys(doubtful, False)


def _is_untrained(matrices: Sequence[torch.Tensor]) -> bool:
    """One matrix proves nothing: trained value and output projections are as even as noise."""
    structures = torch.stack([health.weight_structure(weight) for weight in matrices]).tolist()
    even, noise = 0, 0
    for weight, structure in zip(matrices, structures, strict=True):
        # By chance alone the structure strays from 1 by about 2 / (rows + columns).
        chance = 0.01 + 16 / sum(weight.flatten(1)[:256, :512].shape)
        even += structure < 1 + chance  # also a constant or orthogonal start
        noise += weight.numel() * (abs(structure - 1) < chance)
    # A transformer's MLP holds two thirds of its block.
    return even == len(matrices) or noise > 0.6 * sum(weight.numel() for weight in matrices)
