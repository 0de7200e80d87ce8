"""Reads a COCO results file: a list of detections, or a COCO file whose annotations have scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from vitcheck.data.datasets import files
from vitcheck.errors import ImageError, ModelError
from vitcheck.inference.predictions import Objects

_Side = Annotated[float, Field(ge=0, le=1e9)]


class _Detection(BaseModel):
    image_id: int | str
    file_name: str | None = None
    category_id: Annotated[int, Field(ge=0, lt=2**31)]
    bbox: tuple[FiniteFloat, FiniteFloat, _Side, _Side]
    score: Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class ImageKey:
    """What a file calls an image."""

    id: str
    file_name: str | None


@dataclass(frozen=True)
class ResultsFile:
    path: Path
    objects: Mapping[ImageKey, Objects]
    """Their classes are the file's own `category_id`s."""
    categories: Mapping[int, str]
    """Where the file itself names them."""
    by_yolo: bool
    """It is laid out as `yolo val save_json=True` writes it."""


def read(path: Path) -> ResultsFile:
    try:
        content = files.json_of(path)
    except ImageError as error:
        raise ModelError(str(error)) from error
    rows, file_names, categories = content, {}, {}
    if isinstance(content, dict):
        rows = content.get("annotations")
        try:
            file_names = {str(x["id"]): str(x["file_name"]) for x in content.get("images", ())}
            categories = {
                int(x["id"]): files.class_name(x["name"]) for x in content.get("categories", ())
            }
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{path}: its `images` or `categories` are not COCO's") from error
    if not isinstance(rows, list):
        raise ModelError(
            f"{path} is no COCO results file. That is a list of detections, each with `image_id`, "
            "`category_id`, `bbox` and `score`"
        )
    found = defaultdict(list)
    for number, row in enumerate(rows, 1):
        own = _detection(row, f"{path}: detection {number:,}")
        key = ImageKey(str(own.image_id), own.file_name or file_names.get(str(own.image_id)))
        found[key].append((*own.bbox, own.score, own.category_id))
    objects = {key: _objects(np.array(table)) for key, table in found.items()}
    return ResultsFile(path, objects, categories, bool(rows) and all(map(_is_yolos, rows)))


def _detection(row: Any, where: str) -> _Detection:
    try:
        return _Detection.model_validate(row)
    except ValidationError as error:
        first = error.errors()[0]
        what = f"`{first['loc'][0]}`: {first['msg']}" if first["loc"] else "it is no object"
        raise ModelError(
            f"{where}: {what}. Expected `image_id`, `category_id`, a `bbox` of x, y, width and "
            "height in pixels, and a `score` from 0 to 1"
        ) from error


def _objects(table: Any) -> Objects:
    table = table[np.argsort(-table[:, 4], kind="stable")]
    boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]]).astype(np.float32)
    return Objects(boxes, table[:, 4].astype(np.float32), table[:, 5].astype(np.int64))


def _is_yolos(row: dict[str, Any]) -> bool:
    """It names an image by its file, twice, and has no class 0."""
    stem = PureWindowsPath(row.get("file_name") or "").stem
    own_id = int(stem) if stem.isdecimal() else stem
    return bool(stem and row["image_id"] == own_id and row["category_id"] != 0)
