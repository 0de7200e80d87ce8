"""Layers that do more than compute: those that wait for other ranks, and quantisers' observers."""

from __future__ import annotations

import copy

from torch import Tensor, nn
from torch.ao.quantization import FakeQuantize
from torch.nn.modules.batchnorm import _BatchNorm


class _LocalBatchNorm(nn.SyncBatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        return _BatchNorm.forward(self, input)


def unsynchronise(module: nn.Module) -> None:
    """In training mode a `SyncBatchNorm` waits for every rank, and vitcheck runs on one alone.

    A subclass keeps its own forward pass, as timm's applies its activation there.
    """
    for layer in module.modules():
        if isinstance(layer, nn.SyncBatchNorm) and not isinstance(layer, _LocalBatchNorm):
            kind = type(layer)
            bases = (_LocalBatchNorm,) if kind is nn.SyncBatchNorm else (kind, _LocalBatchNorm)
            layer.__class__ = type(kind.__name__, bases, {})


def local_copy(module: nn.Module) -> nn.Module:
    """A deep copy that waits for no other rank. A process group cannot be copied."""
    groups = [each.process_group for each in module.modules() if isinstance(each, nn.SyncBatchNorm)]
    copied = copy.deepcopy(module, {id(group): group for group in groups})
    unsynchronise(copied)
    return copied


def fake_quantisers(module: nn.Module) -> list[FakeQuantize]:
    """Those of quantisation-aware training. They learn ranges in evaluation mode too."""
    return [layer for layer in module.modules() if isinstance(layer, FakeQuantize)]


def freeze_ranges(module: nn.Module) -> None:
    """Keeps the ranges that training learnt. A quantiser that has seen nothing has none to keep."""
    for layer in fake_quantisers(module):
        if not any(bound.isinf().any() or not bound.numel() for bound in layer.buffers()):
            layer.disable_observer()
