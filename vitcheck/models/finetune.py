"""A short, seeded, end-to-end fine-tune of a copy of a backbone, under a small detection head."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from vitcheck.errors import ModelError, NotTrainableError
from vitcheck.metrics import box_coding
from vitcheck.metrics.average_precision import Detections, TrueBoxes
from vitcheck.models.network import Network
from vitcheck.models.pyramid import Pyramid, backbone
from vitcheck.models.training_layers import local_copy

WIDTH = 64
HEAD_RATE = 4e-3
RATE = 1e-3
"""Adam's, for a backbone with batch norm."""
GENTLE_RATE = 1e-4
"""For any other backbone, such as a ViT, which the higher rate would wreck."""
WARM_UP = 0.1
BOX_WEIGHT = 5
_PRIOR = 0.05
"""How confident an untrained head is."""

TrainingBatch = tuple[torch.Tensor, Sequence[TrueBoxes]]
"""uint8 `(B, H, W, C)` pixels, and their boxes."""


def _layer(channels: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(channels, WIDTH, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(WIDTH))


class _Head(nn.Module):
    """A feature pyramid's top-down path, then two layers on its finest map."""

    def __init__(self, widths: Sequence[int], cells: int, classes: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(_layer(width, 1) for width in widths)
        last = nn.Conv2d(WIDTH, classes + 4, 3, padding=1)
        assert last.bias is not None
        nn.init.normal_(last.weight, std=0.01)
        nn.init.constant_(last.bias[:-4], math.log(_PRIOR / classes))
        nn.init.constant_(last.bias[-4:], math.log(max(0.2, 2 / cells)))  # a box of a few cells
        self.tower = nn.Sequential(_layer(WIDTH, 3), nn.SiLU(), last)

    def forward(self, levels: Sequence[torch.Tensor]) -> torch.Tensor:
        *finer, merged = (layer(each) for layer, each in zip(self.lateral, levels, strict=True))
        for level in reversed(finer):
            merged = level + functional.interpolate(merged, level.shape[2:])
        found: torch.Tensor = self.tower(merged)
        return found


class Detector:
    """It owns a copy of the model's network. Make it and train it under `seeded`."""

    def __init__(
        self,
        network: Network,
        normalise: Callable[[torch.Tensor], torch.Tensor],
        example: torch.Tensor,
        classes: int,
    ) -> None:
        """`example` is one normalised image, on the network's device."""
        self._network, self._normalise, self._classes = network, normalise, classes
        if not any(weight.is_floating_point() for weight in network.module.parameters()):
            raise NotTrainableError("it has no weights that torch can train")
        self._module = local_copy(network.module)
        self._layers = backbone(network, self._module)
        self._weights = [each for each in self._module.parameters() if each.is_floating_point()]
        for weight in self._weights:
            weight.requires_grad_()
        with torch.enable_grad():
            levels = self._levels(example)
        if not levels[-1].requires_grad:
            raise NotTrainableError("no gradient reaches its weights")
        widths, cells = [level.shape[1] for level in levels], min(levels[0].shape[2:])
        self._head = _Head(widths, cells, classes).to(example.device)

    def _levels(self, images: torch.Tensor) -> list[torch.Tensor]:
        with Pyramid((images.shape[2], images.shape[3])).listen(self._layers) as pyramid:
            raw = self._network.forward(self._module, images)
        return pyramid.levels(raw["features"])

    def _predict(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, box_coding.Grid]:
        """The classes' logits `(B, N, classes)`, the sides `(B, N, 4)`, and their grid."""
        found = self._head(self._levels(self._normalise(pixels)))
        cells = found.flatten(2).mT
        return cells[..., :-4], cells[..., -4:], (found.shape[2], found.shape[3])

    def train(self, batches: Iterable[TrainingBatch], steps: int) -> None:
        """Only batch norm leaves evaluation mode, so no dropout or masking adds noise."""
        kinds = nn.BatchNorm2d | nn.SyncBatchNorm
        norms = [each for each in self._layers if isinstance(each, kinds)]
        for norm in norms:
            norm.train()
            norm.momentum = 0.1  # a YOLO's 0.03 would leave stale statistics after so few steps
        head = list(self._head.parameters())
        optimiser = torch.optim.Adam(head, HEAD_RATE, fused=True)
        optimiser.add_param_group({"params": self._weights, "lr": RATE if norms else GENTLE_RATE})
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / (WARM_UP * steps + 1), 1 - step / steps)
        )
        for pixels, truths in batches:
            with torch.enable_grad():
                loss = self._loss(*_mirrored_at_random(pixels, truths))
            optimiser.zero_grad()
            loss.backward()
            if not nn.utils.clip_grad_norm_([*head, *self._weights], 10).isfinite():
                raise ModelError("its fine-tuning diverged: the gradient is not finite")
            optimiser.step()
            schedule.step()
        for part in (self._head, *norms):
            part.eval()

    def _loss(self, pixels: torch.Tensor, truths: Sequence[TrueBoxes]) -> torch.Tensor:
        """Cross-entropy with how central a cell is in each class, and the boxes' GIoU loss."""
        logits, sides, grid = self._predict(pixels)
        targets = [box_coding.encode(truth, grid, self._classes) for truth in truths]
        heat, true_sides, counts = (
            torch.stack([getattr(each, name) for each in targets]).to(logits.device)
            for name in ("heat", "sides", "counts")
        )
        entropy = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none")
        central = heat.amax(2)
        inside = central > 0
        found, true = (box_coding.corners_of(each, grid)[inside] for each in (sides, true_sides))
        apart: torch.Tensor = generalized_box_iou_loss(found, true) * central[inside]
        return (entropy[counts].sum() + BOX_WEIGHT * apart.sum()) / central.sum().clamp_min(1)

    def detect(self, pixels: torch.Tensor) -> list[Detections]:
        logits, sides, grid = self._predict(pixels)
        pairs = zip(logits.sigmoid(), sides, strict=True)
        return [box_coding.decode(heat, own, grid) for heat, own in pairs]


def _mirrored_at_random(pixels: torch.Tensor, truths: Sequence[TrueBoxes]) -> TrainingBatch:
    flips = torch.rand(len(pixels)) < 0.5
    mirrored = [
        replace(truth, corners=abs(truth.corners[:, [2, 1, 0, 3]] - [1, 0, 1, 0]))
        if flip
        else truth
        for truth, flip in zip(truths, flips, strict=True)
    ]
    return pixels.flip(2).where(flips[:, None, None, None].to(pixels.device), pixels), mirrored


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The CPU's generator is the only one used, and the caller's training gets its state back."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield
