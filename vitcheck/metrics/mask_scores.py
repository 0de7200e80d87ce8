"""A segmenter's own class maps against true masks: mIoU, and the IoU of each class."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitcheck.inference.predictions import ClassMap
from vitcheck.metrics import jackknife, task_scores
from vitcheck.metrics.jackknife import Estimate
from vitcheck.metrics.task_scores import Classes, Counts
from vitcheck.results.score import Score

PREVIEW_SIDE = 320
OTHER = "another class"
"""Stands for all of a model's classes that the data does not have."""


@dataclass(frozen=True, slots=True)
class Preview:
    """A small, compressed copy of a map of classes, to draw later."""

    shape: tuple[int, int]
    packed: bytes

    @classmethod
    def of(cls, classes: Classes) -> Preview:
        scale = min(1, PREVIEW_SIDE / max(classes.shape))
        height, width = (max(1, round(side * scale)) for side in classes.shape)
        small = _resized(classes, (height, width)).astype(np.int16)
        return cls((height, width), zlib.compress(small.tobytes(), 3))

    def classes(self) -> NDArray[np.int16]:
        return np.frombuffer(zlib.decompress(self.packed), np.int16).reshape(self.shape)


@dataclass(frozen=True, slots=True)
class CountedImage:
    """All that is kept of one image."""

    cells: Counts
    """`(3, N)`: the true class, the predicted class and the pixels, of each pair that occurs."""
    truth: Preview
    predicted: Preview

    @property
    def wrong(self) -> float:
        """The share of its labelled pixels."""
        true, said, pixels = self.cells
        return float(pixels[true != said].sum() / max(pixels.sum(), 1))


class MaskScorer:
    """Counts each image's pixels once, as it comes. Any of them can then be scored together.

    Only classes that some scored mask holds are averaged, so that two models are scored on the
    same ones. Where a method takes `images`, those are ids, and by default all.
    """

    def __init__(self, outputs: Mapping[str, Sequence[int]]) -> None:
        """`outputs` has the masks' classes in order, with the model's that stand for each."""
        self.names = [*outputs, OTHER]
        self._keys = {key: number for number, keys in enumerate(outputs.values()) for key in keys}
        self.images: dict[str, CountedImage] = {}

    def add(self, image: str, predicted: ClassMap, truth: Classes | None) -> None:
        """`truth` is `(H, W)`: class numbers, negative where unlabelled. None if there is none."""
        first, last = int(predicted.classes.min()), int(predicted.classes.max())
        table = [self._keys.get(key, len(self.names) - 1) for key in range(first, last + 1)]
        said = np.array(table, np.int32)[predicted.classes.astype(np.int32) - first]
        truth = np.full(said.shape, -1, np.int32) if truth is None else truth
        self._count(image, _resized(said, truth.shape), truth)

    def _count(self, image: str, said: Classes, truth: Classes) -> None:
        confusion = task_scores.confusion_of(truth, said, len(self.names))
        cells = np.stack([*confusion.nonzero(), confusion[confusion > 0]])
        self.images[image] = CountedImage(cells, Preview.of(truth), Preview.of(said))

    def against(self, reference: MaskScorer) -> MaskScorer:
        """Without labels: the previews, with the reference's standing in for the truth."""
        scorer = MaskScorer(dict.fromkeys(self.names[:-1], ()))
        for image, own in self.images.items():
            truth = reference.images[image].predicted.classes()
            scorer._count(image, _resized(own.predicted.classes(), truth.shape), truth)
        return scorer

    def scores(self, images: Sequence[str] | None = None) -> dict[str, Score]:
        """By metric name. It is empty if the images hold no labelled pixel."""
        ids = list(self.images if images is None else images)
        return {name: each.score(ids) for name, each in self.estimates(ids).items()}

    def estimates(self, images: Sequence[str] | None = None) -> dict[str, Estimate]:
        mean = jackknife.class_mean(each for _, each in self.by_class(images))
        return {"head_miou": mean} if mean else {}

    def by_class(self, images: Sequence[str] | None = None) -> Iterator[tuple[str, Estimate]]:
        """The IoU, over all pixels together, of each class that a mask holds."""
        (true, said, pixels), source, count = self._cells(images)
        for number in np.unique(true):
            is_true, is_said = true == number, said == number
            held, both, either = (
                np.bincount(source[rows], pixels[rows], count).astype(np.int64)
                for rows in (is_true, is_true & is_said, is_true | is_said)
            )
            iou = jackknife.ratio(both, either)
            without = np.where(held < held.sum(), iou.without, np.nan)
            yield self.names[number], Estimate(iou.value, without, int(np.count_nonzero(held)))

    def confusion(self, images: Sequence[str] | None = None) -> Counts:
        """Pixels by `names`, with the true classes as rows."""
        (true, said, pixels), _, _ = self._cells(images)
        confusion = np.zeros((len(self.names), len(self.names)), np.int64)
        np.add.at(confusion, (true, said), pixels)
        return confusion

    def _cells(self, images: Sequence[str] | None) -> tuple[Counts, Counts, int]:
        """The images' cells side by side, the image of each, and the number of images."""
        cells = [self.images[image].cells for image in (self.images if images is None else images)]
        source = np.arange(len(cells)).repeat([each.shape[1] for each in cells])
        return np.hstack([np.zeros((3, 0), np.int64), *cells]), source, len(cells)


def _resized(classes: Classes, shape: tuple[int, ...]) -> Classes:
    if classes.shape == shape:
        return classes
    image = Image.fromarray(classes.astype(np.int32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.NEAREST))
