"""`segmentation`: the mIoU of patch k-NN on images with class masks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch
from vitcheck.core.options import Fraction
from vitcheck.core.spec import Probe
from vitcheck.core.storage import file_digest
from vitcheck.data import datasets, masks
from vitcheck.data.datasets import Sample, mask_folders
from vitcheck.data.masks import UNLABELLED, Labels, MaskSet
from vitcheck.errors import ImageError
from vitcheck.features.store import FeatureStore
from vitcheck.lazy import torch
from vitcheck.metrics import patch_knn, task_scores
from vitcheck.pictures import thumbnails
from vitcheck.results import Example
from vitcheck.scoring.metric import Metric
from vitcheck.tasks.base import labelled
from vitcheck.tasks.base.labelled import LabelledOptions, LabelledTask, Measurement

MAX_SCORED_PIXELS = 2048 * 1024
"""A larger mask is sampled evenly."""

Level = Annotated[int, Field(ge=0, le=255)]


class SegmentationOptions(LabelledOptions):
    ignore_index: Annotated[int, Field(ge=-65535, le=65535)] | tuple[Level, Level, Level] | None = (
        None
    )
    """The masks' value, or `[R, G, B]` colour, for unlabelled pixels."""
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

    @classmethod
    def choose(
        cls, options: SegmentationOptions, given: tuple[Probe, ...], base: Path
    ) -> tuple[Probe, ...]:
        return datasets.splits(mask_folders.read, options.folder, options.train, base)

    def start(self) -> None:
        super().start()
        samples = list(self.samples.values())
        self.masks = MaskSet(map(_mask, samples), self.options.ignore_index)
        self.names = [masks.name_of(value) for value in self.masks.values]
        self.verify(samples)
        learnt = sorted(sample.id for sample in samples if self.learns_from(sample))
        self.places = {name: place for place, name in enumerate(learnt)}
        self.waiting = FeatureStore()
        """The scored images' patches, until the bank is complete."""

    def label_of(self, sample: Sample) -> str:
        return self.masks.masks[_mask(sample)].digest

    def annotation(self, probe: Probe) -> str:
        return f"() {file_digest(_mask(self.samples[probe.id]))}"

    def verify(self, samples: Sequence[Sample]) -> None:
        values = {sample: sorted(self.masks.masks[_mask(sample)].values) for sample in samples}
        labelled.verify_classes(
            {sample: [*map(masks.name_of, found)] for sample, found in values.items()},
            ". If that value marks unlabelled pixels, give it as `ignore_index`",
        )

    def basis(self) -> dict[str, Any]:
        labels = [self.label_of(self.samples[name]) for name in self.files]
        return {
            **super().basis(),
            "k": self.options.k,
            "ignore_index": self.masks.ignore,
            "bank_size": self.options.bank_size,
            "masks": hashlib.sha256(repr(labels).encode()).hexdigest(),
        }

    def _region(self, sample: Sample) -> masks.Region:
        return masks.seen_region(self.masks.masks[_mask(sample)].size, self.views()[0].recipe)

    def _truth(self, sample: Sample, most: int = MAX_SCORED_PIXELS) -> Labels:
        """The part of a mask that the model sees."""
        return masks.cut(self.masks.labels(_mask(sample)), self._region(sample), most)

    def update(self, batch: Batch) -> None:
        patches, classes = batch.outputs.patches, len(self.names)
        if self.seen == len(batch.probes):
            self.grid = batch.outputs.grid
            size, images = self.options.bank_size, len(self.places)
            self.bank = patch_knn.MemoryBank(size, images, patches[0], classes)
        for probe, image, own in zip(batch.probes, batch.images, patches, strict=True):
            sample = self.samples[probe.id]
            if (shape := self.masks.masks[_mask(sample)].size) != image.size:
                raise ImageError(
                    f"the mask {_mask(sample)} is {shape[0]} x {shape[1]}, which is not the shape "
                    f"of its image, {image.size[0]} x {image.size[1]}"
                )
            if sample.id in self.places:
                truth = torch.from_numpy(self._truth(sample))
                shares = patch_knn.class_shares(truth, self.grid, classes)
                self.bank.add(self.places[sample.id], own, shares)
            if sample.split == "val":
                self.waiting.add([sample.id], {"patches": own[None]})

    def measure(self) -> Measurement:
        classes, small = len(self.names), FeatureStore()
        whole, at_borders = np.zeros((2, classes, classes), np.int64)
        overlaps, right = [], {}
        for sample in self.queries:
            (patches,) = self.waiting.get([sample.id], self.model.device)["patches"]
            votes = self.bank.votes(patches, self.options.k, self.places.get(sample.id))
            truth = self._truth(sample)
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
        return Measurement(task_scores.miou(whole, np.stack(overlaps)), (right, small), figures)

    def compute(self) -> None:
        super().compute()
        bank, ignore = self.bank, self.options.ignore_index
        if bank.size < bank.offered:
            self.remarks.append(
                f"The memory bank holds {bank.size:,} of {bank.offered:,} labelled patches; "
                "`bank_size` raises that."
            )
        if ignore is not None and not any(m.has_unlabelled for m in self.masks.masks.values()):
            self.remarks.append(f"No mask holds the value {ignore} that `ignore_index` names.")
        if 255 in self.masks.values and len(self.names) > 2:
            self.remarks.append(
                "255 is scored as a class. If it means unlabelled, set `ignore_index: 255`."
            )
        if self.teachers:
            if (near := self.teachers.figures.get("boundary_miou")) is not None:
                self.exact["teacher_boundary_miou"] = near
            if (self.measurement.score.confusion - self.teachers.score.confusion).sum(1).any():
                self.remarks.append(
                    "The teacher crops the images differently; each is scored on what it sees."
                )

    def examples(self, own: Measurement, teachers: Measurement | None) -> Iterator[Example]:
        """The images with the most wrong pixels, beyond those that the teacher gets wrong."""
        models = {"teacher": teachers, "student": own} if teachers else {"prediction": own}
        theirs = teachers.predictions[0] if teachers else {}
        worst = sorted(self.queries, key=lambda s: own.predictions[0][s.id] - theirs.get(s.id, 0))
        for sample in worst[: labelled.EXAMPLES]:
            truth = self._truth(sample, thumbnails.MASK_SIDE**2)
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
