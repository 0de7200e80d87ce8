"""An image on which two models differ, with what a page needs to draw their answers over it."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from PIL import Image

from vitcheck.data import images
from vitcheck.metrics.average_precision import Corners
from vitcheck.metrics.box_scores import BoxScorer, MatchedImage
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.metrics.task_scores import Classes
from vitcheck.pictures import thumbnails
from vitcheck.results.changes import ComparedImage, DrawnDetection, DrawnObject, MaskPicture

_SIDE = 480
_MOST_DETECTIONS, _MOST_IN_LEGEND = 500, 16
_WRONG = np.array([(0, 0, 0), (255, 196, 0), (255, 32, 80)], np.uint8)
"""Right, wrong in both models, and wrong in this one alone. changes.css has the same colours."""

T = TypeVar("T")


def boxes(
    paths: Mapping[str, Path], image: str, new: BoxScorer, reference: BoxScorer | None
) -> ComparedImage:
    """`paths` are by image id. With those bound, this is a `draw` for `changes.of_boxes`."""
    models = {role: scorer.images[image] for role, scorer in _by_role(new, reference).items()}
    truth, size = models["new"].truth, models["new"].size
    objects = (
        DrawnObject(
            corners=_shares(truth.corners[row], size),
            label=new.names[truth.classes[row]],
            ignored=bool(truth.ignored[row]),
            reference=_found_with(models["reference"], row) if reference else None,
            new=_found_with(models["new"], row),
        )
        for row in range(len(truth.classes))
    )
    detections = {
        role: tuple(
            DrawnDetection(
                corners=_shares(corners, size),
                label=new.names[number],
                confidence=_rounded_down(confidence),
                mistake=bool(mistake),
            )
            for corners, number, confidence, mistake in zip(
                own.corners[:_MOST_DETECTIONS],
                own.classes,
                own.confidence,
                own.mistakes,
                strict=False,
            )
        )
        for role, own in models.items()
    }
    photo = _photo(paths[image])
    return ComparedImage(image=image, photo=photo, objects=tuple(objects), detections=detections)


def masks(
    paths: Mapping[str, Path], image: str, new: MaskScorer, reference: MaskScorer | None
) -> ComparedImage:
    """The same for `changes.of_masks`."""
    models = {role: scorer.images[image] for role, scorer in _by_role(new, reference).items()}
    truth = models["new"].truth.classes()
    said = {role: own.predicted.classes() for role, own in models.items()}
    wrong = {role: (classes != truth) & (truth >= 0) for role, classes in said.items()}
    in_both = np.all([*wrong.values()], 0) & (reference is not None)
    colours = np.array([*map(_colour, range(len(new.names)), new.names), (0, 0, 0)], np.uint8)
    pictures: dict[Literal["truth", "reference", "new"], MaskPicture] = {}
    for role, classes in said.items():
        pictures[role] = MaskPicture(
            classes=images.encode(colours[classes], "PNG"),
            wrong=_overlay(2 * wrong[role] - in_both),
            wrong_share=models[role].wrong,
        )
    pictures["truth"] = MaskPicture(classes=images.encode(colours[truth], "PNG"))
    shown, areas = np.unique([truth, *said.values()], return_counts=True)
    legend = {
        "unlabelled" if number < 0 else new.names[number]: f"#{colours[number].tobytes().hex()}"
        for number in sorted(shown[np.argsort(-areas)[:_MOST_IN_LEGEND]])
    }
    return ComparedImage(image=image, photo=_photo(paths[image]), masks=pictures, legend=legend)


def _by_role(new: T, reference: T | None) -> dict[Literal["reference", "new"], T]:
    return {"new": new} if reference is None else {"reference": reference, "new": new}


def _photo(path: Path) -> bytes:
    photo, _ = images.decode(path)
    photo.thumbnail((_SIDE, _SIDE))
    return images.encode(np.asarray(photo), "JPEG", quality=70)


def _shares(corners: Corners, size: tuple[int, int]) -> tuple[float, float, float, float]:
    left, top, right, bottom = np.divide(corners, size * 2, dtype=float).clip(0, 1).round(3)
    return left, top, right, bottom


def _found_with(image: MatchedImage, row: int) -> float | None:
    confidence = image.outcomes.found_with[row]
    return _rounded_down(confidence) if confidence >= 0 else None


def _rounded_down(confidence: np.float32) -> float:
    """So that it stays on its side of a threshold. In 32 bits, 0.7 is a little under 0.7."""
    return math.floor(float(confidence) * 1000 + 1e-4) / 1000


def _colour(number: int, name: str) -> tuple[int, ...]:
    return thumbnails.colour(number, name if re.fullmatch("#[0-9a-f]{6}", name) else "")


def _overlay(levels: Classes) -> bytes:
    overlay, file = Image.fromarray(levels.astype(np.uint8)), io.BytesIO()
    overlay.putpalette(_WRONG.tobytes())
    overlay.save(file, "PNG", transparency=0)
    return file.getvalue()
