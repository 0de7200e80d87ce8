"""Reads a pickled `nn.Module` from its placeholders, as data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints.unpickle import PicklePlaceholder, entries

MAX_LAYERS = 50_000
"""A pickle can name one layer many times over, or inside itself."""


@dataclass(frozen=True, eq=False)
class PickledModule:
    kind: str
    """Its class, as in `torch.nn.modules.conv.Conv2d`."""
    attributes: dict[object, object]

    @classmethod
    def of(cls, value: object) -> PickledModule | None:
        if isinstance(value, PicklePlaceholder) and "_modules" in (state := entries(value.state)):
            return cls(value.kind, state)
        return None

    @property
    def children(self) -> dict[str, PickledModule]:
        held = entries(self.attributes["_modules"]).items()
        return {str(name): child for name, value in held if (child := self.of(value))}

    def layers(self) -> Iterator[tuple[str, PickledModule]]:
        """It and all that it holds, each with the prefix of its weights' names, in their order."""
        stack = [("", self)]
        for _ in range(MAX_LAYERS):
            if not stack:
                return
            prefix, layer = stack.pop()
            if prefix.count(".") > 100:
                break
            yield prefix, layer
            stack += [(f"{prefix}{n}.", child) for n, child in reversed(layer.children.items())]
        raise CheckpointError(f"the pickled {self.kind} holds itself, or too many layers.")

    def state_dict(self, kinds: tuple[str, ...] = ("_parameters", "_buffers")) -> dict[str, Tensor]:
        state = {}
        for prefix, layer in self.layers():
            unsaved = layer.attributes.get("_non_persistent_buffers_set")
            for kind in kinds:
                for name, tensor in entries(layer.attributes.get(kind)).items():
                    saved = not (isinstance(unsaved, set) and name in unsaved)
                    if saved and isinstance(tensor, Tensor):
                        state[f"{prefix}{name}"] = tensor
        return state
