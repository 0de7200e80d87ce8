"""Checks and model sources by name: the built-in ones, then other packages' entry points."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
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


CHECKS = Registry(
    "check",
    "vitcheck.checks",
    {
        "topk": "vitcheck.checks.topk:TopK",
        "pca": "vitcheck.checks.pca:Pca",
        "features": "vitcheck.checks.features:Features",
        "health": "vitcheck.checks.health:Health",
        "expect": "vitcheck.checks.expect:Expect",
        "teacher": "vitcheck.checks.teacher:Teacher",
        "quality": "vitcheck.checks.quality:Quality",
        "knn": "vitcheck.checks.knn:Knn",
    },
)

SOURCES = Registry(
    "source",
    "vitcheck.sources",
    {
        name: f"vitcheck.models.{name}:"
        for name in ("hf", "torchvision", "lightly", "timm", "python", "onnx")
    },
)
