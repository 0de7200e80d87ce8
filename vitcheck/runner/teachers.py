"""A teacher's features, kept on disk so that it is freed before its students load."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import safetensors.numpy

from vitcheck.checks.base.check import Check, TeacherInfo
from vitcheck.checks.base.golden import stacked, unstacked
from vitcheck.checks.support.classification import ClassificationCheck
from vitcheck.core.outputs import Outputs, take
from vitcheck.core.spec import Recipe
from vitcheck.data.loader import PixelBatch
from vitcheck.errors import ImageError, ModelError
from vitcheck.lazy import torch
from vitcheck.runner.cache import DiskCache, OutputCache, packed

if TYPE_CHECKING:
    from vitcheck.models.model import Model


class Request(NamedTuple):
    """An image on which a check needs its teacher's outputs."""

    path: Path
    whole: bool
    """The teacher sees all of it."""
    patches: bool
    """The check reads the patch grid, and not only the summary, which is far smaller."""

    @classmethod
    def of(cls, check: type[Check[Any]], path: Path) -> Request:
        return cls(path, check.whole_image, not issubclass(check, ClassificationCheck))


class TeacherFeatures:
    def __init__(self, model: Model, folder: Path, disk: DiskCache) -> None:
        self.info = TeacherInfo(
            model.spec.name,
            model.recipe,
            model.weights_sha256,
            model.whole_view.recipe,
        )
        self.folder = folder
        self.covered: set[Request] = set()
        """The images that the teacher has been run on."""
        self.fault: str | None = None
        """Why the teacher's outputs cannot serve, if so."""
        # A model under test is never cached: a stale answer could pass it.
        self.cache = OutputCache(model, disk) if model.spec.reference else None

    def _file(self, image: Path, recipe: Recipe) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(f"{image} {recipe}")).hexdigest()[:32]

    def store(
        self,
        model: Model,
        recipe: Recipe,
        stack: PixelBatch,
        paths: Mapping[Path, bool],
        outputs: Outputs | None,
    ) -> None:
        """Keep the summary of each path, and its patches where `paths` says so.

        They come from `outputs` if the model's own checks ran the stack.
        """
        needed = []
        for path, patches in paths.items():
            file, pixels = self._file(path, recipe), stack.host[stack.rows[path]]
            if not patches and file.exists():
                continue
            known = self.cache.get(pixels, "patches") if self.cache else None
            if known is None and self.cache and not patches:
                known = self.cache.get(pixels, "summary")
            if known is None:
                needed.append(path)
            else:
                file.write_bytes(known)
        if not needed:
            return
        rows = [stack.rows[path] for path in needed]
        outputs = model.run(take(stack.pixels, rows)) if outputs is None else outputs.take(rows)
        if outputs.features is None or not outputs.finite().all():
            self.fault = (
                "it has no patch grid" if outputs.features is None else "its output is not finite"
            )
            return
        batches = {"summary": outputs.summary}
        if any(paths[path] for path in needed):
            batches["features"] = outputs.features.unflatten(1, outputs.grid)
            batches |= {} if outputs.cls is None else {"cls": outputs.cls}
        for path, each in zip(needed, unstacked(batches), strict=True):
            content = packed(each.arrays if paths[path] else {"summary": each.arrays["summary"]})
            self._file(path, recipe).write_bytes(content)
            if self.cache:
                part = "patches" if paths[path] else "summary"
                self.cache.put(stack.host[stack.rows[path]], part, content)

    def load(self, requests: Sequence[Request], device: torch.device) -> Outputs:
        """For one check's requests. Without patches, the summary takes the CLS token's place."""
        if self.fault:
            raise ModelError(f"the teacher ({self.info.name}) cannot be used: {self.fault}")
        recipe = (requests[0].whole and self.info.whole_recipe) or self.info.recipe
        files = {request.path: self._file(request.path, recipe) for request in requests}
        if absent := [path for path, file in files.items() if not file.exists()]:
            raise ImageError(f"the teacher ({self.info.name}) could not read {absent[0]}")
        arrays = [safetensors.numpy.load(files[each.path].read_bytes()) for each in requests]
        if not requests[0].patches:
            return Outputs(cls=stacked(arrays, ["summary"], device)["summary"])
        found = stacked(arrays, arrays[0].keys() - {"summary"}, device)
        _, rows, columns, _ = found["features"].shape
        return Outputs(found["features"].flatten(1, 2), (rows, columns), found.get("cls"))
