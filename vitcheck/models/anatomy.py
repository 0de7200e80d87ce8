"""A module's blocks and weights, found from its structure alone."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch
from torch import nn

Part = Literal["backbone", "neck", "head"]
_HEAD = re.compile(r"(^|_)(heads?|classifier|predictor)$|^(class|bbox)_embed$")


def parts(module: nn.Module, backbone: str | None) -> dict[str, Part]:
    """A whole model's backbone, and the modules outside it that bear a head's usual name."""
    found: dict[str, Part] = {backbone: "backbone"} if backbone else {}
    for name, _ in module.named_modules(remove_duplicate=False):
        if _HEAD.search(name.rpartition(".")[2]) and part_of(name, found) in (None, "neck"):
            found[name] = "head"
    return found


def part_of(name: str, known: Mapping[str, Part]) -> Part | None:
    """Where a module or a weight lies. What is neither backbone nor head lies between them."""
    inside = (part for prefix, part in known.items() if f"{name}.".startswith(f"{prefix}."))
    return next(inside, "neck" if "backbone" in known.values() else None)


def blocks(module: nn.Module) -> list[nn.Module]:
    """The repeated units of a network, in order: a ViT's blocks, a ResNet's residual units."""
    found: list[nn.Module] = []
    for child in module.children():
        found += _members(child) if _is_stack(child) else blocks(child)
    return found


def _is_stack(module: nn.Module) -> bool:
    if not isinstance(module, nn.ModuleList | nn.Sequential):
        return False
    real = [child for child in module if not isinstance(child, nn.Identity | None)]
    kinds = Counter(type(child) for child in real if any(True for _ in child.children()))
    if isinstance(module, nn.ModuleList):
        return bool(kinds) or all(isinstance(child, nn.Linear | nn.Conv2d) for child in real)
    return bool(kinds) and max(kinds.values()) * 2 > len(real)


def _members(stack: nn.Module) -> Iterator[nn.Module]:
    for child in stack.children():
        if _is_stack(child):  # a stage, or one of DINOv2's chunks, which Identity pads
            yield from (block for block in _members(child) if not isinstance(block, nn.Identity))
        elif "Stage" in type(child).__name__ and (inner := blocks(child)):  # as in Swin, ConvNeXt
            yield from inner
        else:
            yield child


def first_tensor(value: Any) -> torch.Tensor | None:
    """Blocks pass their tokens bare, or first in a tuple or list."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value if isinstance(value, torch.Tensor) else None


def feature_maps(value: Any) -> list[torch.Tensor]:
    """The maps or tokens in what a backbone returned, from the finest to the last."""
    if isinstance(value, torch.Tensor):
        return [value] if value.is_floating_point() and value.ndim in (3, 4) else []
    inner = value.values() if isinstance(value, Mapping) else value
    if not isinstance(value, Mapping | list | tuple):
        return []
    return [found for each in inner for found in feature_maps(each)]


def weight_digests(module: nn.Module) -> dict[str, str]:
    """A digest of the values in each part: a whole block, or one tensor outside the blocks."""
    digests: dict[str, Any] = {}
    for key, value in module.state_dict().items():
        part = re.match(r".*?(?<![A-Za-z0-9])\d+(?=\.)|.*", key)
        assert part is not None
        tensors = value if isinstance(value, tuple) else [value]  # quantised layers hold tuples
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor):
                plain = tensor.dequantize() if tensor.is_quantized else tensor
                values = plain.detach().float().cpu().contiguous().numpy()
                digests.setdefault(part[0], hashlib.sha256()).update(values)
    return {part: digest.hexdigest()[:12] for part, digest in digests.items()}
