"""The models that a command without a suite sets side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vitcheck.spec import CheckSpec, ModelSpec, Shape, Suite
from vitcheck.spec.options import ImageEntry
from vitcheck.suite import named_checks

Checks = Mapping[str, Mapping[str, Any]]
"""Each check's options."""


class Lineup:
    def __init__(self, name: str, images: Sequence[ImageEntry], *, whole: bool = False) -> None:
        """With `whole`, every model sees all of each image."""
        self.name, self.images, self._whole = name, images, whole
        self.models: dict[str, ModelSpec] = {}
        self._checks: dict[str, tuple[CheckSpec, ...]] = {}

    @property
    def suite(self) -> Suite:
        return Suite(self.name, None, Path.cwd() / "golden" / self.name, self.models)

    def add(
        self, name: str, model: ModelSpec, shape: Shape | None, checks: Checks, **fields: Any
    ) -> ModelSpec:
        """Under that name, or the nearest that is free."""
        while name in self.models:
            name += " (again)"
        if (key := repr(checks)) not in self._checks:
            self._checks[key] = named_checks(checks, self.images)
        self.models[name] = replace(
            self._sized(model, shape), name=name, checks=self._checks[key], **fields
        )
        return self.models[name]

    def add_reference(self, name: str, model: ModelSpec, shape: Shape | None) -> str:
        """Gives its name."""
        return self.add(name, model, shape, {}, reference=True).name

    def _sized(self, model: ModelSpec, shape: Shape | None) -> ModelSpec:
        height, width = shape or (None, None)
        preprocess = {**model.preprocess, **({"fit": "squash"} if self._whole else {})}
        width = None if width == height else width
        return replace(model, size=height, width=width, preprocess=preprocess)
