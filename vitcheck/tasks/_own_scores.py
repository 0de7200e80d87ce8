"""The options and the metrics of `accuracy`, whether a head gives classes, boxes or masks."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, model_validator

from vitcheck.data.datasets import TargetKind
from vitcheck.inference.predictions import CONFIDENCE
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Fraction
from vitcheck.tasks.base.classification import ClassificationOptions
from vitcheck.tasks.segmentation import IgnoreIndex

FLOORS: dict[TargetKind, set[str]] = {
    "classes": {"min_accuracy", "min_top_k_accuracy", "min_recall"},
    "boxes": {"min_map", "min_map50", "min_precision", "min_recall", "min_f1"},
    "masks": {"min_miou"},
}


class AccuracyOptions(ClassificationOptions):
    targets: TargetKind | None = None
    """Which labels to score, where the data set has several kinds."""
    k: Annotated[int, Field(ge=2, le=100)] = 5
    confidence: Annotated[float, Field(gt=0, le=1)] = CONFIDENCE
    """From this confidence on, a detection counts for precision, recall and F1."""
    ignore_index: IgnoreIndex = None
    """The masks' value, or `[R, G, B]` colour, for unlabelled pixels. By default 255."""
    min_top_k_accuracy: Fraction | None = None
    min_recall: Fraction | None = None
    """Of boxes, a floor on the share of objects found. Of classes, one on every class's recall."""
    min_map: Fraction | None = None
    min_map50: Fraction | None = None
    min_precision: Fraction | None = None
    min_f1: Fraction | None = None
    min_miou: Fraction | None = None
    max_broken: Annotated[int, Field(ge=0)] | None = None
    """How many images or objects that were right in the baseline may now be wrong."""
    optional: bool = False
    """A model whose head is not for these classes is passed over with a note, and is no error."""

    @model_validator(mode="after")
    def _no_teacher(self) -> Self:
        if given := [*self.relative_floors(), *(["teacher"] if self.teacher else [])]:
            raise ValueError(f"{given[0]} does not apply: a model's own head needs no teacher")
        return self

    def floors(self) -> dict[str, float]:
        return {name: limit for name, limit in super().floors().items() if name != "max_broken"}


def _own(
    name: str, title: str, meaning: str, *, priority: int = 6, gates: bool = False, **more: str
) -> Metric:
    key = f"head_{name}"
    return Metric(name, meaning, title, key, priority=priority, own_head=True, gates=gates, **more)  # type: ignore[arg-type]


METRICS = (
    _own(
        "accuracy",
        "head accuracy",
        "How often the top class of the model's own head is the image's label.",
        priority=5,
        gates=True,
        standard="linear_accuracy",
    ),
    Metric(
        "gain",
        "How far the head has come, from an untrained one (0%) to a linear probe on the "
        "teacher (100%).",
        title="head gain",
        key="head_gain",
        percent=True,
    ),
    _own(
        "map",
        "mAP",
        "COCO's mean average precision of the model's own boxes, at overlaps from 0.5 to 0.95.",
        priority=5,
        gates=True,
    ),
    _own("map50", "mAP50", "The mean average precision of its own boxes, at an overlap of 0.5."),
    _own("precision", "precision", "The share of its confident boxes that find a true object."),
    _own(
        "recall",
        "recall",
        "The share of true objects that it finds with confidence. Of a classifier, the lowest "
        "share of any class's images that it gets right.",
    ),
    _own(
        "f1",
        "F1",
        "The harmonic mean of precision and recall. Unlike mAP, it falls when confidences shrink.",
        gates=True,
    ),
    _own(
        "miou",
        "mIoU",
        "Mean overlap (intersection over union) of the model's own masks with the true ones.",
        priority=5,
        gates=True,
    ),
    Metric("top_k_accuracy", "How often the label is among the head's top k classes."),
    Metric("found", "How many boxes it gives at the confidence."),
    Metric("broken", "How many images or objects were right before, and are now wrong."),
    Metric("fixed", "How many images or objects were wrong before, and are now right."),
    Metric("chance", "The score of a model that guesses without seeing the image."),
)
