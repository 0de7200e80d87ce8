"""`segmentation`: the mIoU of patch k-NN on images with class masks."""

from __future__ import annotations

import hashlib
import heapq
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch
from vitcheck.checks.support import labelled, task_pictures
from vitcheck.checks.support.labelled import LabelledCheck, LabelledOptions
from vitcheck.core.options import Fraction
from vitcheck.core.outputs import Outputs
from vitcheck.core.spec import Probe, Recipe
from vitcheck.data import masks
from vitcheck.data.labelled import in_train, splits, with_masks
from vitcheck.data.masks import UNLABELLED, Labels, MaskSet, MaskSummary
from vitcheck.errors import ImageError
from vitcheck.lazy import torch
from vitcheck.metrics import patch_knn, task_scores
from vitcheck.metrics.task_scores import Counts, TaskScore
from vitcheck.results import Example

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


class _Segmenter:
    """One model's memory bank, and its counts over the scored images."""

    def __init__(self, recipe: Recipe, first: Outputs, bank: patch_knn.MemoryBank) -> None:
        self.recipe, self.grid, self.bank = recipe, first.grid, bank
        self.classes = bank.shares.shape[1]
        self.confusion, self.at_borders = np.zeros((2, self.classes, self.classes), np.int64)
        self.overlaps: list[Counts] = []

    def region(self, labels: Labels) -> masks.Region:
        return masks.seen_region((labels.shape[1], labels.shape[0]), self.recipe)

    def learn(self, image: int, patches: torch.Tensor, labels: Labels) -> None:
        seen = torch.from_numpy(masks.cut(labels, self.region(labels), MAX_SCORED_PIXELS))
        self.bank.add(image, patches, patch_knn.class_shares(seen, self.grid, self.classes))

    def score(self, votes: torch.Tensor, labels: Labels) -> tuple[float, Labels]:
        """Count one image. Gives its share of right pixels, and a small copy of the prediction."""
        truth = masks.cut(labels, self.region(labels), MAX_SCORED_PIXELS)
        predicted = patch_knn.pixel_classes(votes, self.grid, truth.shape).int().cpu().numpy()
        confusion = task_scores.confusion_of(truth, predicted, self.classes)
        near = task_scores.near_borders(truth)
        self.confusion += confusion
        self.at_borders += task_scores.confusion_of(truth[near], predicted[near], self.classes)
        self.overlaps.append(task_scores.overlaps(confusion))
        right = confusion.trace() / confusion.sum() if confusion.any() else 1
        return float(right), masks.cut(predicted, (0, 0, 1, 1), task_pictures.MASK_SIDE**2)


class SegmentationCheck(LabelledCheck[SegmentationOptions]):
    Settings = SegmentationOptions
    order = 10
    ranks_by = ("miou",)
    needs = "features"
    whole_image = True
    score_name, class_score_name, unit = "mIoU", "IoU", "pixel"

    @classmethod
    def choose(
        cls, options: SegmentationOptions, given: tuple[Probe, ...], base: Path
    ) -> tuple[Probe, ...]:
        return splits(with_masks, options.folder, options.train, base)

    def start(self) -> None:
        super().start()
        probes = self.spec.probes
        self.masks = MaskSet((p.mask for p in probes if p.mask), self.options.ignore_index)
        self.names = [masks.name_of(value) for value in self.masks.values]
        self.verify(probes)
        learnt = sorted(probe.id for probe in probes if in_train(probe) or not self.options.train)
        self.places = {name: place for place, name in enumerate(learnt)}
        self.segmenters: list[_Segmenter] = []
        """The model's, then the teacher's."""
        # The scored images' patches wait on disk until the bank is complete.
        self.waiting = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.waiting.close)

    def _mask(self, probe: Probe) -> MaskSummary:
        assert probe.mask is not None
        return self.masks.masks[probe.mask]

    def _labels(self, probe: Probe) -> Labels:
        assert probe.mask is not None
        return self.masks.labels(probe.mask)

    def label_of(self, probe: Probe) -> str:
        return self._mask(probe).digest

    def verify(self, probes: Sequence[Probe]) -> None:
        labelled.verify_classes(
            {probe: [*map(masks.name_of, sorted(self._mask(probe).values))] for probe in probes},
            ". If that value marks unlabelled pixels, give it as `ignore_index`",
        )

    def basis(self) -> dict[str, Any]:
        by_id = {probe.id: probe for probe in self.spec.probes}
        labels = [self.label_of(by_id[name]) for name in self.digests]
        return {
            **super().basis(),
            "k": self.options.k,
            "ignore_index": self.masks.ignore,
            "bank_size": self.options.bank_size,
            "masks": hashlib.sha256(repr(labels).encode()).hexdigest(),
        }

    def update(self, batch: Batch) -> None:
        for probe, image in zip(batch.probes, batch.images, strict=True):
            if (size := self._mask(probe).size) != image.size:
                raise ImageError(
                    f"the mask {probe.mask} is {size[0]} x {size[1]}, which is not the shape of "
                    f"its image, {image.size[0]} x {image.size[1]}"
                )
        given = [outputs for outputs in (batch.outputs, batch.teacher) if outputs]
        self.segmenters = self.segmenters or list(self._segmenters(given))
        for row, probe in self.distinct(batch):
            labels = self._labels(probe) if probe.id in self.places else None
            for segmenter, outputs in zip(self.segmenters, given, strict=True):
                if labels is not None:
                    segmenter.learn(self.places[probe.id], outputs.patches[row], labels)
                if not in_train(probe):
                    np.save(self.waiting, outputs.patches[row].cpu().numpy())

    def _segmenters(self, given: Sequence[Outputs]) -> Iterator[_Segmenter]:
        recipes = [self.views()[0].recipe]
        recipes += [self.teacher.whole_recipe or self.teacher.recipe] if self.teacher else []
        for recipe, outputs in zip(recipes, given, strict=True):
            bank = patch_knn.MemoryBank(
                self.options.bank_size, len(self.places), outputs.patches[0], len(self.names)
            )
            yield _Segmenter(recipe, outputs, bank)

    def evaluate(self) -> list[TaskScore]:
        self.waiting.seek(0)
        self.worst = heapq.nsmallest(
            labelled.EXAMPLES,
            ((probe, self._score(probe)) for probe in self.asked),
            key=lambda pair: pair[1][0][0] - (pair[1][1][0] if self.teacher else 0),
        )
        self.waiting.close()
        scores = []
        for prefix, each in zip(("", "teacher_"), self.segmenters, strict=False):
            if each.confusion.any(1).sum() < 2 or not each.bank.size:
                raise ImageError("the crop leaves fewer than two classes to score; remove it")
            scores.append(task_scores.miou(each.confusion, np.stack(each.overlaps)))
            if each.at_borders.any():
                near = np.nanmean(task_scores.class_iou(each.at_borders))
                self.exact[f"{prefix}boundary_miou"] = float(near)
        self.exact["bank_patches"] = self.segmenters[0].bank.size
        self.remarks += self._remarks()
        return scores

    def _score(self, probe: Probe) -> list[tuple[float, Labels]]:
        labels, found = self._labels(probe), []
        for segmenter in self.segmenters:
            patches = torch.from_numpy(np.load(self.waiting)).to(self.model.device)
            votes = segmenter.bank.votes(patches, self.options.k, self.places.get(probe.id))
            found.append(segmenter.score(votes, labels))
        return found

    def _remarks(self) -> Iterator[str]:
        own, ignore = self.segmenters[0], self.options.ignore_index
        if own.bank.size < own.bank.offered:
            yield (
                f"The memory bank holds {own.bank.size:,} of {own.bank.offered:,} labelled "
                "patches; `bank_size` raises that."
            )
        if ignore is not None and not any(m.has_unlabelled for m in self.masks.masks.values()):
            yield f"No mask holds the value {ignore} that `ignore_index` names."
        if 255 in self.masks.values and len(self.names) > 2:
            yield "255 is scored as a class. If it means unlabelled, set `ignore_index: 255`."
        if (own.confusion.sum(1) != self.segmenters[-1].confusion.sum(1)).any():
            yield "The teacher crops the images differently; each is scored on what it sees."

    def examples(self) -> Iterator[Example]:
        """The images with the most wrong pixels, beyond those that the teacher gets wrong."""
        for probe, found in self.worst:
            labels = self._labels(probe)
            region = self.segmenters[0].region(labels)
            truth = masks.cut(labels, region, task_pictures.MASK_SIDE**2)
            maps = {"mask": truth}
            roles = ("teacher", "student") if self.teacher else ("prediction",)
            for role, (right, predicted) in zip(roles, reversed(found), strict=True):
                if predicted.shape == truth.shape:
                    predicted = np.where(truth == UNLABELLED, truth, predicted)
                maps[f"{role}: {right:.0%} of pixels right"] = predicted
            rows = task_pictures.segmented(probe.path, self.model.recipe, region, maps, self.names)
            yield Example(image=probe.id, rows=rows)
