"""A teacher's features, kept on disk so that it is freed before its students load."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from vitcheck.checks.base.check import TeacherInfo
from vitcheck.checks.base.golden import stacked
from vitcheck.core.outputs import Outputs, take
from vitcheck.core.spec import Recipe
from vitcheck.data.loader import PixelBatch
from vitcheck.errors import ImageError, ModelError
from vitcheck.lazy import torch
from vitcheck.runner.cache import OutputCache

if TYPE_CHECKING:
    from vitcheck.models.model import Model


Request = tuple[Path, bool]
"""An image, and whether the teacher sees all of it."""


class TeacherFeatures:
    def __init__(self, model: Model, folder: Path) -> None:
        self.info = TeacherInfo(
            model.spec.name,
            model.recipe,
            model.weights_sha256,
            model.corrections,
            model.whole_view.recipe,
        )
        self.folder = folder
        self.covered: set[Request] = set()
        """The images that the teacher has been run on."""
        self.fault: str | None = None
        """Why the teacher's outputs cannot serve, if so."""
        # A model under test is never cached: a stale answer could pass it.
        self.cache = OutputCache(model) if model.spec.reference else None

    def _file(self, image: Path, recipe: Recipe) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(f"{image} {recipe}")).hexdigest()[:32]

    def store(
        self,
        model: Model,
        recipe: Recipe,
        stack: PixelBatch,
        paths: Sequence[Path],
        outputs: Outputs | None,
    ) -> None:
        """Keep the features of `paths`: from `outputs` if the model's own checks ran the stack."""
        needed = []
        for path in paths:
            known = self.cache.get(stack.host[stack.rows[path]]) if self.cache else None
            if known is None:
                needed.append(path)
            else:
                self._file(path, recipe).write_bytes(known)
        if not needed:
            return
        rows = [stack.rows[path] for path in needed]
        outputs = model.run(take(stack.pixels, rows)) if outputs is None else outputs.take(rows)
        if outputs.features is None or not outputs.finite().all():
            self.fault = (
                "it has no patch grid" if outputs.features is None else "its output is not finite"
            )
            return
        batches = {"features": outputs.features.unflatten(1, outputs.grid), "cls": outputs.cls}
        host = {name: batch.cpu().numpy() for name, batch in batches.items() if batch is not None}
        for row, path in enumerate(needed):
            content = safetensors.numpy.save(
                {name: each[row].copy() for name, each in host.items()}
            )
            self._file(path, recipe).write_bytes(content)
            if self.cache:
                self.cache.put(stack.host[stack.rows[path]], content)

    def load(self, paths: Sequence[Path], device: torch.device, *, whole: bool) -> Outputs:
        if self.fault:
            raise ModelError(f"the teacher {self.info.name} cannot be used: {self.fault}")
        recipe = (whole and self.info.whole_recipe) or self.info.recipe
        if absent := [path for path in paths if not self._file(path, recipe).exists()]:
            raise ImageError(f"the teacher {self.info.name} could not read {absent[0]}")
        arrays = [safetensors.numpy.load_file(self._file(path, recipe)) for path in paths]
        found = stacked(arrays, arrays[0], device)
        _, rows, columns, _ = found["features"].shape
        return Outputs(found["features"].flatten(1, 2), (rows, columns), found.get("cls"))
