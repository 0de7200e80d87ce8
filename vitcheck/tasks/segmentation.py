"""`segmentation`: the mIoU of patch k-NN on images with class masks."""

from __future__ import annotations

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch
from vitcheck.data import masks
from vitcheck.data.datasets import Sample
from vitcheck.data.masks import UNLABELLED, Labels
from vitcheck.errors import ImageError
from vitcheck.features.store import FeatureStore
from vitcheck.files.storage import file_digest
from vitcheck.lazy import torch
from vitcheck.metrics import patch_knn, task_scores
from vitcheck.pictures import thumbnails
from vitcheck.results import Example
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe
from vitcheck.spec.options import Fraction
from vitcheck.tasks import _pyramid
from vitcheck.tasks.base import labelled
from vitcheck.tasks.base.labelled import Evaluation, LabelledOptions, LabelledTask

MAX_SCORED_PIXELS = 2048 * 1024
"""A larger mask is sampled evenly."""

Level = Annotated[int, Field(ge=0, le=255)]
IgnoreIndex = Annotated[int, Field(ge=-65535, le=65535)] | tuple[Level, Level, Level] | None


class SegmentationOptions(LabelledOptions):
    ignore_index: IgnoreIndex = None
    """The masks' value, or `[R, G, B]` colour, for unlabelled pixels. By default 255."""
    k: Annotated[int, Field(ge=1, le=1000)] = 30
    bank_size: Annotated[int, Field(ge=256, le=100_000_000)] = 65_536
    """The most patches that the memory bank keeps."""
    min_miou: Fraction | None = None
    """An absolute floor. Without any floor, the check is a ratchet."""


def _mask(sample: Sample) -> Path:
    assert sample.target.mask is not None
    return sample.target.mask


class SegmentationTask(LabelledTask[SegmentationOptions]):
    Settings = SegmentationOptions
    order = 10
    needs = "features"
    whole_image = True
    targets = "masks"
    score_name, class_score_name, unit = "mIoU", "IoU", "pixel"
    metrics = (
        Metric(
            "miou",
            "Mean overlap (intersection over union) of the true masks with those that the nearest "
            "labelled patches vote for.",
            title="segmentation mIoU",
            key="miou",
            priority=22,
        ),
        *labelled.relative_metrics("mIoU", "miou"),
        Metric("boundary_miou", "The mIoU of only the pixels near a border between classes."),
        Metric("bank_patches", "How many labelled patches the votes come from."),
    )

    def start(self) -> None:
        super().start()
        samples = list(self.samples.values())
        assert samples[0].origin and samples[0].origin.masks
        self.masks = samples[0].origin.masks
        self.names = self.masks.names
        learnt = sorted(sample.id for sample in samples if self.learns_from(sample))
        self.places = {name: place for place, name in enumerate(learnt)}
        self.waiting = FeatureStore()
        """The scored images' patches, until the bank is complete."""
        self.truths: dict[str, tuple[tuple[int, ...], bytes]] = {}
        """Their masks' shapes and compressed labels."""

    def annotation(self, probe: Probe) -> str:
        return f"() {file_digest(_mask(self.samples[probe.id]))}"

    def basis(self) -> dict[str, Any]:
        labels = [self.masks.masks[_mask(self.samples[name])].digest for name in self.files]
        return {
            **super().basis(),
            **_pyramid.basis(self.model),
            "k": self.options.k,
            "ignore_index": self.masks.ignore,
            "bank_size": self.options.bank_size,
            "masks": hashlib.sha256(repr(labels).encode()).hexdigest(),
        }

    def _region(self, sample: Sample) -> masks.Region:
        return masks.seen_region(self.masks.masks[_mask(sample)].size, self.views()[0].recipe)

    def _truth(self, sample: Sample) -> Labels:
        """The part of a mask that the model sees."""
        return masks.cut(self.masks.labels(_mask(sample)), self._region(sample), MAX_SCORED_PIXELS)

    def _scored_truth(self, sample: Sample) -> Labels:
        """The same, where the classes that could not be learnt are unlabelled."""
        shape, packed = self.truths[sample.id]
        truth = np.frombuffer(zlib.decompress(packed), np.int16).reshape(shape).astype(np.int32)
        rare = [number for number, name in enumerate(self.names) if name in self.usable.rare]
        return np.where(np.isin(truth, rare), UNLABELLED, truth) if rare else truth

    def update(self, batch: Batch) -> None:
        maps, classes = batch.outputs.to_maps()["features"], len(self.names)
        if len(self.model.strides) > 1:  # by its last map alone, a sound ResNet is nearly untrained
            levels = self.model.levels(batch.views[0].pixels)
            maps = torch.stack([*map(_pyramid.hypercolumns, levels)])
        patches = maps.flatten(1, 2)
        if len(self.digests) == len(batch.probes):
            self.grid = maps.shape[1], maps.shape[2]
            size, images = self.options.bank_size, len(self.places)
            self.bank = patch_knn.MemoryBank(size, images, patches[0], classes)
        samples = [self.samples[probe.id] for probe in batch.probes]
        with ThreadPoolExecutor() as pool:
            truths = list(pool.map(self._truth, samples))
        for sample, image, own, truth in zip(samples, batch.images, patches, truths, strict=True):
            if (shape := self.masks.masks[_mask(sample)].size) != image.size:
                raise ImageError(masks.wrong_shape(_mask(sample), shape, image.size))
            if sample.id in self.places:
                shares = patch_knn.class_shares(torch.from_numpy(truth), self.grid, classes)
                self.bank.add(self.places[sample.id], own, shares)
            if sample.split == "val":
                self.waiting.add([sample.id], {"patches": own[None]})
                self.truths[sample.id] = (
                    truth.shape,
                    zlib.compress(truth.astype(np.int16).tobytes(), 1),
                )

    def evaluate(self) -> Evaluation:
        classes, small = len(self.names), FeatureStore()
        whole, at_borders = np.zeros((2, classes, classes), np.int64)
        overlaps, right = [], {}
        members = defaultdict(list)
        for name in self.digests.keys() & self.places.keys():
            members[self.groups.get(name)].append(self.places[name])
        for sample in self.queries:
            barred = [*members[self.groups[sample.id]], *members[None]]  # None: left out
            (patches,) = self.waiting.get([sample.id], self.model.device)["patches"]
            votes = self.bank.votes(patches, self.options.k, barred)
            truth = self._scored_truth(sample)
            predicted = patch_knn.pixel_classes(votes, self.grid, truth.shape).int().cpu().numpy()
            confusion = task_scores.confusion_of(truth, predicted, classes)
            near = task_scores.near_borders(truth)
            whole += confusion
            at_borders += task_scores.confusion_of(truth[near], predicted[near], classes)
            overlaps.append(task_scores.overlaps(confusion))
            right[sample.id] = confusion.trace() / confusion.sum() if confusion.any() else 1
            drawn = masks.cut(predicted, (0, 0, 1, 1), thumbnails.MASK_SIDE**2)
            small.add([sample.id], {"classes": torch.from_numpy(drawn).short()[None]})
        if whole.any(1).sum() < 2 or not self.bank.size:
            raise ImageError("the crop leaves fewer than two classes to score; remove it")
        figures = {"bank_patches": float(self.bank.size)}
        if at_borders.any():
            figures["boundary_miou"] = float(np.nanmean(task_scores.class_iou(at_borders)))
        return Evaluation(task_scores.miou(whole, np.stack(overlaps)), (right, small), figures)

    def compute(self) -> None:
        _pyramid.verify_comparable(self)
        super().compute()
        bank = self.bank
        if bank.size < bank.offered:
            self.remarks.append(
                f"The memory bank holds {bank.size:,} of {bank.offered:,} labelled patches; "
                "`bank_size` raises that."
            )
        if self.teachers:
            if (near := self.teachers.figures.get("boundary_miou")) is not None:
                self.figures["teacher_boundary_miou"] = near
            if (self.detail.score.confusion - self.teachers.score.confusion).sum(1).any():
                self.remarks.append(
                    "The teacher crops the images differently; each is scored on what it sees."
                )

    def examples(self, own: Evaluation, teachers: Evaluation | None) -> Iterator[Example]:
        """The images with the most wrong pixels, beyond those that the teacher gets wrong."""
        models = {"teacher": teachers, "student": own} if teachers else {"prediction": own}
        theirs = teachers.predictions[0] if teachers else {}
        worst = sorted(self.queries, key=lambda s: own.predictions[0][s.id] - theirs.get(s.id, 0))
        for sample in worst[: labelled.EXAMPLES]:
            truth = masks.cut(self._scored_truth(sample), (0, 0, 1, 1), thumbnails.MASK_SIDE**2)
            maps = {"mask": truth}
            for role, measured in models.items():
                right, small = measured.predictions
                predicted = small.find(sample.id)["classes"]
                if predicted.shape == truth.shape:
                    predicted = np.where(truth == UNLABELLED, truth, predicted)
                maps[f"{role}: {right[sample.id]:.0%} of pixels right"] = predicted
            rows = thumbnails.segmented(
                sample.path, self.model.recipe, self._region(sample), maps, self.names
            )
            yield Example(image=sample.id, rows=rows)
