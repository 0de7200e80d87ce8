"""transformers' ONNX exports, read by the config and image processor that are saved with them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from vitcheck.inference.predictions import Photo, Prediction, Predictor
from vitcheck.models.predictors import onnx_named
from vitcheck.models.predictors.framing import Framed
from vitcheck.models.predictors.onnx import Form, ImageOutputs, OnnxPredictor
from vitcheck.spec.heads import PredictionKind

if TYPE_CHECKING:
    from vitcheck.models.model import Model
    from vitcheck.models.onnx_file import OnnxFile

_KINDS: dict[int, PredictionKind] = {2: "classes", 3: "boxes", 4: "masks"}
"""By the rank of `logits`."""
_UNDESCRIBED = (
    "to read its detections, put the config.json and preprocessor_config.json of its model beside "
    "it: they say whether its logits take a softmax or a sigmoid"
)


def form(file: OnnxFile) -> Form | None:
    kind = _KINDS.get(len(file.shapes.get("logits", ())))
    if file.input.name != "pixel_values" or not kind:
        return None
    if kind == "boxes" and "pred_boxes" not in file.shapes:
        return None
    if described := _described(file):
        config, published = described
        predictor = _classifier if kind == "classes" else functools.partial(_Export, kind)
        return Form(
            functools.partial(predictor, file, config, published.processor), published.recipe
        )
    if kind == "masks":
        guess = onnx_named.form(file, onnx_named.Stated(class_map="logits"), None)
        return replace(guess, notes=("its output logits is taken for a segmenter's",))
    return Form(None, notes=(_UNDESCRIBED,)) if kind == "boxes" else None


def _described(file: OnnxFile) -> tuple[Any, Any] | None:
    """Optimum saves them beside an export, and the hub keeps exports in a folder `onnx` below."""
    folder = file.path.absolute().parent
    if folder.name == "onnx" and not (folder / "config.json").is_file():
        folder = folder.parent
    config_file = folder / "config.json"
    if not (config_file.is_file() and b'"model_type"' in config_file.read_bytes()):
        return None
    import transformers

    from vitcheck.models.sources import _hf_recipe

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    published = _hf_recipe.read(folder, None, getattr(config, "num_channels", 3))
    shape = file.shapes["logits"]
    classes = shape[-1 if len(shape) == 3 else 1]
    fits = not isinstance(classes, int) or classes - config.num_labels in (0, len(shape) == 3)
    return (config, published) if fits and published.processor else None


def _classifier(file: OnnxFile, config: Any, _: Any, model: Model) -> Predictor | None:
    from vitcheck.models.predictors.transformers import class_names, is_multilabel

    found = onnx_named.Classifier(model, file, "logits", onnx_named.Stated())
    found.library, found.sigmoid = "transformers", is_multilabel(config)
    if config.num_labels > 1:
        found.names = class_names(config)
    return found


class _Export(OnnxPredictor):
    def __init__(
        self, kind: PredictionKind, file: OnnxFile, config: Any, processor: Any, model: Model
    ) -> None:
        from vitcheck.models.predictors.transformers import ProcessorPredictor

        self.codec = ProcessorPredictor(model, kind, config, processor)
        super().__init__(model, file, kind, self.codec.names, self.codec.library)

    def prepare(self, photo: Photo) -> Framed:
        processed, recipe = self.codec.prepare(photo), self.model.recipe
        values = processed.inputs["pixel_values"][0].permute(1, 2, 0).numpy()
        pixels = (255 * (values * recipe.std + recipe.mean)).astype(np.float32)
        (height, width), (rows, columns) = processed.canvas, pixels.shape[:2]
        return Framed(pixels, processed.photo_shape, (columns / width, rows / height))

    def run(self, prepared: Sequence[Framed], *, together: bool) -> list[ImageOutputs]:
        groups = [prepared] if together else [[framed] for framed in prepared]
        run = super().run
        return [own for group in groups for own in run(group, together=together)]

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        from transformers.utils import ModelOutput

        (rows, columns), (across, down) = framed.pixels.shape[:2], framed.scale
        output = ModelOutput({name: value[None] for name, value in outputs.items()})
        return self.codec.decode(output, framed.photo_shape, (rows / down, columns / across))

    def faults(self, prepared: Sequence[Framed]) -> list[str]:
        shape = prepared[0].pixels.shape  # photos of other shapes form no batch with it
        return super().faults([framed for framed in prepared if framed.pixels.shape == shape])
