"""An ONNX file that does not describe itself, read by its outputs' names or by `args:`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import torch

from vitcheck.errors import ModelError, suggest
from vitcheck.inference.predictions import (
    LOWEST_CONFIDENCE,
    Objects,
    Prediction,
    Predictor,
    Probabilities,
)
from vitcheck.models.predictors.framing import Framed
from vitcheck.models.predictors.onnx import Form, ImageOutputs, OnnxPredictor
from vitcheck.spec.heads import Decoding

if TYPE_CHECKING:
    from vitcheck.models.model import Model
    from vitcheck.models.onnx_file import OnnxFile


@dataclass(frozen=True)
class Stated:
    """The `args:` that say how to decode. The first five name outputs."""

    boxes: str | None = None
    scores: str | None = None
    classes: str | None = None
    class_map: str | None = None
    probabilities: str | None = None
    box_format: str | None = None
    box_units: str | None = None
    sizes: str | None = None
    suppress: bool | None = None


ARGS = tuple(field.name for field in fields(Stated))
_CHOICES: dict[str, tuple[Any, ...]] = {
    "box_format": ("xyxy", "xywh", "cxcywh"),
    "box_units": ("pixels", "fractions"),
    "sizes": ("height_first", "width_first"),
    "suppress": (False, True),
}


def stated_in(args: Mapping[str, Any], file: OnnxFile) -> Stated:
    own = {key: value for key, value in args.items() if key in ARGS}
    for key, value in own.items():
        valid = _CHOICES.get(key, tuple(file.shapes))
        if value not in valid:
            raise ModelError(
                f"args: `{key}` cannot be {value!r}. {suggest(str(value), map(str, valid))}"
            )
    if ("boxes" in own) != ("scores" in own):
        raise ModelError("args: a detector needs both `boxes` and `scores`")
    return Stated(**own)


def form(file: OnnxFile, stated: Stated, logits: str | None) -> Form:
    """`logits` is the output that has that role, if any has."""

    def predictor(model: Model) -> Predictor | None:
        if stated.boxes or (guessed and model.network.labels):
            return _Detector(model, file, stated)
        if stated.class_map:
            return _Segmenter(model, file, stated.class_map)
        if name := _unnamed_map(model, file):
            found = _Segmenter(model, file, name)
            found.notes = [f"its output {name} is taken for a segmenter's"]
            return found
        name = stated.probabilities or logits or _unnamed_classes(model, file)
        return (
            Classifier(model, file, name, stated) if name and len(file.shapes[name]) == 2 else None
        )

    guessed = not stated.boxes and {"boxes", "scores"} <= file.shapes.keys()
    hint = "its boxes and scores are read as detections once `labels:` names its classes"
    return Form(predictor, notes=(hint,) if guessed else ())


def _unnamed_classes(model: Model, file: OnnxFile) -> str | None:
    """An only vector may be an embedding, unless a softmax, labels or an original say otherwise."""
    vectors = [name for name, shape in file.shapes.items() if len(shape) == 2]
    if len(vectors) != 1:
        return None
    (name,) = vectors
    length = file.shapes[name][1:]
    known = model.original_shapes.get("logits"), [len(model.network.labels or ())]
    return name if length in known or file.graph.operator(name) == "Softmax" else None


def _unnamed_map(model: Model, file: OnnxFile) -> str | None:
    """An only output with a map for each class that `labels:` names."""
    (name, shape), *others = file.shapes.items()
    fits = len(shape) == 4 and shape[1] == len(model.network.labels or ())
    return name if fits and not others else None


def _blank(model: Model, file: OnnxFile, name: str, axis: int | None) -> dict[int, str]:
    """The classes along an output's axis, or else as many as `labels:` names."""
    count = len(model.network.labels or ())
    if axis is not None:
        count = max(2, file.run(model.canary_input(model.recipe))[0][name].shape[axis])
    if not count:
        raise ModelError(f"its output {name} does not show its classes; name them in `labels:`")
    return dict.fromkeys(range(count), "")


class Classifier(OnnxPredictor):
    sigmoid = False
    """Each class has a probability of its own."""

    def __init__(self, model: Model, file: OnnxFile, name: str, stated: Stated) -> None:
        super().__init__(model, file, "classes", _blank(model, file, name, 0))
        self.name = name
        self.final = bool(stated.probabilities) or file.graph.operator(name) in (
            "Softmax",
            "Sigmoid",
        )
        if not stated.probabilities and name not in ("logits", model.spec.args.get("logits")):
            self.notes = [f"its output {name} is taken for a classifier's"]

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        values = outputs[self.name]
        if len(values) == 1:  # one score, for the second of two classes
            second = values if self.final else values.sigmoid()
            return Probabilities(torch.cat([1 - second, second]).numpy())
        if not self.final:
            values = values.sigmoid() if self.sigmoid else values.softmax(0)
        return Probabilities(values.numpy())


class _Segmenter(OnnxPredictor):
    def __init__(self, model: Model, file: OnnxFile, name: str) -> None:
        example = file.run(model.canary_input(model.recipe))[0][name]
        axis = 0 if example.ndim == 3 and example.is_floating_point() else None
        super().__init__(model, file, "masks", _blank(model, file, name, axis))
        self.name, self.sigmoid = name, file.graph.operator(name) == "Sigmoid"

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        values = outputs[self.name]
        if not values.is_floating_point():
            return framed.class_map(values.reshape(values.shape[-2:]))
        return framed.class_map(values - 0.5 if self.sigmoid else values)


class _Detector(OnnxPredictor):
    def __init__(self, model: Model, file: OnnxFile, stated: Stated) -> None:
        self.boxes, self.scores = stated.boxes or "boxes", stated.scores or "scores"
        usual = next((name for name in ("labels", "classes") if name in file.shapes), None)
        self.classes, self.stated = stated.classes or usual, stated
        self.by_class = (
            len(file.shapes[self.scores]) == len(file.shapes[self.boxes]) and not self.classes
        )
        if self.by_class:
            count = file.run(model.canary_input(model.recipe))[0][self.scores].shape[-1]
            names = dict.fromkeys(range(count), "")
        else:
            names = _blank(model, file, self.classes, None) if self.classes else {0: ""}
        super().__init__(model, file, "boxes", names)
        assumed = {
            "boxes": self.boxes,
            "scores": self.scores,
            "classes": self.classes,
            "box_format": "xyxy",
            "box_units": "pixels",
            "sizes": "height_first" if file.other_inputs and model.recipe.width else None,
            "suppress": "false" if self.by_class else None,
        }
        said = [f"{k}: {v}" for k, v in assumed.items() if v and getattr(stated, k) is None]
        self.notes = [f"it is read as with `args: {{{', '.join(said)}}}`"] if said else []

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        from torchvision.ops import batched_nms, box_convert

        boxes = outputs[self.boxes].reshape(-1, 4).float()
        boxes = box_convert(boxes, self.stated.box_format or "xyxy", "xyxy")
        if self.stated.box_units == "fractions":
            boxes = boxes * boxes.new_tensor(framed.pixels.shape[1::-1]).repeat(2)
        scores = outputs[self.scores].reshape(len(boxes), len(self.names) if self.by_class else 1)
        if (scores > 1.01).any():
            raise ModelError(f"its output {self.scores} passes 1, so it holds no confidences")
        rows, classes = torch.where(scores > LOWEST_CONFIDENCE)
        boxes, scores = boxes[rows], scores[rows, classes]
        if self.classes:
            classes = outputs[self.classes].flatten().long()[rows]
        if unknown := set(classes.tolist()) - self.names.keys():
            raise ModelError(
                f"it gives the class {max(unknown)}, and `labels:` names 0 to {len(self.names) - 1}"
            )
        order = scores.argsort(descending=True, stable=True)
        if self.stated.suppress:
            order = batched_nms(boxes, scores, classes, Decoding.iou)
        order = order[: Decoding.most]
        corners = framed.to_photo(boxes[order].unflatten(1, (2, 2))).flatten(1)
        return Objects(corners.numpy(), scores[order].numpy(), classes[order].numpy())
