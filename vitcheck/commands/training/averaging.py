"""Lightning's weight averaging, under which a checkpoint holds other weights than the module.

Lightning has no public way to reach the average, so this reads its callbacks' private attribute.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel

_AVERAGE = "_average_model"


def run_after_averagers(trainer: Any, callback: object) -> None:
    """Hooks run in the order of the list, and an average must be updated before it is scored."""
    last = [each for each in trainer.callbacks if each is callback or hasattr(each, _AVERAGE)][-1]
    if last is not callback:
        others = [each for each in trainer.callbacks if each is not callback]
        others.insert(others.index(last) + 1, callback)
        trainer.callbacks = others  # a new list, since Lightning is going through the old one


@contextmanager
def saved_weights(trainer: Any, pl_module: torch.nn.Module) -> Iterator[None]:
    """Meanwhile the module holds what a checkpoint would. The average may be on another device.

    `StochasticWeightAveraging` has no `AveragedModel`: its checkpoints hold the live weights.
    """
    averages = [getattr(each, _AVERAGE, None) for each in reversed(trainer.callbacks)]
    average = next((each for each in averages if isinstance(each, AveragedModel)), None)
    if average is None:
        yield
        return
    live = [tensor.to("cpu", copy=True) for tensor in _tensors(pl_module)]
    try:
        _fill(pl_module, _tensors(average.module))
        yield
    finally:
        _fill(pl_module, live)


def _tensors(module: torch.nn.Module) -> list[torch.Tensor]:
    return [tensor.data for tensor in (*module.parameters(), *module.buffers())]


def _fill(module: torch.nn.Module, values: list[torch.Tensor]) -> None:
    # As in Lightning's own swap, a buffer that was added after the average was made is left.
    for tensor, value in zip(_tensors(module), values, strict=False):
        tensor.copy_(value)
