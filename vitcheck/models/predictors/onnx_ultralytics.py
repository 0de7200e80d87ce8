"""ultralytics' ONNX exports: raw, end-to-end, or with suppression in the graph."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from vitcheck.errors import ModelError
from vitcheck.inference.predictions import Photo, Prediction
from vitcheck.models.predictors.framing import Framed
from vitcheck.models.predictors.onnx import Form, ImageOutputs, OnnxPredictor
from vitcheck.models.predictors.ultralytics import KINDS, YoloCodec
from vitcheck.models.predictors.ultralytics_metadata import Metadata, as_original
from vitcheck.models.ultralytics_library import library
from vitcheck.spec.heads import Decoding

if TYPE_CHECKING:
    from vitcheck.models.model import Model
    from vitcheck.models.onnx_file import OnnxFile


def form(file: OnnxFile) -> Form | None:
    if not (metadata := Metadata.of(file.metadata, file.path)):
        return None
    first = next(iter(file.shapes))
    decoding, threshold = metadata.decoding(file.shapes[first]), 0.0
    rename, verify = functools.partial(as_original, metadata), None
    if metadata.args.nms and not metadata.end2end:
        graph = file.graph
        threshold = next(graph.shares("Greater", 1), ("", graph.threshold))[1]
        iou = next(graph.shares("NonMaxSuppression", 3), ("", decoding.iou))[1]
        decoding = replace(decoding, iou=iou)
        if candidates := graph.last_transposed_join():
            file.expose(candidates)
            rename = functools.partial(_before_suppression, metadata)
            verify = functools.partial(_verify_suppression, metadata, iou, threshold)
    return Form(
        functools.partial(_Export, file, metadata, decoding, threshold)
        if metadata.task in KINDS
        else None,
        metadata.recipe,
        list(metadata.names.values()),
        as_original=rename,
        verify=verify,
    )


class _Export(OnnxPredictor):
    def __init__(
        self, file: OnnxFile, metadata: Metadata, decoding: Decoding, threshold: float, model: Model
    ) -> None:
        self.codec = YoloCodec(model, metadata.described_head, decoding)
        super().__init__(model, file, KINDS[metadata.task], metadata.names, "ultralytics")
        self.notes, self.decoding, self.outlines = self.codec.notes, decoding, self.codec.outlines
        self.threshold = max(self.threshold, threshold)
        self.largest_batch = metadata.batch if metadata.args.nms and metadata.batch > 1 else None

    def prepare(self, photo: Photo) -> Framed:
        return self.codec.prepare(photo)

    def decode(self, outputs: ImageOutputs, framed: Framed) -> Prediction:
        return self.codec.decode([value[None] for value in outputs.values()], [framed])[0]


def _before_suppression(metadata: Metadata, outputs: ImageOutputs) -> ImageOutputs:
    """The original gives a candidate for each anchor, as the graph does before it suppresses."""
    (name, _), *others, (_, candidates) = outputs.items()
    if metadata.task != "obb":
        centred = library().utils.ops.xyxy2xywh(candidates[:4].T).T
        candidates = torch.cat([centred, candidates[4:]])
    return {name: candidates, **dict(others)}


def _verify_suppression(
    metadata: Metadata, iou: float, threshold: float, outputs: ImageOutputs
) -> None:
    """No golden vouches for this step, so it is held to the library's own."""
    name, candidates = next(iter(_before_suppression(metadata, outputs).items()))
    if not candidates.isfinite().all():
        return
    rows = outputs[name][outputs[name][:, 4] > 0]
    for across_classes in (True, False):  # its metadata does not say which
        (expected,) = library().utils.nms.non_max_suppression(
            candidates[None].clone(),
            threshold,
            iou,
            agnostic=across_classes,
            max_det=len(outputs[name]),
            nc=len(metadata.names),
            max_time_img=torch.inf,
            rotated=metadata.task == "obb",
        )
        same = int(torch.isclose(rows[:, None], expected, 0.001, 0.001).all(2).any(1).sum())
        # Rounding may tip an overlap over the limit.
        if max(len(rows), len(expected)) - same <= len(expected) // 20 + bool(same):
            return
    raise ModelError(
        f"its suppression gives {len(rows)} objects, and {same} of them are among the "
        f"{len(expected)} that ultralytics keeps of the same candidates. To judge it by its "
        "predictions, state `tolerance: reduced`"
    )
