"""A teacher's features, kept on disk so that it is freed before its students load."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from vitcheck.checks.base.check import TeacherInfo
from vitcheck.core.outputs import Outputs, take
from vitcheck.data.loader import PixelBatch
from vitcheck.errors import ImageError, ModelError
from vitcheck.lazy import torch
from vitcheck.runner.cache import OutputCache

if TYPE_CHECKING:
    from vitcheck.models.model import Model


class TeacherFeatures:
    def __init__(self, model: Model, folder: Path) -> None:
        self.info = TeacherInfo(
            model.spec.name, model.recipe, model.weights_sha256, model.corrections
        )
        self.folder = folder
        self.covered: set[Path] = set()
        """The images that the teacher has been run on."""
        self.fault: str | None = None
        """Why the teacher's outputs cannot serve, if so."""
        # A model under test is never cached: a stale answer could pass it.
        self.cache = OutputCache(model) if model.spec.reference else None

    def _file(self, image: Path) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(image)).hexdigest()[:32]

    def store(
        self, model: Model, stack: PixelBatch, paths: Sequence[Path], outputs: Outputs | None
    ) -> None:
        """Keep the features of `paths`: from `outputs` if the model's own checks ran the stack."""
        needed = []
        for path in paths:
            known = self.cache.get(stack.host[stack.rows[path]]) if self.cache else None
            if known is None:
                needed.append(path)
            else:
                self._file(path).write_bytes(known)
        if not needed:
            return
        rows = [stack.rows[path] for path in needed]
        outputs = model.run(take(stack.pixels, rows)) if outputs is None else outputs.take(rows)
        if outputs.features is None or not outputs.finite().all():
            self.fault = (
                "it has no patch grid" if outputs.features is None else "its output is not finite"
            )
            return
        for path, features in zip(
            needed, outputs.features.unflatten(1, outputs.grid).cpu().numpy(), strict=True
        ):
            content = safetensors.numpy.save({"features": features})
            self._file(path).write_bytes(content)
            if self.cache:
                self.cache.put(stack.host[stack.rows[path]], content)

    def load(self, paths: Sequence[Path], device: torch.device) -> Outputs:
        if self.fault:
            raise ModelError(f"the teacher {self.info.name} cannot teach: {self.fault}")
        if absent := [path for path in paths if not self._file(path).exists()]:
            raise ImageError(f"the teacher {self.info.name} could not read {absent[0]}")
        maps = np.stack(
            [safetensors.numpy.load_file(self._file(path))["features"] for path in paths]
        )
        return Outputs(
            torch.from_numpy(maps).to(device).flatten(1, 2), (maps.shape[1], maps.shape[2])
        )
