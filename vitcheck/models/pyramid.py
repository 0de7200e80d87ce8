"""A network's maps at the strides that a detector's neck reads, found from its structure alone."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from vitcheck.models import anatomy
from vitcheck.models.network import Network
from vitcheck.spec import Shape

STRIDES = (8, 16, 32, 64)
_LEAD_IN = 2
"""A block runs at most this many layers before it halves its map. A whole stage runs more."""


@dataclass(frozen=True)
class _Call:
    stride: int | None
    given: torch.Tensor | None
    """Its input as `(B, D, h, w)`, where that is a map at one of the strides."""
    layers_before: int


class Pyramid:
    """Watches one forward pass. The map at a stride is the input of the last block that halves it.

    That is the output of a ResNet's stage, and the P3 or P4 of a YOLO's backbone.
    """

    def __init__(self, shape: Shape) -> None:
        # A layer either pads or drops an odd row.
        self._grids = {
            stride: [
                (rounded(shape[0] / stride), rounded(shape[1] / stride))
                for rounded in (math.floor, math.ceil)
            ]
            for stride in STRIDES
        }
        self._open: list[_Call] = []
        self._halved: dict[int, _Call] = {}
        self._layers = 0

    @contextmanager
    def listen(self, layers: Iterable[nn.Module]) -> Iterator[Pyramid]:
        with ExitStack() as hooks:
            for part in layers:
                if not isinstance(part, torch.jit.ScriptModule):  # those take no hooks
                    hooks.enter_context(part.register_forward_pre_hook(self._enter))
                    hooks.enter_context(part.register_forward_hook(self._leave, always_call=True))
            yield self

    def levels(self, features: torch.Tensor) -> list[torch.Tensor]:
        """`(B, D, h, w)` maps from fine to coarse, up to `features`. A plain ViT has only that."""
        found = (self._halved[stride].given for stride in sorted(self._halved))
        whole = (each for each in found if each is not None and len(each) == len(features))
        finer = [each.float() for each in whole if each.shape[2] > features.shape[2]]
        return [*finer, features.float()]

    def _enter(self, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        self._open.append(_Call(*self._as_map(inputs), self._layers))

    def _leave(self, part: nn.Module, _: Any, output: Any) -> None:
        call = self._open.pop()
        self._layers += isinstance(part, nn.Conv2d | nn.Linear)
        if call.stride is None or self._as_map(output)[0] != 2 * call.stride:
            return
        inner = self._halved.get(call.stride)
        if inner is None or inner.layers_before - call.layers_before <= _LEAD_IN:
            self._halved[call.stride] = call

    def _as_map(self, value: Any) -> tuple[int | None, torch.Tensor | None]:
        tensor = anatomy.first_tensor(value)
        if tensor is None or tensor.ndim not in (3, 4) or not tensor.is_floating_point():
            return None, None
        for stride, grids in self._grids.items():
            for rows, columns in grids:
                if tensor.shape[2:] == (rows, columns):
                    return stride, tensor
                if tensor.ndim == 4 and tensor.shape[1:3] == (rows, columns):
                    return stride, tensor.permute(0, 3, 1, 2)
                if tensor.ndim == 3 and tensor.shape[1] == rows * columns:
                    return stride, tensor.mT.unflatten(2, (rows, columns))
        return None, None


def backbone(network: Network, module: nn.Module) -> list[nn.Module]:
    """The layers of the network's module, or of a copy, without a detector's own neck and head."""
    return [
        layer
        for name, layer in module.named_modules()
        if anatomy.part_of(name, network.parts) in (None, "backbone")
    ]
