"""`knn`: leave-one-out accuracy on a folder of class folders."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from vitcheck.checks.base.check import Batch
from vitcheck.checks.base.ratchet import RatchetCheck, RatchetOptions
from vitcheck.core.options import Fraction, Text
from vitcheck.core.spec import Probe
from vitcheck.data import probes
from vitcheck.errors import ImageError
from vitcheck.lazy import torch
from vitcheck.metrics import dense
from vitcheck.results import Kind


class KnnOptions(RatchetOptions):
    folder: Text
    """A folder with one subfolder of images for each class."""
    k: Annotated[int, Field(ge=1, le=1000)] = 10
    min_accuracy: Fraction | None = None
    """An absolute floor. Without one, the check is a ratchet."""
    ratchet: bool = False
    """Keep a baseline as well as the floor."""


class KnnCheck(RatchetCheck[KnnOptions]):
    Settings = KnnOptions
    order = 8
    ranks_by = ("accuracy",)

    @classmethod
    def kind_of(cls, options: KnnOptions) -> Kind:
        return "ratchet" if options.min_accuracy is None or options.ratchet else "absolute"

    @classmethod
    def choose(cls, options: KnnOptions, given: tuple[Probe, ...], base: Path) -> tuple[Probe, ...]:
        root = probes.resolve(options.folder, base)
        if not root.is_dir():
            raise ImageError(f"no such folder: {root}")
        names = {path: path.relative_to(root) for path in probes.find(str(root), base)}
        if loose := [path for path, name in names.items() if len(name.parts) == 1]:
            raise ImageError(
                f"{loose[0]} is in no class folder; knn wants one subfolder for each class"
            )
        sizes = Counter(name.parts[0] for name in names.values())
        if len(sizes) < 2:
            raise ImageError(f"knn needs at least two class folders, and {root} has one")
        if lonely := [name for name, size in sizes.items() if size < 2]:
            raise ImageError(
                f"the class {lonely[0]!r} has one image, which could never find its like; each "
                "needs two"
            )
        return tuple(
            Probe(name.as_posix(), path, expect=name.parts[:1]) for path, name in names.items()
        )

    def start(self) -> None:
        super().start()
        self.features: list[torch.Tensor] = []
        self.classes: list[str] = []

    def update(self, batch: Batch) -> None:
        self.features.append(batch.outputs.summary.clone())  # a view would keep all the tokens
        self.classes += [probe.expect[0] for probe in batch.probes]

    def compute(self) -> None:
        features = torch.cat(self.features)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(self.classes))}
        classes = torch.tensor([numbers[name] for name in self.classes], device=features.device)
        self.scores["accuracy"] = dense.knn_hits(features, classes, self.options.k).tolist()

    def basis(self) -> dict[str, Any]:
        return {
            "k": self.options.k,
            "classes": hashlib.sha256(json.dumps(self.classes).encode()).hexdigest(),
        }
