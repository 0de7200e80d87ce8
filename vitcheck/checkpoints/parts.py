"""Lists the parts of a checkpoint that could be a network: one for each prefix of its keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from vitcheck.checkpoints.files import Contents

Convert = Callable[[dict[str, Tensor]], dict[str, Tensor]]


@dataclass(frozen=True)
class Part:
    """The tensors under `prefix`, named without it."""

    prefix: str
    container: str  # the start of the prefix that leads through nested dicts
    tensors: dict[str, Tensor]
    nested: frozenset[str]  # the names that lie in a dict of their own, further down
    converted: bool = False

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


def find_parts(
    contents: Contents, wanted: int, convert: Convert | None, key: str | None
) -> list[Part]:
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
        part = _part(contents, prefix, names)
        parts.append(part)
        if convert and (renamed := convert(dict(part.tensors))).keys() != part.tensors.keys():
            parts.append(replace(part, tensors=renamed, converted=True))
    return parts


def _part(contents: Contents, prefix: str, names: list[str]) -> Part:
    containers = {name: contents.containers.get(name, "") for name in names}
    nested = {name for name, container in containers.items() if len(container) > len(prefix)}
    return Part(
        prefix=prefix,
        container=min(containers.values(), key=len)[: len(prefix)],
        tensors={name.removeprefix(prefix): contents.tensors[name] for name in names},
        nested=frozenset(name.removeprefix(prefix) for name in nested),
    )
