"""lightly-train's fine-tuned models, through their own `predict`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.functional import interpolate

from vitcheck.inference import devices
from vitcheck.inference.predictions import (
    LOWEST_CONFIDENCE,
    Photo,
    Prediction,
    Predictor,
    Probabilities,
)
from vitcheck.models.predictors import answers
from vitcheck.models.predictors.framing import bands_of
from vitcheck.spec.heads import PredictionKind

if TYPE_CHECKING:
    from vitcheck.models.model import Model

_KINDS: dict[str, PredictionKind] = {
    "ObjectDetection": "boxes",
    "InstanceSegmentation": "boxes",
    "SemanticSegmentation": "masks",
    "ImageClassification": "classes",
}


class TaskModelPredictor(Predictor):
    """At the size that it was trained at, which LT-DETR's weights fix."""

    library = "lightly-train"

    def __init__(self, model: Model) -> None:
        self.model = model
        module: Any = model.network.module
        self.module = module
        self.task = next(task for task in _KINDS if type(self.module).__name__.endswith(task))
        self.kind = _KINDS[self.task]
        classes = module.classes or dict.fromkeys(range(module.num_classes), "")
        self.names = dict(sorted(classes.items()))
        if self.task == "InstanceSegmentation":
            self.notes = [answers.BOXES_ONLY.format("masks")]

    def prepare(self, photo: Photo) -> torch.Tensor:
        recipe, own = self.model.recipe, self.model.network.recipe
        image = torch.tensor(bands_of(photo.pixels, recipe)).permute(2, 0, 1)
        if own is None or (recipe.mean, recipe.std) == (own.mean, own.std):
            return image
        # `predict` applies the model's own normalisation, and this turns it into the suite's.
        values = torch.tensor([recipe.mean, recipe.std, own.mean, own.std])[..., None, None]
        return (image / 255 - values[0]) / values[1] * values[3] + values[2]

    def predict(self, prepared: Sequence[torch.Tensor]) -> Sequence[Prediction]:
        with (
            answers.refusing_nan(self.module.children()),
            devices.autocast(self.model.device, self.model.precision),
        ):
            return [self._predict(image) for image in prepared]

    def _predict(self, image: torch.Tensor) -> Prediction:
        if self.kind == "masks":
            return answers.class_map(self.module.predict(image))
        if self.kind == "classes":
            found = self.module.predict(image, topk=len(self.names), threshold=-1)
            return probabilities(found["labels"], found["scores"], self.names)
        if type(self.module).__name__ == "LTDETRInstanceSegmentation":
            return self._boxes_and_masks(image)
        found = self.module.predict(image, threshold=LOWEST_CONFIDENCE)
        if "bboxes" not in found:
            return answers.outlined(found["masks"], found["scores"], found["labels"])
        return answers.objects(found["bboxes"], found["scores"], found["labels"])

    def _boxes_and_masks(self, image: torch.Tensor) -> Prediction:
        """`predict` would enlarge 300 masks to the photo's size: 14 GB for 12 megapixels."""
        batch = self.module.preprocess_batch(self.module.preprocess_image(image)[0][None])
        outputs = self.module(batch, torch.tensor([image.shape[1:]]))
        labels, boxes, masks, scores = (output[0] for output in outputs)

        def mask(row: int) -> torch.Tensor:
            logits = interpolate(masks[None, [row]], image.shape[1:], mode="bilinear")
            return logits[0, 0] > 0

        return answers.objects(boxes, scores, labels, mask)


def probabilities(
    labels: torch.Tensor, scores: torch.Tensor, names: Mapping[int, str]
) -> Probabilities:
    """The user's class ids may have gaps, whose probability is 0."""
    values = np.zeros(max(names) + 1, np.float32)
    values[labels.cpu().numpy()] = scores.float().cpu().numpy()
    return Probabilities(values)
