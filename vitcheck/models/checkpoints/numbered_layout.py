"""A network's children saved from an `nn.Sequential`, where numbers stand for their names."""

from __future__ import annotations

from dataclasses import replace

from torch import nn

from vitcheck.models.checkpoints.parts import CheckpointPart


def named_in_order(module: nn.Module, part: CheckpointPart) -> CheckpointPart | None:
    """Pairs the children that have weights, in order. Names within them must still agree."""
    steps = {name: name.partition(".") for name in part.tensors}
    if not all(number.isdecimal() and dot for number, dot, _ in steps.values()):
        return None
    numbers = sorted({number for number, _, _ in steps.values()}, key=int)
    names = [name for name, child in module.named_children() if child.state_dict()]
    if len(numbers) > len(names) or any(name.isdecimal() for name in names):
        return None
    name_of = dict(zip(numbers, names, strict=False))
    return replace(
        part,
        tensors={f"{name_of[n]}.{rest}": part.tensors[key] for key, (n, _, rest) in steps.items()},
        remarks=("its numbered layers were matched by order and shape",),
    )
