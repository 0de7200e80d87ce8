"""torchvision's detectors and segmenters, on one photo at a time: a batch would be padded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torchvision.models.detection.ssd import SSD
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import resize

from vitcheck.inference import devices
from vitcheck.inference.predictions import LOWEST_CONFIDENCE, Photo, Prediction, Predictor
from vitcheck.models.predictors import answers
from vitcheck.models.predictors.framing import Framed, bands_of, batch_of, by_recipe

if TYPE_CHECKING:
    from vitcheck.models.model import Model

_RENAMED = {"N/A": "", "__background__": "background"}


def _names(model: Model, count: int) -> dict[int, str]:
    return {
        n: _RENAMED.get(name, name) for n, name in enumerate(model.labels(count) or [""] * count)
    }


class Detector(Predictor):
    """It resizes a photo itself, to its `min_size`."""

    kind = "boxes"
    library = "torchvision"

    def __init__(self, model: Model) -> None:
        self.model = model
        module: Any = model.network.module
        two_stages = hasattr(module, "roi_heads")
        self._decoder = module.roi_heads if two_stages else module
        self._head = module.roi_heads.box_predictor if two_stages else module.head
        if two_stages:
            count = self._head.cls_score.out_features
        else:
            scorer = self._head.classification_head
            count = scorer.num_columns if isinstance(module, SSD) else scorer.num_classes
        # Class 0 is the background, which `labels` may leave out. RetinaNet and FCOS can also be
        # trained with a real class there.
        self.names = _names(model, count)
        if objects := model.labels(count - 1):
            self.names = dict(enumerate(objects, 1))
        elif not (model.network.labels_stated and model.labels(count)) and (
            two_stages or isinstance(module, SSD) or self.names[0] == "background"
        ):
            del self.names[0]
        self.notes = [
            answers.BOXES_ONLY.format(f"{part}s")
            for part in ("mask", "keypoint")
            if getattr(self._decoder, f"{part}_head", None)
        ]

    def prepare(self, photo: Photo) -> Framed:
        height, width = photo.pixels.shape[:2]
        return Framed(bands_of(photo.pixels, self.model.recipe), (height, width), (1, 1))

    def predict(self, prepared: Sequence[Framed]) -> Sequence[Prediction]:
        # Only for these calls, since goldens hold the detections at its own threshold.
        with (
            mock.patch.object(self._decoder, "score_thresh", LOWEST_CONFIDENCE),
            answers.refusing_nan([self.model.network.module.get_submodule("backbone"), self._head]),
        ):
            return [self._detect(own) for own in prepared]

    def _detect(self, framed: Framed) -> Prediction:
        with devices.autocast(self.model.device, self.model.precision):
            [found] = self.model.network.module(list(batch_of([framed], self.model)))
        mask = (lambda row: found["masks"][row, 0] > 0.5) if "masks" in found else None
        objects = answers.objects(
            found["boxes"], found["scores"], found["labels"], mask, found.get("keypoints")
        )
        return objects.take(np.isin(objects.classes, list(self.names)))


class Segmenter(Predictor):
    kind = "masks"
    library = "torchvision"

    def __init__(self, model: Model) -> None:
        self.model = model
        layers = model.network.module.get_submodule("classifier").modules()
        *_, last = (layer for layer in layers if isinstance(layer, torch.nn.Conv2d))
        self.names = _names(model, max(last.out_channels, 2))

    def prepare(self, photo: Photo) -> Framed:
        recipe = self.model.recipe
        if recipe.width or {"fit", "crop_fraction"} & self.model.spec.preprocess.keys():
            return by_recipe(photo, recipe)
        height, width = photo.pixels.shape[:2]
        image = resize(
            Image.fromarray(photo.pixels), [recipe.size], InterpolationMode(recipe.interpolation)
        )
        scale = image.width / width, image.height / height
        return Framed(bands_of(np.asarray(image), recipe), (height, width), scale)

    def predict(self, prepared: Sequence[Framed]) -> Sequence[Prediction]:
        return [self._segment(own) for own in prepared]

    def _segment(self, framed: Framed) -> Prediction:
        with devices.autocast(self.model.device, self.model.precision):
            [logits] = self.model.network.module(batch_of([framed], self.model))["out"]
        answers.refuse_nan(logits)
        return framed.class_map(logits)
