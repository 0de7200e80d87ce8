"""transformers' detectors and segmenters, through their image processors."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
import transformers
from PIL import Image

from vitcheck.inference import devices
from vitcheck.inference.predictions import LOWEST_CONFIDENCE, Photo, Prediction, Predictor
from vitcheck.models.predictors import answers, outputs
from vitcheck.models.predictors.framing import bands_of
from vitcheck.spec import Recipe, Shape
from vitcheck.spec.heads import PredictionKind

if TYPE_CHECKING:
    from vitcheck.models.model import Model


@dataclass(frozen=True)
class Processed:
    inputs: Mapping[str, Any]
    photo_shape: Shape

    @property
    def canvas(self) -> tuple[float, float]:
        """The input's size in the photo's pixels. A processor with a `pad_size` trains a model to
        give boxes as fractions of the padded input."""
        height, width = self.photo_shape
        if (mask := self.inputs.get("pixel_mask")) is None:
            return height, width
        rows, columns = mask.shape[1:]
        return height * rows / int(mask[0, :, 0].sum()), width * columns / int(mask[0, 0].sum())


class ProcessorPredictor(Predictor):
    """One photo at a time: a processor pads a batch to its largest, which changes the answers."""

    library = "transformers"

    def __init__(
        self, model: Model, kind: PredictionKind, config: Any, processor: Any | None
    ) -> None:
        self.model, self.kind = model, kind
        self.processor = processor or usual_processor(config)
        self.settings = _settings(model, self.processor)
        self.names = class_names(config)
        if kind == "masks" and len(self.names) == 1:
            self.names = {0: "background", 1: self.names[0]}
        name = type(self.processor).__name__
        self.notes = [] if processor else [f"it has no saved image processor: {name} is assumed"]

    def prepare(self, photo: Photo) -> Processed:
        image = Image.fromarray(bands_of(photo.pixels, self.model.recipe))
        inputs = self.processor(images=image, return_tensors="pt", **self.settings)
        return Processed(inputs, (image.height, image.width))

    def run(self, inputs: Any) -> Any:
        module = self.model.network.module
        taken = inspect.signature(module.forward).parameters
        with devices.autocast(self.model.device, self.model.precision):
            return module(**{k: v for k, v in inputs.to(self.model.device).items() if k in taken})

    def predict(self, prepared: Sequence[Processed]) -> Sequence[Prediction]:
        return [self.decode(self.run(own.inputs), own.photo_shape, own.canvas) for own in prepared]

    def decode(self, output: Any, photo_shape: Shape, canvas: tuple[float, float]) -> Prediction:
        for name, value in list(output.items()):
            if "logits" in name or name == "pred_boxes":
                answers.refuse_nan(value)
                output[name] = value.float() if torch.is_tensor(value) else value
        if self.kind == "boxes":
            [found] = self.processor.post_process_object_detection(
                output, threshold=LOWEST_CONFIDENCE, target_sizes=[canvas]
            )
            return answers.objects(found["boxes"], found["scores"], found["labels"])
        if "logits" in output and output["logits"].shape[1] == 1:  # log odds, against background
            output["logits"] = torch.cat([0 * output["logits"], output["logits"]], 1)
        decode = self.processor.post_process_semantic_segmentation
        size = {"size": self.settings.get("size")}  # EoMT joins its tiles by it
        [classes] = decode(
            output,
            target_sizes=[photo_shape],
            **size if "size" in inspect.signature(decode).parameters else {},
        )
        return answers.class_map(classes)


def _settings(model: Model, processor: Any) -> dict[str, Any]:
    """Where the suite, a checkpoint or an export's fixed size overrules the processor."""
    recipe, own = model.recipe, model.network.recipe or Recipe()
    stated = model.spec.preprocess
    settings: dict[str, Any] = {}
    if {"mean", "std"} & stated.keys() or recipe.normalisation != own.normalisation:
        settings |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
        settings |= {"image_mean": list(recipe.mean), "image_std": list(recipe.std)}
    if "interpolation" in stated:
        settings["resample"] = Image.Resampling[recipe.interpolation.upper()]
    size = {key: side for key, side in dict(processor.size).items() if side}
    if model.network.fixed_size or recipe.width or stated.get("fit") == "squash":
        size = {"height": recipe.shape[0], "width": recipe.shape[1]}
    elif model.spec.shape and recipe.size != (least := min(size.values())):
        size = {key: round(side * recipe.size / least) for key, side in size.items()}
    else:
        size = {}
    if getattr(processor, "pad_size", None):
        if size:
            settings["pad_size"] = {"height": recipe.shape[0], "width": recipe.shape[1]}
            size = {"max_height": recipe.shape[0], "max_width": recipe.shape[1]}
    elif getattr(processor, "do_center_crop", False):  # the answer must cover all of the photo
        settings["do_center_crop"] = False
        size = {"height": recipe.shape[0], "width": recipe.shape[1]}
    return settings | ({"size": size} if size else {})


def class_names(config: Any) -> dict[int, str]:
    return {
        number: "" if re.fullmatch(r"LABEL_\d+|N/A", name) else name
        for number, name in sorted(config.id2label.items())
    }


def is_multilabel(config: Any) -> bool:
    return bool(config.problem_type == "multi_label_classification")


def usual_processor(config: Any) -> Any:
    """That of the model's family, with its default settings."""
    return transformers.IMAGE_PROCESSOR_MAPPING[type(config)]["torchvision"]()


def is_decoded(class_name: str) -> bool:
    """Whether such a model's predictions go through its processor."""
    return class_name.endswith(("ForObjectDetection", "Segmentation"))


def of_module(model: Model, processor: Any | None) -> Predictor | None:
    module: Any = model.network.module
    config, name = module.config, type(module).__name__
    if "ForImageClassification" in name:
        if found := outputs.classifier(model):
            found.sigmoid = is_multilabel(config)
            if len(found.names) == config.num_labels:
                found.names = class_names(config)
        return found
    if not is_decoded(name):
        return None
    decoder = processor or usual_processor(config)
    if hasattr(decoder, "post_process_object_detection"):
        predictor = ProcessorPredictor(model, "boxes", config, processor)
        if name.endswith("Segmentation"):
            predictor.notes = [*predictor.notes, answers.BOXES_ONLY.format("masks")]
        return predictor
    if hasattr(decoder, "post_process_semantic_segmentation"):
        return ProcessorPredictor(model, "masks", config, processor)
    return None
