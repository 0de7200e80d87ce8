"""Faults in the code: the weights are right, and a layer computes something else."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vitcheck.commands.audit.changes.base import Change, Function, ModelMutator, need, weights_named
from vitcheck.commands.audit.changes.weights import POSITIONS, REGISTERS
from vitcheck.models import anatomy
from vitcheck.models.model import Model

_RELUS: tuple[Function, ...] = (F.relu, torch.relu, Tensor.relu)
_SWAPS: dict[Function, Function] = dict.fromkeys((*_RELUS, F.silu), F.gelu)
_SWAPS[F.gelu] = F.relu


def _with_first(value: Any, tensor: Tensor) -> Any:
    """`value` with another tensor where `anatomy.first_tensor` finds one."""
    if isinstance(value, list | tuple):
        return type(value)([_with_first(value[0], tensor), *value[1:]])
    return tensor


def _after_block(
    mutator: ModelMutator, index: int, alter: Callable[[Tensor, Tensor], Tensor]
) -> Model:
    """`alter` makes the block's new output from its input and its output."""

    def hook(_: nn.Module, inputs: Any, output: Any) -> Any:
        before, after = anatomy.first_tensor(inputs), anatomy.first_tensor(output)
        assert before is not None and after is not None  # the unchanged model gave both
        return _with_first(output, alter(before, after))

    module = mutator.copy()
    anatomy.blocks(module)[index].register_forward_hook(hook)
    return mutator.with_module(module)


def _in_the_middle(alter: Callable[[Tensor, Tensor], Tensor], mutator: ModelMutator) -> Model:
    alike = [
        index for index, (before, after) in mutator.forward_pass.blocks.items() if before == after
    ]
    return _after_block(mutator, need(alike, "repeated blocks")[len(alike) // 2], alter)


def _peaks(tokens: Tensor) -> Tensor:
    return tokens.abs().amax(tuple(range(1, tokens.ndim)), keepdim=True)


def _overflow(_: Tensor, tokens: Tensor) -> Tensor:
    return tokens.masked_fill(tokens.abs() == _peaks(tokens), torch.inf)


def _saturate(_: Tensor, tokens: Tensor) -> Tensor:
    return tokens.clamp(-_peaks(tokens) / 2, _peaks(tokens) / 2)


def _register_count(mutator: ModelMutator) -> int:
    found = need(weights_named(mutator.model.network.module, REGISTERS), "register tokens")
    return found[0].numel() // found[0].shape[-1]


def _grid_starts_early(registers: bool, mutator: ModelMutator) -> Model:
    """The patch grid is read from the first register on, or from the CLS token on."""
    if registers:
        _register_count(mutator)
    patches = need(mutator.forward_pass.outputs.get("features"), "patch grid")[2:].numel()
    last = max(need(mutator.forward_pass.blocks, "repeated blocks"))
    shape, start = mutator.forward_pass.blocks[last][1], int(registers)
    need(len(shape) == 3 and start < shape[1] - patches <= 16, "tokens before its patches")
    return _after_block(
        mutator,
        last,
        lambda _, tokens: torch.cat([tokens[:, :-patches], tokens[:, start : start + patches]], 1),
    )


def _registers_dropped(mutator: ModelMutator) -> Model:
    """To every other token, registers that attention cannot see are as good as gone."""
    count = _register_count(mutator)

    def attend(query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any) -> Tensor:
        key, value = (torch.cat([x[..., :1, :], x[..., 1 + count :, :]], -2) for x in (key, value))
        return F.scaled_dot_product_attention(query, key, value, *rest, **options)

    return mutator.with_functions({F.scaled_dot_product_attention: attend}, "fused attention")


def _interleaved(table: Any) -> Any:
    if isinstance(table, list | tuple):
        return type(table)(map(_interleaved, table))
    return table.unflatten(-1, (2, -1)).mT.flatten(-2)


def _rotary_layout(mutator: ModelMutator) -> Model:
    module = mutator.copy()
    rotary = [
        part
        for part in module.modules()
        if re.search("Rope|RoPE|Rotary", type(part).__name__) and not list(part.children())
    ]
    for part in need(rotary, "rotary embedding"):
        name = "get_embed" if hasattr(part, "get_embed") else "forward"  # timm calls the former
        make = getattr(part, name)
        setattr(part, name, lambda *a, make=make, **k: _interleaved(make(*a, **k)))
    return mutator.with_module(module)


def _position_resize(
    edit: Callable[[dict[str, Any]], dict[str, Any]], mutator: ModelMutator
) -> Model:
    need(weights_named(mutator.model.network.module, POSITIONS), "position embedding")

    def resize(table: Tensor, **options: Any) -> Tensor:
        smooth = options["mode"] in ("bilinear", "bicubic")
        resized: Tensor = F.interpolate(table, **(options | edit(options) if smooth else options))
        return resized

    return mutator.with_functions({F.interpolate: resize}, "resize of its position embedding")


def _other_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate="tanh" if approximate == "none" else "none")


def _swap_activations(
    replacements: dict[Function, Function], what: str, mutator: ModelMutator
) -> Model:
    """Activations, each replaced by a function of the input alone."""

    def substitute(new: Function) -> Function:
        return lambda x, inplace=False, **_: x.copy_(new(x)) if inplace else new(x)

    return mutator.with_functions({old: substitute(new) for old, new in replacements.items()}, what)


def _norm_eps(eps: float, otherwise: float, mutator: ModelMutator) -> Model:
    def substitute(norm: Function) -> Function:
        return lambda *a, **k: norm(*a, **k | {"eps": otherwise if k["eps"] == eps else eps})

    norms: list[Function] = [F.layer_norm, F.batch_norm, F.group_norm, F.rms_norm]
    return mutator.with_functions({norm: substitute(norm) for norm in norms}, "normalisation layer")


def _final_norm_skipped(mutator: ModelMutator) -> Model:
    module = mutator.copy()
    parts = list(module.modules())
    *_, end = need(anatomy.blocks(module), "repeated blocks")[-1].modules()
    norms = [p for p in parts[parts.index(end) + 1 :] if isinstance(p, nn.LayerNorm | nn.RMSNorm)]
    need(norms, "norm after its last block")[0].register_forward_hook(lambda _, x, __: x[0])
    return mutator.with_module(module)


def _attention_scale(mutator: ModelMutator) -> Model:
    def attend(query: Tensor, *rest: Any, **options: Any) -> Tensor:
        return F.scaled_dot_product_attention(query * query.shape[-1] ** -0.5, *rest, **options)

    return mutator.with_functions({F.scaled_dot_product_attention: attend}, "fused attention")


def _train_mode(mutator: ModelMutator) -> Model:
    need(mutator.model.parameters, "PyTorch layers")
    return mutator.with_module(mutator.copy().train())


CHANGES = (
    Change("registers-dropped", "tokens", "The register tokens are left out", _registers_dropped),
    Change(
        "registers-as-patches",
        "tokens",
        "The register tokens are counted as the first patches",
        partial(_grid_starts_early, True),
    ),
    Change(
        "cls-as-patch",
        "tokens",
        "The CLS token is counted as the first patch",
        partial(_grid_starts_early, False),
    ),
    Change(
        "rotary-layout",
        "position",
        "The rotary table is interleaved where it should be in halves",
        _rotary_layout,
    ),
    Change(
        "position-filter",
        "position",
        "The position embedding is resized bilinearly instead of bicubically, or the reverse",
        partial(
            _position_resize,
            lambda old: {"mode": "bilinear" if old["mode"] == "bicubic" else "bicubic"},
        ),
    ),
    Change(
        "position-antialias",
        "position",
        "The position embedding is resized with antialiasing switched the other way",
        partial(_position_resize, lambda old: {"antialias": not old["antialias"]}),
    ),
    Change(
        "gelu-tanh",
        "layers",
        "GELU's tanh approximation replaces the exact one, or the reverse",
        lambda mutator: mutator.with_functions({F.gelu: _other_gelu}, "GELU"),
    ),
    Change(
        "gelu-quick",
        "layers",
        "QuickGELU for GELU",
        partial(_swap_activations, {F.gelu: lambda x: x * torch.sigmoid(1.702 * x)}, "GELU"),
    ),
    Change(
        "relu-leaky",
        "layers",
        "Leaky ReLU, with a slope of 0.01, replaces ReLU",
        partial(_swap_activations, dict.fromkeys(_RELUS, F.leaky_relu), "ReLU"),
    ),
    Change(
        "activation-swapped",
        "layers",
        "ReLU replaces GELU, and GELU replaces ReLU or SiLU",
        partial(_swap_activations, _SWAPS, "GELU, ReLU or SiLU"),
    ),
    Change(
        "norm-eps-small",
        "layers",
        "The norms' epsilon is 1e-5, or 1e-6 where it should be 1e-5",
        partial(_norm_eps, 1e-5, 1e-6),
    ),
    Change(
        "norm-eps-large",
        "layers",
        "The norms' epsilon is 1e-3, or 1e-5 where it should be 1e-3",
        partial(_norm_eps, 1e-3, 1e-5),
    ),
    Change("final-norm-skipped", "layers", "The last norm is left out", _final_norm_skipped),
    Change("attention-scale", "layers", "Attention is scaled twice", _attention_scale),
    Change(
        "block-skipped",
        "layers",
        "The middle block is left out",
        partial(_in_the_middle, lambda before, _: before),
    ),
    Change("train-mode", "mode", "The model is left in train mode", _train_mode),
    Change(
        "dropout-on",
        "mode",
        "A dropout of 10% after the middle block ignores eval mode",
        partial(_in_the_middle, lambda _, after: F.dropout(after, 0.1)),
    ),
    Change(
        "overflow-saturates",
        "overflow",
        "The middle block's output is clipped at half its peak",
        partial(_in_the_middle, _saturate),
    ),
    Change(
        "overflow-infinite",
        "overflow",
        "The middle block's peak overflows to infinity, as in fp16",
        partial(_in_the_middle, _overflow),
    ),
)
