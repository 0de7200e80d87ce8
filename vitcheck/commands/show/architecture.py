"""The way from pixels to tokens, read from a model while it runs."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from vitcheck.inference.outputs import Outputs
from vitcheck.models import anatomy
from vitcheck.models.model import Model
from vitcheck.results.show import ArchitectureSummary, FirstLayer
from vitcheck.spec import Shape

_SPECIAL = {
    "CLS": r"cls_token|class_token|class_embedding",
    "register": r"register_tokens|reg_token|storage_tokens",
    "distillation token": r"dist_token|distillation_token",
}


@contextmanager
def tracing(model: Model) -> Iterator[Callable[[Outputs], ArchitectureSummary]]:
    """Yields a function that, given the outputs of a pass, says which way the pixels took."""
    stems: list[FirstLayer | None] = []
    entering: list[torch.Size] = []

    def first_layer(layer: nn.Module, _: Any, output: torch.Tensor) -> None:
        if not stems:
            stems.append(_stem(layer, output.shape, model.recipe.shape))

    def first_block(_: nn.Module, inputs: Any) -> None:
        if (tensor := anatomy.first_tensor(inputs)) is not None:
            entering.append(tensor.shape)

    with ExitStack() as hooks:
        for layer in model.network.module.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(first_layer))
        for block in model.blocks[:1]:
            hooks.enter_context(block.register_forward_pre_hook(first_block))
        yield lambda outputs: _summary(model, outputs, stems, entering[0] if entering else ())


def _summary(
    model: Model, outputs: Outputs, stems: list[FirstLayer | None], shape: Sequence[int]
) -> ArchitectureSummary:
    stem = stems[0] if stems else None
    tokens = shape[1] if len(shape) == 3 and shape[0] == len(outputs.summary) else None
    features = None if outputs.features is None else (*outputs.grid, outputs.features.shape[2])
    grid = ArchitectureSummary(stem=stem, features=features).grid
    return ArchitectureSummary(
        stem=stem,
        tokens=tokens,
        special=_special(model.network.module, tokens - math.prod(grid)) if tokens and grid else {},
        blocks=len(model.blocks),
        features=features,
        classes=None if outputs.logits is None else outputs.logits.shape[1],
    )


def _stem(layer: nn.Module, output: torch.Size, shape: Shape) -> FirstLayer | None:
    """None where the layer is not one that reads the pixels."""
    parameters = sum(weight.numel() for weight in layer.parameters())
    if isinstance(layer, nn.Conv2d) and layer.in_channels == 3:
        return FirstLayer(
            kernel=(layer.kernel_size[0], layer.kernel_size[1]),
            stride=(layer.stride[0], layer.stride[1]),
            width=layer.out_channels,
            grid=(output[-2], output[-1]),
            parameters=parameters,
        )
    if isinstance(layer, nn.Linear):  # the patches were cut out first, as in the ViT paper
        side = math.isqrt(layer.in_features // 3)
        grid = shape[0] // max(side, 1), shape[1] // max(side, 1)
        if 3 * side**2 == layer.in_features and math.prod(output[:-1]) == math.prod(grid):
            return FirstLayer(
                kernel=(side, side),
                stride=(side, side),
                width=layer.out_features,
                grid=grid,
                parameters=parameters,
            )
    return None


def _special(module: nn.Module, extra: int) -> dict[str, int]:
    """The extra tokens by kind, if the learned ones of the usual names account for just them."""
    found = {
        kind: math.prod(weight.shape[:-1])
        for kind, pattern in _SPECIAL.items()
        for name, weight in module.named_parameters()
        if re.fullmatch(pattern, name.rpartition(".")[2]) and weight.numel()
    }
    if sum(found.values()) == extra:
        return found
    return {"extra token": extra} if extra > 0 else {}
