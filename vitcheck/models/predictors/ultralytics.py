"""ultralytics' models and their exports, decoded with the settings of `yolo val`."""

from __future__ import annotations

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from vitcheck.errors import ModelError, NotFiniteError
from vitcheck.inference import devices
from vitcheck.inference.predictions import (
    LOWEST_CONFIDENCE,
    MASK_CONFIDENCE,
    MASK_SIDE,
    Objects,
    Photo,
    Prediction,
    Predictor,
    Probabilities,
)
from vitcheck.models.predictors.answers import BOXES_ONLY
from vitcheck.models.predictors.framing import Framed, bands_of, batch_of, by_recipe
from vitcheck.models.ultralytics_library import library
from vitcheck.spec import Recipe
from vitcheck.spec.heads import Decoding, PredictionKind
from vitcheck.text import counted

if TYPE_CHECKING:
    from vitcheck.models.model import Model

KINDS: dict[str, PredictionKind] = {
    "detect": "boxes",
    "segment": "boxes",
    "pose": "boxes",
    "obb": "boxes",
    "semantic": "masks",
    "classify": "classes",
}
END_TO_END, CLASS_MAP = "export.end_to_end", "export.class_map"
"""What an export may give in place of its model's output. A model's golden holds these too."""
_NOTES = {
    "segment": BOXES_ONLY.format("masks"),
    "pose": BOXES_ONLY.format("keypoints"),
    "obb": "its oriented boxes are scored by the upright boxes that enclose them",
}
_CV2_INTERPOLATIONS = {"nearest": 0, "bilinear": 1, "bicubic": 2, "box": 3, "lanczos": 4}


@dataclass(frozen=True)
class Head:
    """What a model's outputs mean."""

    task: str
    names: Mapping[int, str]
    detr: bool = False
    """RT-DETR stretches its photos, and gives centres and sizes as fractions of them."""
    stride: int = 32
    keypoint_shape: Sequence[int] = ()
    suppressed: bool = False
    """It gives a row for each object, and not a column for each anchor."""


def recipe_of(classifies: bool) -> Recipe:
    """For the tensor checks, which squash a photo that a detector would pad."""
    plain = Recipe(crop_fraction=1.0, interpolation="bilinear", mean=(0, 0, 0), std=(1, 1, 1))
    return replace(plain, rounding="round") if classifies else replace(plain, fit="squash")


class YoloCodec:
    """The way in and out, which a model and all its exports share."""

    def __init__(self, model: Model, head: Head, decoding: Decoding) -> None:
        self.model, self.head, self.decoding = model, head, decoding
        self.kind = KINDS[head.task]
        self.notes = [_NOTES[head.task]] if head.task in _NOTES else []
        self.outlines = head.task in ("segment", "pose")
        self._library = library()
        self._shape = model.recipe.shape
        if self.kind != "classes" and not model.network.fixed_size:
            height, width = self._library.utils.checks.check_imgsz(self._shape, head.stride, 2)
            self._shape = height, width

    def prepare(self, photo: Photo) -> Framed:
        recipe, stated = self.model.recipe, self.model.spec.preprocess
        if (
            self.kind == "classes"
            or stated.get("fit") == "crop"
            or recipe.crop_fraction != 1
            or recipe.interpolation not in _CV2_INTERPOLATIONS
        ):
            return by_recipe(photo, recipe.with_shape(*self._shape))
        letterbox = self._library.data.augment.LetterBox(
            self._shape,
            scale_fill=self.head.detr or stated.get("fit") == "squash",
            interpolation=_CV2_INTERPOLATIONS[recipe.interpolation],
        )
        height, width = photo.pixels.shape[:2]
        place = letterbox.get_params({"img": photo.pixels})
        return Framed(
            bands_of(letterbox(image=photo.pixels), recipe),
            (height, width),
            (place["new_unpad"][0] / width, place["new_unpad"][1] / height),
            (place["left"], place["top"]),
        )

    def decode(self, outputs: list[torch.Tensor], prepared: Sequence[Framed]) -> list[Prediction]:
        # Suppression would drop a confidence of NaN without a word.
        if not all(output.isfinite().all() for output in outputs):
            raise NotFiniteError
        first = outputs[0].float()
        if self.kind == "classes":
            return [Probabilities(row) for row in first.cpu().numpy()]
        if self.kind == "masks":
            return [own.class_map(each) for own, each in zip(prepared, first, strict=True)]
        prototypes = outputs[1].float() if self.head.task == "segment" else [None] * len(first)
        each = zip(self._suppress(first), prototypes, prepared, strict=True)
        return [self._objects(*own) for own in each]

    def _suppress(self, output: torch.Tensor) -> list[torch.Tensor]:
        """For each image, `(N, 6 + extra)`: a box, a confidence and a class, the surest first."""
        if self.head.detr and output.shape[2] != 6:  # an older export has each class's score
            scores, classes = output[..., 4:].max(2, keepdim=True)
            output = torch.cat([output[..., :4], scores, classes], 2)
        if self.head.detr:
            corners = self._library.utils.ops.xywh2xyxy(output[..., :4])
            pixels = corners * output.new_tensor(self._shape[::-1]).repeat(2)
            output = torch.cat([pixels, output[..., 4:]], -1)
        extra = output.shape[1] - 4 - len(self.head.names)
        if not self.head.suppressed and (extra < 0 or (extra and self.head.task == "detect")):
            raise ModelError(
                f"its output of shape {tuple(output.shape[1:])} does not hold a box and "
                f"{counted(len(self.head.names), 'score')} for each anchor, as its metadata says"
            )
        return [self._surest(*own) for own in zip(output, self._cuts(output), strict=True)]

    def _cuts(self, output: torch.Tensor) -> list[list[float]]:
        """For each image, falling confidences that each let in twice as many anchors."""
        if self.head.suppressed:
            return [[] for _ in output]
        best = output[:, 4 : 4 + len(self.head.names)].amax(1)
        counts = [count for n in range(1, 6) if (count := self.decoding.most << n) < best.shape[1]]
        cuts = best.sort(descending=True).values[:, counts].tolist()
        return [[cut for cut in own if LOWEST_CONFIDENCE < cut <= 1] for own in cuts]

    def _surest(self, output: torch.Tensor, cuts: Sequence[float]) -> torch.Tensor:
        """Suppression takes the square of its boxes' number, and an unsure model has thousands.

        No box suppresses a surer one, so once enough are kept, those under the cut change nothing.
        """
        import torchvision  # noqa: F401  ultralytics would else suppress in Python, far more slowly

        decoding = self.decoding
        for cut in (*cuts, LOWEST_CONFIDENCE):
            rows: torch.Tensor = self._library.utils.nms.non_max_suppression(
                output[None].clone(),
                cut,
                decoding.iou,
                agnostic=decoding.across_classes,
                multi_label=decoding.multi_label,
                max_det=len(output) if self.head.suppressed else decoding.most,
                nc=len(self.head.names),
                max_time_img=math.inf,
                rotated=self.head.task == "obb",
                end2end=self.head.suppressed,
            )[0]
            if len(rows) >= decoding.most:
                break
        return rows[rows[:, 4].argsort(descending=True, stable=True)][: decoding.most]

    def _objects(
        self, rows: torch.Tensor, prototypes: torch.Tensor | None, framed: Framed
    ) -> Objects:
        corners = rows[:, :4].unflatten(1, (2, 2))
        if self.head.task == "obb":
            turned = self._library.utils.ops.xywhr2xyxyxyxy(rows[:, [0, 1, 2, 3, -1]])
            corners = torch.stack([turned.amin(1), turned.amax(1)], 1)
        corners = framed.to_photo(corners)
        masks = keypoints = None
        if prototypes is not None:
            masks = _masks(rows, framed.from_photo(corners).flatten(1), prototypes, self._shape[0])
        if self.head.task == "pose":
            points = rows[:, 6:].unflatten(1, tuple(self.head.keypoint_shape))
            seen = points[..., 2:] if points.shape[2] == 3 else torch.ones_like(points[..., :1])
            keypoints = torch.cat([framed.to_photo(points[..., :2]), seen], 2).cpu().numpy()
        return Objects(
            corners.flatten(1).cpu().numpy(),
            rows[:, 4].cpu().numpy().copy(),
            rows[:, 5].round().long().cpu().numpy(),
            masks,
            keypoints,
        )


def _masks(rows: torch.Tensor, boxes: torch.Tensor, prototypes: torch.Tensor, height: int) -> Any:
    from torchvision.ops import roi_align

    sure = rows[:, 4] >= MASK_CONFIDENCE
    scale = prototypes.shape[1] / height
    crops = roi_align(prototypes[None], [boxes[sure]], MASK_SIDE, scale, 1, aligned=True)
    masks = torch.zeros(len(rows), MASK_SIDE, MASK_SIDE, dtype=torch.bool, device=rows.device)
    masks[sure] = torch.einsum("nc,nchw->nhw", rows[sure, 6:], crops) > 0
    return masks.cpu().numpy()


class YoloPredictor(Predictor):
    library = "ultralytics"

    def __init__(self, codec: YoloCodec) -> None:
        self.codec, self.model, self.decoding = codec, codec.model, codec.decoding
        self.kind, self.names, self.notes = codec.kind, codec.head.names, codec.notes
        self.outlines = codec.outlines

    @abstractmethod
    def run(self, batch: torch.Tensor) -> list[torch.Tensor]:
        """The outputs that its export has, in their order."""

    def prepare(self, photo: Photo) -> Framed:
        return self.codec.prepare(photo)

    def predict(self, prepared: Sequence[Framed]) -> Sequence[Prediction]:
        return self.codec.decode(self.run(batch_of(prepared, self.model)), prepared)


class ModulePredictor(YoloPredictor):
    """A model from a `.pt` file. Its layers are fused in a copy, as `yolo val` fuses them."""

    def __init__(self, model: Model, decoding: Decoding) -> None:
        module: Any = copy.deepcopy(model.network.module)
        self.backend = library().nn.autobackend.AutoBackend(
            module, model.device, verbose=False, end2end=decoding.end_to_end
        )
        if model.device.type == "cpu" and model.precision == "fp32":
            _prefer_onednn(module)
        last = module.model[-1]
        detr = type(last).__name__ == "RTDETRDecoder"
        if model.precision != "fp32" and isinstance(last, library().nn.modules.Detect):
            # Its anchors take its input's type, and bf16 would round a box to steps of 4 pixels.
            last.register_forward_pre_hook(lambda _, given: [each.float() for each in given[0]])
        if self.backend.end2end:
            module.set_head_attr(max_det=decoding.most, agnostic_nms=decoding.across_classes)
        head = Head(
            task_of(module),
            self.backend.names,
            detr,
            self.backend.stride,
            getattr(last, "kpt_shape", ()),
            suppressed=detr or self.backend.end2end,
        )
        super().__init__(YoloCodec(model, head, replace(decoding, end_to_end=self.backend.end2end)))

    def decoding_as(self, decoding: Decoding | None) -> Predictor:
        if decoding is None or decoding == self.decoding:
            return self
        return ModulePredictor(self.model, decoding)

    def run(self, batch: torch.Tensor) -> list[torch.Tensor]:
        with devices.autocast(self.model.device, self.model.precision):
            output = self.backend.model(batch)
        decoded = output[0] if isinstance(output, tuple) else output
        return list(decoded) if isinstance(decoded, tuple) else [decoded]


def _prefer_onednn(module: torch.nn.Module) -> None:
    """On one thread and under 16 images, torch gives a 1 x 1 convolution a slower kernel."""
    if torch.get_num_threads() > 1 or not torch.backends.mkldnn.is_available():
        return
    layers: Iterable[Any] = module.modules()
    for layer in layers:
        if type(layer) is torch.nn.Conv2d and layer.kernel_size == (1, 1):
            names = "weight", "bias", "padding", "stride", "dilation", "groups"
            own = {name: getattr(layer, name) for name in names}
            vars(layer)["forward"] = functools.partial(torch.mkldnn_convolution, **own)


def task_of(module: Any) -> str:
    """By its layers, since ultralytics would first believe its saved settings."""
    return str(library().nn.tasks.guess_model_task(torch.nn.Sequential(module.model[-1])))


def of_module(model: Model) -> Predictor | None:
    return ModulePredictor(model, Decoding()) if task_of(model.network.module) in KINDS else None
