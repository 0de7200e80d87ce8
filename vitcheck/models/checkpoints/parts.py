"""Lists the parts of a checkpoint that could be a network: one for each prefix of its keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from vitcheck.models.checkpoints.files import CheckpointContents

Convert = Callable[[dict[str, Tensor]], dict[str, Tensor]]
Converter = Callable[["CheckpointPart"], "CheckpointPart | None"]
"""Gives the part in the module's layout, or None where it has nothing to convert."""


@dataclass(frozen=True)
class CheckpointPart:
    """The tensors under `prefix`, named without it."""

    prefix: str
    container: str  # the start of the prefix that leads through nested dicts
    tensors: dict[str, Tensor]
    nested: frozenset[str]  # the names that lie in a dict of their own, further down
    remarks: tuple[str, ...] = ()  # how it was converted

    @property
    def key(self) -> str:
        """The `checkpoint_key` that picks this part."""
        return self.prefix.removesuffix(".") or "."

    @property
    def label(self) -> str:
        rest = self.prefix.removeprefix(self.container)
        words = [self.container.removesuffix("."), rest and f"prefix {rest}"]
        return ", ".join(filter(None, words))

    def holds(self, name: str) -> bool:
        return name.startswith(self.prefix)

    def overlaps(self, other: CheckpointPart) -> bool:
        return self.holds(other.prefix) or other.holds(self.prefix)


def find_parts(
    contents: CheckpointContents, wanted: int, converters: list[Converter], key: str | None
) -> list[CheckpointPart]:
    """Candidates for a module of `wanted` tensors; each also converted, where that changes it."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name in contents.tensors:
        groups[""].append(name)
        for end in (i + 1 for i, letter in enumerate(name) if letter == "."):
            groups[name[:end]].append(name)

    # A layout that joins q, k and v has fewer tensors, but not four times fewer.
    least = min(wanted, len(contents.tensors)) / 4
    only = contents.exported if key is None else None
    parts = []
    for prefix, names in groups.items():
        if len(names) < least or (only and only.isdisjoint(names)):
            continue
        parts += with_conversions(_part(contents, prefix, names), converters)
    return parts


def with_conversions(part: CheckpointPart, converters: list[Converter]) -> list[CheckpointPart]:
    return [part, *filter(None, (convert(part) for convert in converters))]


def renamed(convert: Convert, part: CheckpointPart) -> CheckpointPart | None:
    tensors = convert(dict(part.tensors))
    if tensors.keys() == part.tensors.keys():
        return None
    return replace(part, tensors=tensors, remarks=("keys renamed to the model's layout",))


def _part(contents: CheckpointContents, prefix: str, names: list[str]) -> CheckpointPart:
    containers = {name: contents.containers.get(name, "") for name in names}
    nested = {name for name, container in containers.items() if len(container) > len(prefix)}
    return CheckpointPart(
        prefix=prefix,
        container=min(containers.values(), key=len)[: len(prefix)],
        tensors={name.removeprefix(prefix): contents.tensors[name] for name in names},
        nested=frozenset(name.removeprefix(prefix) for name in nested),
    )
