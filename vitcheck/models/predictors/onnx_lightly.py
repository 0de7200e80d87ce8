"""lightly-train's ONNX exports, known by the names of their outputs, and fed as `predict` feeds.

Only LT-DETR's detectors record their normalisation, and only they and PicoDet their classes' names.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch.nn.functional import interpolate

from vitcheck.errors import ModelError
from vitcheck.inference.predictions import Photo, Prediction
from vitcheck.models.predictors import answers
from vitcheck.models.predictors.framing import Framed, bands_of, by_recipe
from vitcheck.models.predictors.lightly import probabilities
from vitcheck.models.predictors.onnx import Form, ImageOutputs, OnnxPredictor
from vitcheck.spec import Recipe, Shape
from vitcheck.spec.heads import PredictionKind

if TYPE_CHECKING:
    from vitcheck.models.model import Model
    from vitcheck.models.onnx_file import OnnxFile


class _Export(OnnxPredictor):
    gives: ClassVar[PredictionKind] = "boxes"
    remarks: ClassVar[tuple[str, ...]] = ()
    pads: ClassVar[bool] = False
    """It keeps a photo's shape, and fills the input to the right and below with its mean."""

    def __init__(self, file: OnnxFile, model: Model) -> None:
        self.model, self.file = model, file
        stated = json.loads(file.metadata.get("classes", "{}"))
        names = {int(number): str(name) for number, name in stated.items()}
        self.ids = list(names) or self.find_ids()
        """The user's class ids, in the order of the head's outputs."""
        names = {number: names.get(number, "") for number in sorted(self.ids)}
        super().__init__(model, file, self.gives, names, "lightly-train")
        self.notes = self.remarks

    def find_ids(self) -> list[int]:
        table = self.file.graph.table(next(iter(self.file.shapes)))
        if not (ids := table or range(len(self.model.network.labels or ()))):
            raise ModelError("the export does not show its classes; name them in `labels:`")
        return [number for number in ids if number >= 0]  # less the class of ignored pixels

    def resized(self, photo_shape: Shape) -> Shape:
        """A photo's size in the input."""
        (height, width), (rows, columns) = photo_shape, self.model.recipe.shape
        scale = min(rows / height, columns / width)
        return (round(height * scale), round(width * scale)) if self.pads else (rows, columns)

    def prepare(self, photo: Photo) -> Framed:
        recipe = self.model.recipe
        if {"fit", "crop_fraction", "interpolation"} & self.model.spec.preprocess.keys():
            return by_recipe(photo, self.model.whole_view.recipe)
        height, width = photo.pixels.shape[:2]
        rows, columns = self.resized((height, width))
        image = torch.tensor(bands_of(photo.pixels, recipe)).permute(2, 0, 1)[None].float()
        image = interpolate(image, (rows, columns), mode="bilinear", antialias=True)
        shape = (*np.maximum(recipe.shape, (rows, columns)), recipe.channels)
        pixels = np.full(shape, 255 * np.array(recipe.mean), np.float32)
        pixels[:rows, :columns] = image[0].permute(1, 2, 0)
        return Framed(pixels, (height, width), (columns / width, rows / height))


def _to_photo(boxes: torch.Tensor, framed: Framed) -> torch.Tensor:
    """Unlike `Framed.to_photo`, the library leaves a box that passes the photo's edge as it is."""
    return (boxes - boxes.new_tensor(framed.offset * 2)) / boxes.new_tensor(framed.scale * 2)


def _unpadded(maps: torch.Tensor, framed: Framed) -> torch.Tensor:
    """Of `(N, h, w)` maps over the input, the part that lies over the photo."""
    corners = framed.from_photo(torch.tensor([[0.0, 0.0], framed.photo_shape[::-1]]))
    cells = corners * torch.tensor(maps.shape[:0:-1]) / torch.tensor(framed.pixels.shape[1::-1])
    (left, top), (right, bottom) = cells.round().int().clamp(min=0).tolist()
    return maps[:, top:bottom, left:right]


def _over_photo(logits: torch.Tensor, framed: Framed) -> torch.Tensor:
    return interpolate(_unpadded(logits, framed)[None], framed.photo_shape, mode="bilinear")[0]


class _Queries(_Export):
    """LT-DETR: each query's logits, and its box's centre and size as fractions of the input."""

    def find_ids(self) -> list[int]:
        return list(range(int(self.file.shapes["logits"][-1] or 0)))

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        from torchvision.ops import box_convert

        queries, classes = outputs["logits"].shape
        scores, pairs = outputs["logits"].sigmoid().flatten().topk(queries)
        boxes = box_convert(outputs["boxes"][pairs // classes], "cxcywh", "xyxy")
        boxes = _to_photo(boxes * boxes.new_tensor(framed.pixels.shape[1::-1] * 2), framed)
        return answers.objects(boxes, scores, torch.tensor(self.ids)[pairs % classes])


class _Boxes(_Export):
    """PicoDet, and LT-DETR with masks: decoded, in the input's pixels."""

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        boxes = _to_photo(outputs["boxes"], framed)

        def mask(row: int) -> torch.Tensor:
            return _over_photo(outputs["masks"][[row]], framed)[0] > 0

        outlines = mask if "masks" in outputs else None
        return answers.objects(boxes, outputs["scores"], outputs["labels"], outlines)


class _BoxesAndMasks(_Boxes):
    remarks = (answers.BOXES_ONLY.format("masks"),)


class _Instances(_Export):
    """EoMT's instances: a mask for each query, as flags over the input."""

    remarks, pads = _BoxesAndMasks.remarks, True

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        masks = _unpadded(outputs["masks"], framed)
        found = answers.outlined(masks, outputs["scores"], outputs["labels"])
        scale = np.divide(framed.photo_shape, masks.shape[1:], dtype=np.float32)[::-1]
        return replace(found, boxes=found.boxes * np.tile(scale, 2))


class _Classifier(_Export):
    gives, pads = "classes", True

    def __init__(self, file: OnnxFile, model: Model) -> None:
        self.multilabel = len(file.shapes["scores"]) == 1
        """It then gives one table for a whole batch, with a row for each image and class."""
        super().__init__(file, model)
        if self.multilabel:
            self.largest_batch = 1
        else:
            self.notes = ["it gives the probability of its top class only"]

    def find_ids(self) -> list[int]:
        if not self.multilabel:
            return super().find_ids()
        [outputs] = self.file.run(self.model.canary_input(self.model.recipe))
        return list(outputs["labels"][..., 1].flatten().tolist())

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        labels = outputs["labels"][..., 1] if self.multilabel else outputs["labels"]
        return probabilities(labels, outputs["scores"], self.names)


class _Segmenter(_Export):
    """It takes one square tile. `predict` averages such tiles along a photo's longer side."""

    gives = "masks"

    def resized(self, photo_shape: Shape) -> Shape:
        (height, width), recipe = photo_shape, self.model.recipe
        if recipe.width:
            return recipe.shape
        longer = int(recipe.size * max(height, width) / min(height, width))
        return (longer, recipe.size) if height > width else (recipe.size, longer)

    def _tiles(self, framed: Framed) -> list[tuple[slice, slice]]:
        along = []
        for length, side in zip(framed.pixels.shape, self.model.recipe.shape, strict=False):
            count = math.ceil(length / side)
            step = side - (count * side - length) / max(count - 1, 1)
            along.append([slice(int(n * step), int(n * step) + side) for n in range(count)])
        return [(rows, columns) for rows in along[0] for columns in along[1]]

    def _cut(self, framed: Framed) -> list[Framed]:
        shape = self.model.recipe.shape
        return [Framed(framed.pixels[tile], shape, (1, 1)) for tile in self._tiles(framed)]

    def run(self, prepared: Sequence[Framed], *, together: bool) -> list[ImageOutputs]:
        tiles = [tile for framed in prepared for tile in self._cut(framed)]
        found = iter(super().run(tiles, together=together))
        joined = []
        for framed in prepared:
            total = torch.zeros(len(self.ids), *framed.pixels.shape[:2])
            count = torch.zeros(framed.pixels.shape[:2])
            for rows, columns in self._tiles(framed):
                total[:, rows, columns] += next(found)["logits"]
                count[rows, columns] += 1
            joined.append({"logits": total / count.clamp(min=1)})
        return joined

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        best = _over_photo(outputs["logits"], framed).max(0).indices
        return answers.class_map(torch.tensor(self.ids)[best])

    def faults(self, prepared: Sequence[Framed]) -> list[str]:
        return super().faults([self._cut(framed)[0] for framed in prepared])


_BY_OUTPUTS: dict[tuple[str, ...], type[_Export]] = {
    ("logits", "boxes"): _Queries,
    ("labels", "boxes", "scores"): _Boxes,
    ("labels", "boxes", "masks", "scores"): _BoxesAndMasks,
    ("labels", "masks", "scores"): _Instances,
    ("labels", "scores"): _Classifier,
    ("masks", "logits"): _Segmenter,
}


def form(file: OnnxFile) -> Form | None:
    export = _BY_OUTPUTS.get(tuple(file.shapes))
    if export is None or file.input.name not in ("images", "input") or not _is_lightlys(file):
        return None
    recipe = None
    if normalize := json.loads(file.metadata.get("image_normalize", "null")):
        mean, std = tuple(normalize["mean"]), tuple(normalize["std"])
        recipe = Recipe(224, "squash", 1.0, interpolation="bilinear", mean=mean, std=std)
    return Form(functools.partial(export, file), recipe)


def _is_lightlys(file: OnnxFile) -> bool:
    """Other libraries use the same names for their outputs, and feed their models in other ways."""
    if {"lightly_train_version", "classes"} & file.metadata.keys():
        return True
    # Its graphs end by turning the head's indices into the user's class ids.
    first = next(iter(file.shapes))
    return bool(file.graph.table(first)) or file.graph.operator(first) == "ScatterND"
