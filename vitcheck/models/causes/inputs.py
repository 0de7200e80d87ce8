"""Finds the preprocessing under which a copy gives its original's answers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vitcheck.inference.predictions import ClassMap, Objects, Photo, Prediction
from vitcheck.metrics.causes import Explanation, explains
from vitcheck.models.causes.trials import Trials
from vitcheck.models.model import Model
from vitcheck.scoring.agreement_rule import LIMITS
from vitcheck.spec import Recipe, Shape
from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD

_NORMALISATIONS = {
    "from 0 to 1": ((0, 0, 0), (1, 1, 1)),
    "from 0 to 255": ((0, 0, 0), (1 / 255,) * 3),
    "from -1 to 1": ((0.5,) * 3, (0.5,) * 3),
    "normalised by ImageNet's mean and std": (IMAGENET_MEAN, IMAGENET_STD),
}
_GREY = 114
"""ultralytics pads with it."""


@dataclass(frozen=True)
class _Change:
    step: str
    """Of the preprocessing. Two changes to one step exclude each other."""
    sentence: str
    preprocess: Mapping[str, Any] = field(default_factory=dict)
    letterbox: bool = False


def _changes(recipe: Recipe, classifies: bool) -> Iterator[_Change]:
    if recipe.channels == 3:
        bands = (recipe.bands or (0, 1, 2))[::-1]
        wanted, given = ("RGB", "BGR") if bands == (0, 1, 2) else ("BGR", "RGB")
        yield _Change(
            "channels",
            f"It expects {wanted} pixels, and gets {given}. "
            f"Reverse the channels: `preprocess: {{bands: {list(bands)}}}`.",
            {"bands": bands},
        )
        for name, (mean, std) in _NORMALISATIONS.items():
            if not np.allclose([mean, std], [recipe.mean, recipe.std], 0.01):
                means, stds = ([round(value, 6) for value in each] for each in (mean, std))
                yield _Change(
                    "normalisation",
                    f"It expects pixels {name}, and gets {recipe.normalisation}. "
                    f"Feed it those: `preprocess: {{mean: {means}, std: {stds}}}`.",
                    {"mean": mean, "std": std},
                )
    framing = "It gives the original's answers once each photo is {}."
    yield _Change(
        "framing",
        framing.format("squashed to its input") + " Resize it so: `preprocess: {fit: squash}`.",
        {"fit": "squash", "crop_fraction": 1.0},
    )
    if not classifies:
        yield _Change(
            "framing",
            framing.format("letterboxed") + " Pad the photo to its input's shape, and do not "
            "squash it.",
            letterbox=True,
        )
        return
    for share in (0.875, 1.0):
        yield _Change(
            "framing",
            framing.format("cropped at its centre")
            + f" Resize it so: `preprocess: {{fit: crop, crop_fraction: {share}}}`.",
            {"fit": "crop", "crop_fraction": share},
        )


def causes(trials: Trials, before: float) -> Explanation:
    """Takes the change that helps most, and then any other that wins back most of the rest."""
    predictor = trials.copy.predictor
    assert predictor
    left = list(_changes(trials.copy.recipe, predictor.kind == "classes"))
    taken: list[_Change] = []
    reached = before
    while left and explains(reached, 1):
        scores = [_score(trials, [*taken, change]) for change in left]
        best = left[int(np.argmax(scores))]
        if not (explains(reached, max(scores)) if taken else max(scores) > before + 0.03):
            break
        taken, reached = [*taken, best], max(scores)
        left = [change for change in left if change.step != best.step]
    sentences = tuple(change.sentence for change in taken)
    # Other pixels can make up for part of another fault, as more contrast does for low confidences.
    restored = explains(before, reached) and reached >= min(LIMITS.passes, (4 + before) / 5)
    return Explanation(sentences, reached) if restored else Explanation()


def _score(trials: Trials, changes: Sequence[_Change]) -> float:
    copy = trials.copy
    stated = {key: value for change in changes for key, value in change.preprocess.items()}
    spec = replace(copy.spec, preprocess={**copy.spec.preprocess, **stated})
    recipe = replace(copy.recipe, **stated)
    model = Model(
        spec,
        copy.network,
        recipe,
        copy.device,
        copy.precision,
        original_shapes=copy.original_shapes,
    )
    if not any(change.letterbox for change in changes):
        return trials.score(trials.answers(model))
    answers = trials.answers(model, [_padded(photo, recipe.shape) for photo in trials.photos])
    both = zip(answers, trials.photos, strict=False)
    return trials.score([_unpadded(answer, photo, recipe.shape) for answer, photo in both])


def _margins(photo: Photo, shape: Shape) -> tuple[int, int]:
    """Above and below, and left and right, which give the photo the proportions of `shape`."""
    own = np.array(photo.pixels.shape[:2])
    top, left = ((np.multiply(shape, (own / shape).max()) - own) / 2).round().astype(int).tolist()
    return top, left


def _padded(photo: Photo, shape: Shape) -> Photo:
    top, left = _margins(photo, shape)
    margins = (top, top), (left, left), (0, 0)
    return Photo(photo.path, np.pad(photo.pixels, margins, constant_values=_GREY))


def _unpadded(answer: Prediction, photo: Photo, shape: Shape) -> Prediction:
    (top, left), (height, width) = _margins(photo, shape), photo.pixels.shape[:2]
    if isinstance(answer, ClassMap):
        return ClassMap(answer.classes[top : top + height, left : left + width])
    assert isinstance(answer, Objects)
    boxes = (answer.boxes - (left, top) * 2).clip(0, (width, height) * 2).astype(np.float32)
    points = answer.keypoints
    moved = None if points is None else (points - (left, top, 0)).astype(np.float32)
    return replace(answer, boxes=boxes, keypoints=moved)
