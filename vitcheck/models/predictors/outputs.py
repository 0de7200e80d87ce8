"""Predictions from a network's plain outputs: any classifier's, and a `python:` factory's."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from vitcheck.data import labels
from vitcheck.errors import ModelError
from vitcheck.inference import devices
from vitcheck.inference.predictions import Objects, Photo, Prediction, Predictor, Probabilities
from vitcheck.models.network import Raw
from vitcheck.models.predictors import answers
from vitcheck.models.predictors.framing import Framed, batch_of, by_recipe
from vitcheck.spec.heads import PredictionKind

if TYPE_CHECKING:
    from vitcheck.models.model import Model

_DETECTION = ("boxes", "scores", "labels")


class OutputsPredictor(Predictor):
    def __init__(self, model: Model, kind: PredictionKind, names: Sequence[str]) -> None:
        self.model, self.kind, self.names = model, kind, dict(enumerate(names))
        self.library = next(iter(model.network.libraries), "")
        self.sigmoid = model.network.sigmoid

    def prepare(self, photo: Photo) -> Framed:
        view = self.model.view if self.kind == "classes" else self.model.whole_view
        return by_recipe(photo, view.recipe)

    def predict(self, prepared: Sequence[Framed]) -> Sequence[Prediction]:
        raw = _run(self.model, batch_of(prepared, self.model))
        if self.kind == "boxes":
            each = zip(prepared, *(raw[name] for name in _DETECTION), strict=True)
            return [self._objects(*own) for own in each]
        answers.refuse_nan(logits := raw["logits"].float())
        if self.kind == "masks":
            return [own.class_map(each) for own, each in zip(prepared, logits, strict=True)]
        if logits.shape[1] == 1:  # the log odds of the second of two classes
            logits = torch.cat([-logits if self.sigmoid else 0 * logits, logits], 1)
        found = labels.probabilities(logits, sigmoid=self.sigmoid)
        return [Probabilities(row) for row in found.cpu().numpy()]

    def _objects(
        self, framed: Framed, boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor
    ) -> Objects:
        corners = framed.to_photo(boxes.float().reshape(-1, 2, 2))
        found = answers.objects(corners.flatten(1), scores, classes)
        if unknown := set(found.classes.tolist()) - self.names.keys():
            raise ModelError(
                f"it found an object of class {max(unknown)}, and `labels` names {len(self.names)} "
                "classes. List a name for every number from 0, in the suite or on the module"
            )
        return found


def _run(model: Model, batch: torch.Tensor) -> Raw:
    with devices.autocast(model.device, model.precision):
        return model.network.forward(model.network.module, batch)


def _example(model: Model) -> Raw:
    with torch.no_grad():
        return _run(model, model.canary_input(model.recipe))


def _of_logits(model: Model, kind: PredictionKind, logits: Any) -> OutputsPredictor | None:
    if getattr(logits, "ndim", 0) != (2 if kind == "classes" else 4):
        return None
    count = max(logits.shape[1], 2)
    return OutputsPredictor(model, kind, model.labels(count) or [""] * count)


def classifier(model: Model) -> OutputsPredictor | None:
    """For a model of any source that gives `logits` `(B, C)`."""
    if not model.network.tensors or _is_lightly_backbone(model.checkpoint_file):
        return None
    return _of_logits(model, "classes", _example(model).get("logits"))


def _is_lightly_backbone(file: Path | None) -> bool:
    """lightly-train saves a backbone's classifier too, and never trains it."""
    if file is None or file.suffix not in (".pt", ".ckpt"):
        return False
    from vitcheck.models.checkpoints.files import read

    return file.name == "exported_last.pt" or bool(read(file).normalize_args)


def of_factory(model: Model) -> Predictor | None:
    raw = _example(model)
    if raw.keys() >= set(_DETECTION):
        return OutputsPredictor(model, "boxes", [str(name) for name in model.network.labels or ()])
    logits = raw.get("logits")
    return _of_logits(model, "classes", logits) or _of_logits(model, "masks", logits)
