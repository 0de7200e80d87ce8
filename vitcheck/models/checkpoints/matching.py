"""Compares one part of a checkpoint with the weights that a module wants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from vitcheck.models.checkpoints.names import plain_names, serves_training
from vitcheck.models.checkpoints.parts import CheckpointPart
from vitcheck.models.checkpoints.quantised import RANGES

Shape = tuple[int, ...]


@dataclass(frozen=True)
class WeightMatch:
    """`found`, `missing` and `misshapen` use the module's names; the others, the file's."""

    part: CheckpointPart
    found: dict[str, Tensor]
    missing: list[str]
    misshapen: dict[str, tuple[Shape, Shape]]  # in the file, in the module
    extra: list[str]
    ignored: list[str]

    @property
    def fits(self) -> bool:
        return bool(self.found) and not (self.missing or self.misshapen or self.extra)

    @property
    def closeness(self) -> tuple[bool, int, int, int]:
        shared = len(self.found) + len(self.misshapen)
        # Where no name is shared, the largest part is the likeliest to be the network.
        return self.fits, shared, len(self.found), -len(self.extra) if shared else len(self.extra)


class ExpectedWeights:
    """The names and shapes of an architecture's weights."""

    def __init__(
        self,
        shapes: Mapping[str, Shape],
        tied: Mapping[str, str] | None = None,
        computed: Mapping[str, Tensor] | None = None,
    ) -> None:
        # Buffers that the module does not save, though older files do, such as position_ids.
        self._computed = dict(computed or {})
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        # Names of one shared weight map to the same value. safetensors keeps only one of them.
        self._tied = {name: name for name in shapes} | dict(tied or {})
        # With a dot in front, a wrapper around the whole module is dropped as well.
        spellings = plain_names(f".{name}" for name in shapes)
        self._own = {plain[1:]: name[1:] for name, plain in spellings.items()}
        self._branches = {plain.split(".")[0] for plain in self._own}

    @classmethod
    def of(cls, module: nn.Module) -> ExpectedWeights:
        state = module.state_dict(keep_vars=True)
        tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        first: dict[int, str] = {}
        tied = {name: first.setdefault(id(tensor), name) for name, tensor in tensors.items()}
        computed = {name: value for name, value in module.named_buffers() if name not in tensors}
        return cls({name: tensor.shape for name, tensor in tensors.items()}, tied, computed)

    def compare(self, part: CheckpointPart) -> WeightMatch:
        found: dict[str, Tensor] = {}
        misshapen: dict[str, tuple[Shape, Shape]] = {}
        extra: list[str] = []
        ignored: list[str] = []
        plain = plain_names(part.tensors)
        # Where the network itself is spread over several dicts, a further one may belong to it.
        spread = any(plain.get(name) in self._own for name in part.nested)
        for name, tensor in part.tensors.items():
            own = self._own.get(plain[name])
            if own is None or own in found:
                outside = name in part.nested and not spread
                (ignored if outside or self._can_drop(plain[name], tensor) else extra).append(name)
            elif tensor.shape == self.shapes[own] or RANGES.search(own):
                found[own] = tensor  # a quantiser takes its shape from the file
            else:
                misshapen[own] = tuple(tensor.shape), self.shapes[own]

        filled = {self._tied[name] for name in (*found, *misshapen)}
        missing = [
            name
            for name in self.shapes
            # BatchNorm's counter is absent from old files, and takes no part in inference.
            if self._tied[name] not in filled and not name.endswith("num_batches_tracked")
        ]
        return WeightMatch(part, found, missing, misshapen, extra, ignored)

    def state(self, match: WeightMatch) -> dict[str, Tensor]:
        """The state dict for a part that fits, with tied weights under all their names."""
        shared = {self._tied[name]: tensor for name, tensor in match.found.items()}
        return {name: shared[tie] for name, tie in self._tied.items() if tie in shared}

    def untied(self, match: WeightMatch) -> list[str]:
        """The names of weights that the module shares, but whose values differ in the file."""
        state = self.state(match)
        return [
            name
            for name, tensor in match.found.items()
            if tensor is not state[name] and not tensor.double().equal(state[name].double())
        ]

    def _can_drop(self, name: str, tensor: Tensor) -> bool:
        if (own := self._computed.get(name)) is not None and own.shape == tensor.shape:
            return tensor.is_meta or tensor.double().equal(own.cpu().double())
        if name.split(".")[-1] == "mask_token":
            return True
        return serves_training(name) and name.split(".")[0] not in self._branches
