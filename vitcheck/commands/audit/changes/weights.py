"""Faults in the weights: not loaded, lost in a rename, disturbed or rounded."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn

from vitcheck.commands.audit.changes.base import (
    Change,
    ModelMutator,
    NotApplicableError,
    need,
    weights_named,
)
from vitcheck.models import anatomy
from vitcheck.models.model import Model

REGISTERS = r"(register_tokens?|storage_tokens|reg_tokens?|registers)$"
POSITIONS = r"pos(ition)?(s|al)?_?emb"
_LAYER_SCALE = r"(^|\.)(gamma_?\d?|lambda_?\d|layer_?scale\w*)$"


def _noise(like: Tensor, stream: torch.Generator) -> Tensor:
    """Drawn on the CPU, so that every device gets the same."""
    return torch.randn(like.shape, generator=stream).to(like)


def _matrices(module: nn.Module) -> list[nn.Parameter]:
    found = [w for w in module.parameters() if w.ndim in (2, 4) and w.is_floating_point()]
    return need(found, "weight matrices")


def _initialise(parts: Iterable[nn.Module]) -> None:
    stream = torch.Generator().manual_seed(0)
    for part in parts:
        for name, weight in part.named_parameters():
            if weight.ndim > 1:  # the variance of PyTorch's default for linear layers
                weight.data = _noise(weight, stream) * (3 * weight[0].numel()) ** -0.5
            else:
                weight.data = torch.full_like(weight, 0 if name.endswith("bias") else 1)


def _nothing_loaded(mutator: ModelMutator) -> Model:
    module = mutator.copy()
    _matrices(module)
    _initialise([module])
    return mutator.with_module(module)


def _blocks_not_loaded(share: float, mutator: ModelMutator) -> Model:
    module = mutator.copy()
    blocks = need(anatomy.blocks(module), "repeated blocks")
    _initialise(blocks[-max(1, int(share * len(blocks))) :])
    return mutator.with_module(module)


def _filled(pattern: str, value: float, what: str, mutator: ModelMutator) -> Model:
    module = mutator.copy()
    for weight in need(weights_named(module, pattern), what):
        weight.data = torch.full_like(weight, value)
    return mutator.with_module(module)


def _disturbed(strength: float, mutator: ModelMutator) -> Model:
    module, stream = mutator.copy(), torch.Generator().manual_seed(0)
    for weight in _matrices(module):
        weight.data = weight.data + strength * weight.data.std() * _noise(weight, stream)
    return mutator.with_module(module)


def _to_int8(weight: Tensor) -> Tensor:
    others = tuple(range(1, weight.ndim))
    step = weight.abs().amax(others, keepdim=True).clamp_min(1e-12) / 127
    return (weight / step).round() * step


def _rounded(cut: Callable[[Tensor], Tensor], allowed_by: set[str], mutator: ModelMutator) -> Model:
    if (tolerance := mutator.model.spec.tolerance) in allowed_by:
        raise NotApplicableError(f"`tolerance: {tolerance}` says that this is intended")
    module = mutator.copy()
    for weight in _matrices(module):
        weight.data = cut(weight.data)
    return mutator.with_module(module)


CHANGES = (
    Change("unloaded-all", "weights", "No weight is loaded", _nothing_loaded),
    Change(
        "unloaded-half",
        "weights",
        "The later half of the blocks is not loaded",
        partial(_blocks_not_loaded, 0.5),
    ),
    Change(
        "unloaded-last-block",
        "weights",
        "The last block is not loaded",
        partial(_blocks_not_loaded, 0),
    ),
    Change(
        "layerscale-lost",
        "weights",
        "LayerScale is lost in a rename, and stays at 1",
        partial(_filled, _LAYER_SCALE, 1, "LayerScale"),
    ),
    *(
        Change(
            f"weight-noise-{strength}",
            "weights",
            f"Every matrix gets noise of {100 * strength:g}% of its spread",
            partial(_disturbed, strength),
        )
        for strength in (0.001, 0.01, 0.1)
    ),
    Change(
        "weights-bf16",
        "weights",
        "The matrices are rounded to bf16, undeclared",
        partial(_rounded, lambda weight: weight.bfloat16().float(), {"reduced", "quantized"}),
    ),
    Change(
        "weights-int8",
        "weights",
        "The matrices are rounded to int8 row by row, undeclared",
        partial(_rounded, _to_int8, {"quantized"}),
    ),
    Change(
        "registers-zeroed",
        "tokens",
        "The register tokens are not loaded, and stay at zero",
        partial(_filled, REGISTERS, 0, "register tokens"),
    ),
    Change(
        "position-lost",
        "position",
        "The position embedding is not loaded, and stays at zero",
        partial(_filled, POSITIONS, 0, "position embedding"),
    ),
)
