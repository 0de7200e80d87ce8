"""ultralytics' ONNX exports: raw, end-to-end, or with suppression in the graph."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from vitcheck.errors import ModelError
from vitcheck.inference.predictions import Decoding, Photo, Prediction
from vitcheck.models.predictors.framing import Framed
from vitcheck.models.predictors.onnx import Form, ImageOutputs, OnnxPredictor
from vitcheck.models.predictors.ultralytics import KINDS, YoloCodec
from vitcheck.models.predictors.ultralytics_metadata import Metadata, as_original
from vitcheck.models.ultralytics_library import library

if TYPE_CHECKING:
    from vitcheck.models.model import Model
    from vitcheck.models.onnx_file import OnnxFile


def form(file: OnnxFile) -> Form | None:
    if not (metadata := Metadata.of(file.metadata, file.path)):
        return None
    first = next(iter(file.shapes))
    decoding, threshold = metadata.decoding(file.shapes[first]), 0.0
    rename = functools.partial(as_original, metadata)
    if metadata.args.nms and not metadata.end2end:
        graph = file.graph
        threshold = next(graph.shares("Greater", 1), ("", graph.threshold))[1]
        iou = next(graph.shares("NonMaxSuppression", 3), ("", decoding.iou))[1]
        decoding = replace(decoding, iou=iou)
        if candidates := graph.last_transposed_join():
            file.expose(candidates)
            rename = functools.partial(_before_suppression, metadata, decoding, threshold)
    return Form(
        functools.partial(_Export, file, metadata, decoding, threshold)
        if metadata.task in KINDS
        else None,
        metadata.recipe,
        list(metadata.names.values()),
        as_original=rename,
    )


class _Export(OnnxPredictor):
    def __init__(
        self, file: OnnxFile, metadata: Metadata, decoding: Decoding, threshold: float, model: Model
    ) -> None:
        self.codec = YoloCodec(model, metadata.described_head, decoding)
        super().__init__(model, file, KINDS[metadata.task], metadata.names, "ultralytics")
        self.notes, self.decoding = self.codec.notes, decoding
        self.threshold = max(self.threshold, threshold)
        self.largest_batch = metadata.batch if metadata.args.nms and metadata.batch > 1 else None

    def prepare(self, photo: Photo) -> Framed:
        return self.codec.prepare(photo)

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        return self.codec.decode([value[None] for value in outputs.values()], [framed])[0]


def _before_suppression(
    metadata: Metadata, decoding: Decoding, threshold: float, outputs: ImageOutputs
) -> ImageOutputs:
    """The original gives a candidate for each anchor, and so does the graph before it suppresses.

    No golden vouches for that last step, so it is held to the library's own.
    """
    (name, rows), *others, (_, candidates) = outputs.items()
    rotated, utils = metadata.task == "obb", library().utils
    raw = candidates.clone()
    if not rotated:
        raw[:4] = utils.ops.xyxy2xywh(candidates[:4].T).T
    if not raw.isfinite().all():
        return {name: raw, **dict(others)}
    (expected,) = utils.nms.non_max_suppression(
        raw[None].clone(),
        threshold,
        decoding.iou,
        max_det=len(rows),
        nc=len(metadata.names),
        max_time_img=torch.inf,
        rotated=rotated,
    )
    rows = rows[rows[:, 4] > 0]
    same = torch.isclose(rows[:, None], expected, 0.002, 0.002).all(2).any(1)
    # Rounding may tip an overlap over the limit.
    if max(len(rows), len(expected)) - int(same.sum()) > len(expected) // 10 + bool(same.any()):
        raise ModelError(
            f"its suppression gives {len(rows)} objects, and {int(same.sum())} of them are among "
            f"the {len(expected)} that ultralytics keeps of the same candidates. To judge it by "
            "its predictions, state `tolerance: reduced`"
        )
    return {name: raw, **dict(others)}
