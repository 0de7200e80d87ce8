"""Converts DINOv2 and DINOv3 between the layouts of Meta, timm and transformers.

A weight with no place in the model stays in the result, so that it is reported as extra. Only
what cannot change the features is dropped or made up.
"""

from __future__ import annotations

import math
import re
from dataclasses import replace

import torch
from torch import Tensor, nn

from vitcheck.models.checkpoints.dino_names import common_names, library_of
from vitcheck.models.checkpoints.names import plain_names
from vitcheck.models.checkpoints.parts import CheckpointPart

_LAYOUTS = {
    "Meta": "Meta's layout (lightly-train)",
    "timm": "timm's layout",
    "transformers": "transformers' layout",
}
_ATTENTION_BIAS = re.compile(r"\.attn\.[qkv]\.bias$")
_PERIODS = "rope_embed.periods"
# Meta's trainer computes the rotary periods in bfloat16, which rounds by up to 2**-8 at each step.
_PERIODS_ROUNDING = 2**-6


class DinoConverter:
    """Brings another library's DINO weights into the layout of `module`."""

    def __init__(self, module: nn.Module) -> None:
        state = {k: v for k, v in module.state_dict().items() if isinstance(v, Tensor)}
        # The names have no prefix of transformers' classifiers, and no wrapper.
        self._own = {
            re.sub(r"^\.(dinov2(_with_registers)?\.)?", "", plain): name[1:]
            for name, plain in plain_names(f".{name}" for name in state).items()
        }
        self._state = {plain: state[name] for plain, name in self._own.items()}
        self._library = library_of(self._state)
        self._wanted = common_names(self._state) if self._library else {}
        self._offset = getattr(module, "interpolate_offset", 0)
        buffers = dict(module.named_buffers())
        inverse = buffers.get("rotary_emb.inv_freq", buffers.get("rope_embeddings.inv_freq"))
        self._computed_periods = buffers.get("rope.periods") if inverse is None else 1 / inverse

    def __call__(self, part: CheckpointPart) -> CheckpointPart | None:
        state = {plain: part.tensors[name] for name, plain in plain_names(part.tensors).items()}
        library = library_of(state)
        if not library or not self._library or library == self._library:
            return None
        if len(state) != len(part.tensors) or any(_is_malformed(*item) for item in state.items()):
            return None

        weights, labels = _take_apart(state)
        remarks = [f"converted from {_LAYOUTS[library]}"]
        if self._offset:
            antialias = ", interpolate_antialias: true" if library == "timm" else ""
            remarks.append(
                f"it resizes the position embedding differently from {library}, unless you set "
                f"`args: {{interpolate_offset: 0.0{antialias}}}`"
            )
        self._move_class_position(weights, lacks_it="reg_token" in state)
        remarks += self._compare_periods(weights, labels)
        self._supply_absent(weights)

        result, used = {}, set()
        for name, pieces in self._wanted.items():
            found = [weights[piece] for piece in pieces if piece in weights]
            if len(found) == len(pieces) and len({each.shape for each in found}) == 1:
                result[self._own[name]] = torch.cat(found) if len(found) > 1 else found[0]
                used.update(pieces)
        for name, label in labels.items():
            if name in weights and name not in used and not _has_no_effect(name, weights[name]):
                result[f"{label} (unplaced)" if label in self._state else label] = weights[name]
        return replace(part, tensors=result, remarks=tuple(remarks))

    def _move_class_position(self, weights: dict[str, Tensor], *, lacks_it: bool) -> None:
        """With registers, timm adds the class token's position to the token, once and for all."""
        shapes = {pieces[0]: self._state[name].shape for name, pieces in self._wanted.items()}
        positions, token = weights.get("pos_embed"), weights.get("cls_token")
        if positions is None or token is None or "pos_embed" not in shapes:
            return
        count, wanted = positions.shape[1], shapes["pos_embed"][1]
        if wanted == count + 1 and (lacks_it or math.isqrt(count) ** 2 == count):
            weights["pos_embed"] = torch.cat([torch.zeros_like(positions[:, :1]), positions], 1)
        elif wanted == count - 1 and token.shape == positions[:, :1].shape:
            weights["cls_token"] = token.float() + positions[:, :1].float()
            weights["pos_embed"] = positions[:, 1:]

    def _compare_periods(self, weights: dict[str, Tensor], labels: dict[str, str]) -> list[str]:
        """Meta stores the rotary periods. The others compute them, so they must agree."""
        stored, computed = weights.get(_PERIODS), self._computed_periods
        if stored is None or computed is None:
            return []
        labels[_PERIODS] = f"{_PERIODS} (not the rotary periods that the model computes)"
        if stored.shape != computed.shape:
            return []
        gap = 0.0 if stored.is_meta else float((stored.float() / computed.cpu() - 1).abs().max())
        if not gap <= _PERIODS_ROUNDING:
            return []
        del weights[_PERIODS]
        remark = (
            f"the file's rotary periods are rounded by up to {gap:.2%} and the model computes "
            "exact ones, so the features differ slightly"
        )
        return [remark] if gap > 1e-5 else []

    def _supply_absent(self, weights: dict[str, Tensor]) -> None:
        """What the model holds, and the file's library has no need to store."""
        # A bias that only some blocks lack is missing, not switched off.
        stored = {name[-6:] for name in weights if _ATTENTION_BIAS.search(name)}
        # While a distributed checkpoint is compared by shape, its weights are on the meta device.
        device = weights["cls_token"].device if "cls_token" in weights else None
        for name, pieces in self._wanted.items():
            own = self._state[name]
            for piece in pieces:
                if piece == "mask_token":
                    token = weights.get(piece)
                    if token is None or token.numel() != own.numel():
                        token = torch.zeros(own.shape)
                    weights[piece] = token.reshape(own.shape)
                elif _ATTENTION_BIAS.search(piece) and piece[-6:] not in stored:
                    weights[piece] = torch.zeros(len(own) // len(pieces), device=device)
                elif piece.endswith(".bias_mask"):
                    on = not piece.endswith(".k.bias_mask") or "k.bias" in stored
                    weights[piece] = torch.full((len(own) // len(pieces),), float(on))
                elif piece == _PERIODS or piece.startswith("local_cls_norm.") or not own.numel():
                    weights.setdefault(piece, own)


def _is_malformed(name: str, tensor: Tensor) -> bool:
    """As in one rank's shard, whose tensors are flat or empty."""
    if name.endswith(("pos_embed", "position_embeddings")):
        return tensor.ndim != 3
    return ".attn.qkv." in name and (not tensor.ndim or len(tensor) % 3 != 0)


def _take_apart(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The weights under their common names, and what to call each if it finds no place."""
    weights: dict[str, Tensor] = {}
    labels: dict[str, str] = {}
    for name, pieces in common_names(state).items():
        joined = len(pieces) > 1 and state[name].ndim > 0
        tensors = state[name].tensor_split(len(pieces)) if joined else [state[name]]
        for piece, tensor in zip(pieces, tensors, strict=False):
            if piece in weights and _same(weights[piece], tensor):
                continue  # Meta's ConvNeXt stores its final norm under two names
            common = f"{name} (a second {piece})" if piece in weights else piece
            weights[common] = tensor
            labels[common] = f"{name} ({piece.split('.')[-2]})" if joined else name

    for name in [name for name in weights if name.endswith(".bias_mask")]:
        bias = name.removesuffix("_mask")
        if bias in weights and weights[bias].shape == weights[name].shape:
            weights[bias] = weights[bias].float() * weights.pop(name).float()
    return weights, labels


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and (first.is_meta or first.float().equal(second.float()))


def _has_no_effect(name: str, tensor: Tensor) -> bool:
    if _ATTENTION_BIAS.search(name):
        return tensor.is_meta or not tensor.float().any()
    return name == "registers" and not tensor.numel()
