"""What ultralytics writes into each of its exports."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, field_validator

from vitcheck.errors import ModelError, describe
from vitcheck.models.predictors.ultralytics import CLASS_MAP, END_TO_END, Head, recipe_of
from vitcheck.spec import Recipe
from vitcheck.spec.heads import Decoding


class ExportArgs(BaseModel):
    nms: bool | None = None
    dynamic: bool | None = None
    conf: float | None = None
    iou: float | None = None


class Metadata(BaseModel, coerce_numbers_to_str=True):
    task: str
    names: dict[int, str]
    imgsz: tuple[int, int]
    head: str = ""
    description: str = ""
    stride: int = 32
    batch: int = 1
    channels: int = 3
    end2end: bool = False
    kpt_shape: tuple[int, ...] = ()
    args: ExportArgs = ExportArgs()

    @field_validator("names", "imgsz", "kpt_shape", "args", mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        """ONNX holds each value as Python would print it."""
        return ast.literal_eval(value) if isinstance(value, str) else value

    @classmethod
    def of(cls, held: Mapping[str, Any], path: Path) -> Metadata | None:
        """None for a file that ultralytics did not write."""
        if not {"task", "names", "imgsz"} <= held.keys():
            return None
        try:
            return cls.model_validate(held)
        except (ValidationError, SyntaxError) as error:
            raise ModelError(f"the metadata of {path} is damaged: {describe(error)}") from error

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.task == "classify").with_shape(*self.imgsz)

    @property
    def described_head(self) -> Head:
        detr = self.head == "RTDETRDecoder" or (
            not self.head and "rtdetr" in self.description.lower()
        )
        suppressed = detr or self.end2end or bool(self.args.nms)
        return Head(self.task, self.names, detr, self.stride, self.kpt_shape, suppressed)

    def decoding(self, shape: Sequence[object]) -> Decoding:
        """`shape` is that of its first output."""
        if self.described_head.detr or not self.described_head.suppressed:
            return Decoding()
        most = shape[1] if len(shape) == 3 and isinstance(shape[1], int) else Decoding.most
        if self.end2end:
            return Decoding(end_to_end=True, most=most)
        return Decoding(iou=self.args.iou or Decoding.iou, multi_label=False, most=most)


def as_original(metadata: Metadata, outputs: dict[str, Any]) -> dict[str, Any]:
    """Its outputs, under the names that its model's golden has for them."""
    (name, first), *others = outputs.items()
    if metadata.end2end:
        name = END_TO_END
    elif metadata.task == "semantic" and not first.is_floating_point():
        name = CLASS_MAP
    return {name: first, **dict(others)}
