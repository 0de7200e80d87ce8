"""A teacher's features, which wait so that it can be freed before its students load."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vitcheck.checks.base.check import TeacherInfo
from vitcheck.errors import ImageError, ModelError
from vitcheck.features.store import FeatureStore
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch

if TYPE_CHECKING:
    from vitcheck.models.model import Model


class Request(NamedTuple):
    """An image on which a check reads its teacher's outputs."""

    path: Path
    whole: bool
    """The teacher sees all of it."""


class TeacherFeatures:
    def __init__(self, model: Model) -> None:
        self.info = TeacherInfo(model.spec.name, model.recipe, model.weights_sha256)
        self.covered: set[Request] = set()
        """The images that the teacher has been run on."""
        self._fault: str | None = None
        self._store = FeatureStore()

    def add(self, requests: Sequence[Request], outputs: Outputs) -> None:
        if outputs.features is None:
            self._fault = "it has no patch grid"
        elif not outputs.finite().all():
            self._fault = "its output is not finite"
        else:
            kept = Outputs(outputs.features, outputs.grid, outputs.cls)
            self._store.add(list(map(repr, requests)), kept.to_maps())

    def get(self, requests: Sequence[Request], device: torch.device) -> Outputs:
        if self._fault:
            raise ModelError(f"the teacher ({self.info.name}) cannot be used: {self._fault}")
        paths = {repr(request): request.path for request in requests}
        try:
            return Outputs.from_maps(self._store.get(list(map(repr, requests)), device))
        except KeyError as absent:
            path = paths[absent.args[0]]
            raise ImageError(f"the teacher ({self.info.name}) could not read {path}") from None
