"""Checks and model sources by name: the built-in ones, then other packages' entry points."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from vitcheck.errors import UsageError, describe, suggest


@dataclass(frozen=True)
class Registry:
    noun: str
    group: str
    built_in: Mapping[str, str]

    def targets(self) -> dict[str, str]:
        found = {point.name: point.value for point in entry_points(group=self.group)}
        return {**self.built_in, **{k: v for k, v in found.items() if k not in self.built_in}}

    def names(self) -> Iterator[str]:
        """Other packages are searched only if the built-in names do not suffice."""
        yield from self.built_in
        yield from self.targets().keys() - self.built_in.keys()

    def locate(self, name: str) -> str:
        """Where `name` is defined, without importing it."""
        targets = self.built_in if name in self.built_in else self.targets()
        if name not in targets:
            raise UsageError(f"unknown {self.noun} {name!r}. {suggest(name, targets)}")
        return targets[name]

    def load(self, name: str) -> Any:
        target = self.locate(name)
        try:
            return pkgutil.resolve_name(target)
        except (ImportError, AttributeError) as error:
            raise UsageError(
                f"the {self.noun} {name!r} cannot be imported: {describe(error)}. Install what is "
                "missing; timm and ONNX Runtime come with the extras [timm] and [onnx]."
            ) from error


class _CheckRegistry(Registry):
    def load(self, name: str) -> Any:
        """The built-in `topk` is the class `TopKCheck` of its module, and `knn` is `KnnTask`."""
        found = super().load(name)
        if name not in self.built_in:
            return found
        own = f"{name}check", f"{name}task"
        return next(value for key, value in vars(found).items() if key.lower() in own)


def _modules(package: str) -> dict[str, str]:
    """A package's public modules by name, found without importing any."""
    folder = Path(__file__).parents[2].joinpath(*package.split("."))
    found = pkgutil.iter_modules([str(folder)])
    return {m.name: f"{package}.{m.name}:" for m in found if not (m.ispkg or m.name[0] == "_")}


CHECKS = _CheckRegistry(
    "check", "vitcheck.checks", _modules("vitcheck.checks") | _modules("vitcheck.tasks")
)
SOURCES = Registry("source", "vitcheck.sources", _modules("vitcheck.models.sources"))
