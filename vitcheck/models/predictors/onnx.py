"""What every form of ONNX export shares. `sources/onnx.py` lists the forms in `FORMS`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from vitcheck.errors import NotFiniteError, describe
from vitcheck.inference.predictions import (
    ClassMap,
    Objects,
    Photo,
    Prediction,
    Predictor,
    Probabilities,
)
from vitcheck.models.predictors.framing import Framed, batch_of, by_recipe
from vitcheck.spec import Recipe
from vitcheck.spec.heads import PredictionKind

if TYPE_CHECKING:
    from vitcheck.models.model import Model
    from vitcheck.models.onnx_file import OnnxFile

ImageOutputs = dict[str, torch.Tensor]
"""One image's outputs by name, with no batch axis."""


@dataclass(frozen=True)
class Form:
    """What a file's metadata and outputs say of it."""

    predictor: Callable[[Model], Predictor | None] | None
    recipe: Recipe | None = None
    """Where the file states it. A fixed input's own size overrides this one's."""
    labels: Sequence[str] | None = None
    notes: tuple[str, ...] = ()
    as_original: Callable[[ImageOutputs], ImageOutputs] | None = None
    """For a copy: its outputs in the form that its original's goldens hold."""
    verify: Callable[[ImageOutputs], None] | None = None
    """For an exact copy: raises if a step that `as_original` leaves out has gone wrong."""


class OnnxPredictor(Predictor):
    """A subclass decodes one image's outputs, and may prepare its photos in another way."""

    largest_batch: int | None = None
    """Where the file promises a free batch size only up to this one."""

    def __init__(
        self,
        model: Model,
        file: OnnxFile,
        kind: PredictionKind,
        names: Mapping[int, str],
        library: str = "",
    ) -> None:
        self.model, self.file = model, file
        self.kind, self.names, self.library = kind, names, library
        self.threshold = file.graph.threshold if kind == "boxes" else 0

    @abstractmethod
    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction: ...

    def prepare(self, photo: Photo) -> Framed:
        recipe = self.model.recipe if self.kind == "classes" else self.model.whole_view.recipe
        return by_recipe(photo, recipe)

    def run(self, prepared: Sequence[Framed], *, together: bool) -> list[ImageOutputs]:
        return self.file.run(batch_of(prepared, self.model), together=together)

    def predict(self, prepared: Sequence[Framed], *, together: bool = False) -> list[Prediction]:
        outputs = self.run(prepared, together=together)
        # A threshold would drop a confidence of NaN without a word.
        if any(value.isnan().any() for own in outputs for value in own.values()):
            raise NotFiniteError
        return [self.decode(*each) for each in zip(outputs, prepared, strict=True)]

    def faults(self, prepared: Sequence[Framed]) -> list[str]:
        file, batch = self.file, batch_of(prepared, self.model)
        if overflow := file.overflow(batch):
            return [overflow]
        alone = self.predict(prepared)
        if any(isinstance(own, Objects) and not len(own) for own in alone) and (
            node := file.graph.first_nan(file.input.name, file.feeds(batch))
        ):
            return [f"The node {node} gives NaN, so it finds nothing. Check its weights and input."]
        if file.fixed_batch:
            return []
        count = min(max(len(prepared), 2), self.largest_batch or len(prepared) + 1)
        rows = [index % len(prepared) for index in range(count)]
        if file.graph.operators & {"DynamicQuantizeLinear", "DynamicQuantizeMatMul"}:
            # Its scales come from the whole batch, and are one photo's own among copies of it.
            sizes = [len(own) if isinstance(own, Objects) else 0 for own in alone]
            rows = [int(np.argmax(sizes))] * count
        try:
            together = self.predict([prepared[row] for row in rows], together=True)
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            return [
                f"Its batch size is free, but a batch of {count} fails ({describe(error)}). {_CURE}"
            ]
        return _batch_faults([alone[row] for row in rows], together)


_CURE = "Export it with the batch size that it will get, or fix that size at 1."


def _batch_faults(alone: list[Prediction], together: list[Prediction]) -> list[str]:
    changed = [new for old, new in zip(alone, together, strict=True) if _differ(old, new)]
    if not changed:
        return []
    blank = all(isinstance(own, Objects) and not len(own) for own in together[1:])
    what = (
        "it finds boxes in the first image only, since a loop over the images was traced once"
        if blank
        else f"{len(changed)} of its answers are not those that it gives each photo alone"
    )
    return [f"Its batch size is free, but in a batch of {len(alone)} {what}. {_CURE}"]


def _differ(one: Prediction, other: Prediction) -> bool:
    """By far more than rounding could cause, even where it tips an object over a threshold."""
    if isinstance(one, Probabilities) and isinstance(other, Probabilities):
        return bool(np.abs(one.values - other.values).max() > 0.05)
    if isinstance(one, ClassMap) and isinstance(other, ClassMap):
        return bool((one.classes != other.classes).mean() > 0.05)
    assert isinstance(one, Objects) and isinstance(other, Objects)
    from torchvision.ops import box_iou

    if not (len(one) and len(other)):
        return bool(len(one) or len(other))
    # A box that lies outside the photo has no area, and would overlap nothing.
    grown = (torch.from_numpy(each.boxes + np.array([-1, -1, 1, 1])) for each in (one, other))
    same = (box_iou(*grown).numpy() > 0.5) & (one.classes[:, None] == other.classes)
    kept = np.minimum(one.confidences, (same * other.confidences).max(1)).sum()
    return bool(kept < 0.5 * max(one.confidences.sum(), other.confidences.sum()))
