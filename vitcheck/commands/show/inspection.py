"""What one loaded model makes of each image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from vitcheck.checks.base.check import Batch, Check, ViewBatch
from vitcheck.commands.show.architecture import tracing
from vitcheck.data import images, labels
from vitcheck.data.loader import RenderedImage
from vitcheck.errors import ModelError
from vitcheck.metrics import health
from vitcheck.models.loading import NOT_ZERO_SHOT, at_shape, open_model, rounding_note, takes_labels
from vitcheck.models.model import Model
from vitcheck.results import Note, Result
from vitcheck.results.show import ModelInspection, TopK
from vitcheck.runner.panels import panels
from vitcheck.spec import ModelSpec, Probe, Shape
from vitcheck.spec.recipe import size_text


def at_size(model: Model, size: Shape | None, *, required: bool) -> Model:
    """The model at `size`. A fixed-size one keeps its own, which is an error with `required`."""
    if size is None:
        return model
    recipe = at_shape(model.recipe, size, model.network)
    if recipe is None:
        own = size_text(*model.recipe.shape)
        if required:
            raise ModelError(f"it takes {own} px only, not {size_text(*size)}; leave out --size")
        only = Note(reason="size", text=f"shown at {own} px, the only size it takes")
        return replace(model, note_details=(*model.note_details, only))
    assumed = Note(reason="assumed_preprocessing", text=f"preprocessing assumed: {recipe}")
    notes = [assumed if note.reason == assumed.reason else note for note in model.note_details]
    if recipe.shape != size:
        notes.append(rounding_note(size, recipe))
    return replace(model, recipe=recipe, note_details=tuple(notes))


class _InspectionCheck(Check[Any]):
    """Judges nothing but whether the output is finite. Its options are the `ModelInspector`."""

    def feed(self, batch: Batch) -> Iterable[Result]:
        for row, probe in enumerate(batch.probes):
            seen = batch.views[0].take([row])
            if seen.outputs.finite().item():
                self.options.inspect(self.model, probe, seen, batch.images[row])
                yield self.result(probe, "pass")
            else:
                yield self.not_finite(probe)


class ModelInspector:
    """Opens each model for the runner, and collects what it made of each image."""

    check = _InspectionCheck

    def __init__(self, size: Shape | None, *, top: int, outliers: bool, one_model: bool) -> None:
        self.size, self.top, self.outliers, self.one_model = size, top, outliers, one_model
        self.found: list[ModelInspection] = []

    @contextmanager
    def open(self, spec: ModelSpec, *arguments: Any) -> Iterator[Model]:
        self._described = False
        unused = bool(spec.labels) and not (self.one_model or takes_labels(spec))
        with open_model(replace(spec, labels=()) if unused else spec, *arguments) as loaded:
            model = at_size(loaded, self.size, required=self.one_model)
            if unused:
                note = Note(reason="model", text=f"shown without the labels: {NOT_ZERO_SHOT}")
                model = replace(model, note_details=(*model.note_details, note))
            with tracing(model) as self._architecture:
                try:
                    yield model
                finally:
                    del self._architecture  # it holds the model

    def inspect(self, model: Model, probe: Probe, seen: ViewBatch, image: RenderedImage) -> None:
        outputs, marked = seen.outputs, None
        if self.outliers and outputs.norms is not None:
            places = health.outliers(outputs.norms).view(outputs.grid).nonzero().tolist()
            marked = tuple((row, column) for row, column in places)
        warnings = [Note(reason="image", text=image.warning)] if image.warning else []
        inspection = ModelInspection(
            model=model.info("show", *warnings),
            png=images.encode(seen.host_pixels[0], "PNG"),
            recipe=str(model.recipe),
            architecture=self._architecture(outputs),
            panel=panels("show", model.spec.name, {probe.id: image.size}, model.recipe, seen)[0],
            outliers=marked,
            top_k=None if outputs.logits is None else _top_k(model, outputs.logits, self.top),
            repeat=self._described,
        )
        self._described = True
        self.found.append(inspection)


def _top_k(model: Model, logits: torch.Tensor, top: int) -> TopK:
    sigmoid = model.network.sigmoid
    ranked = labels.probabilities(logits[0], sigmoid=sigmoid).cpu().sort(descending=True).values
    held = ranked.cumsum(0) / ranked.sum()
    return TopK(
        top=labels.predict(logits, model.labels(logits.shape[1]), top, sigmoid=sigmoid)[0],
        spread=int((held < 0.9).sum()) + 1,
        sigmoid=sigmoid,
    )
