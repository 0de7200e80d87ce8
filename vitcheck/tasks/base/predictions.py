"""What the tasks on a model's own predictions share: its head, and why it lost to its original."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vitcheck.checks.base.check import Batch, CheckContext
from vitcheck.data import images
from vitcheck.data.datasets import DataSet, Sample
from vitcheck.inference import stored_predictions
from vitcheck.inference.predictions import Photo, Prediction, Predictor
from vitcheck.metrics.causes import Original
from vitcheck.spec import CheckSpec, Probe, Recipe
from vitcheck.spec.heads import Reading

TRIED = 16
"""The photos on which causes are tried."""
_CHECKED = 4
"""The photos on which an export's faults are sought."""


@dataclass
class Kept:
    """Some of one model's answers, by image id."""

    names: Mapping[int, str]
    packed: dict[str, bytes] = field(default_factory=dict)

    def __getitem__(self, image: str) -> Prediction:
        return stored_predictions.unpack(self.packed[image])


class OwnHead:
    """One model's predictor, for one task. With `keep_all`, every answer is kept."""

    def __init__(
        self,
        spec: CheckSpec,
        context: CheckContext,
        predictor: Predictor,
        *,
        keep_all: bool = False,
    ) -> None:
        self.context, self.predictor = context, predictor
        self.reading = spec.reading or Reading()
        self.probes = {probe.id: probe for probe in spec.probes}
        predictor.bind(_data_set(spec.probes))
        ids = sorted(self.probes)
        self._tried = ids[:: max(1, len(ids) // TRIED)][:TRIED]
        self._keeps = set(ids if keep_all else self._tried)
        self.kept = Kept(predictor.names)

    def keep(self, batch: Batch) -> None:
        for probe, answer in zip(batch.probes, batch.predictions, strict=True):
            if probe.id in self._keeps:
                self.kept.packed[probe.id] = stored_predictions.pack(answer)

    def _photos(self, ids: Sequence[str]) -> list[Photo]:
        paths = (self.probes[image].path for image in ids)
        recipe = Recipe(max_value=self.context.model.recipe.max_value)
        return [Photo(path, np.asarray(images.read(path, recipe).layers[0])) for path in paths]

    def faults(self) -> tuple[str, ...]:
        """What is wrong with an export that its answers here would hide."""
        model = self.context.model
        if model.spec.reference or not model.network.exported:
            return ()
        photos = self._photos([each for each in self._tried if each in self.kept.packed][:_CHECKED])
        return tuple(self.predictor.faults([*map(self.predictor.prepare, photos)]))

    def held_to_threshold(self) -> list[str]:
        """A note on the copy. Its original, which is read in the same way, gets none."""
        spec, threshold = self.context.model.spec, self.reading.threshold
        if not (threshold and (original := spec.original or spec.golden_of)):
            return []
        who = "it" if self.predictor.threshold == threshold else original
        return [f"{who} drops confidences under {threshold:g}, so both were held to that"]

    def causes(self, original: Kept, confidence: float) -> list[str]:
        """Why its answers are not the original's, where trying shows it."""
        ids = [each for each in self._tried if each in original.packed and each in self.kept.packed]
        wanted = Original([original[image] for image in ids], original.names, confidence)
        found = self.context.explain(self._photos(ids), wanted)
        begins = self.context.change_begins
        return found or [f"Its tensors first depart from the golden's in {begins}."] * bool(begins)


def why_no_head(context: CheckContext) -> str:
    if context.model.network.exported:
        return (
            "nothing in it says how to read predictions from its outputs. Export it with its "
            "library's metadata, or name those outputs with `args:` in a suite"
        )
    return "it is a backbone, and gives no predictions"


def _data_set(probes: Sequence[Probe]) -> DataSet:
    samples: tuple[Any, ...] = tuple(
        each if isinstance(each, Sample) else Sample(each.id, each.path) for each in probes
    )
    return replace(samples[0].origin or DataSet("images", None, ()), samples=samples)
