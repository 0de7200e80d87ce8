"""`detection`: the mAP of a linear detector on frozen features, and after a short fine-tune."""

from __future__ import annotations

import copy
import hashlib
import itertools
import math
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from vitcheck.checks.base.check import Batch
from vitcheck.data.images import View
from vitcheck.errors import ModelError, NotTrainableError
from vitcheck.features.store import FeatureStore
from vitcheck.inference import devices
from vitcheck.lazy import torch
from vitcheck.metrics import average_precision, task_scores
from vitcheck.metrics.average_precision import ANY_SIZE, SIZES, Detections, Matches, TrueBoxes
from vitcheck.metrics.box_probe import BoxProbe, Levels
from vitcheck.metrics.task_scores import Counts, TaskScore
from vitcheck.pictures import boxes as pictures
from vitcheck.results import Example, Score
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe
from vitcheck.spec.options import Fraction
from vitcheck.spec.recipe import size_text
from vitcheck.tasks import _pyramid
from vitcheck.tasks.base import labelled
from vitcheck.tasks.base.labelled import Evaluation, LabelledOptions, LabelledTask
from vitcheck.text import counted, listed

PROBE_FOLDS, FINETUNE_FOLDS = 5, 2
"""With no images set aside to learn from."""
FINETUNE_STEPS, BATCH = 120, 8
SEEDS = (0, 1)
SEED_NOISE = 0.015
"""The least standard deviation between seeds that is assumed; 0.012 in docs/evidence.md."""

Found = dict[str, Detections]
"""By image id."""


class DetectionOptions(LabelledOptions):
    finetune: bool = False
    """Also fine-tune a copy of the backbone under a small head, and give `finetuned_map50`."""
    finetune_steps: Annotated[int, Field(ge=1, le=1_000_000)] = FINETUNE_STEPS
    """The steps of each fine-tune, of 8 images each."""
    min_map50: Fraction | None = None
    """An absolute floor. Without any floor, the check is a ratchet."""
    min_finetuned_map50: Fraction | None = None

    @model_validator(mode="after")
    def _floor_has_its_score(self) -> Self:
        if self.min_finetuned_map50 is not None and not self.finetune:
            raise ValueError("min_finetuned_map50 needs `finetune: true`")
        return self


class DetectionTask(LabelledTask[DetectionOptions]):
    Settings = DetectionOptions
    order = 9
    needs = "features"
    targets = "boxes"
    annotations = ("boxes",)
    score_name, class_score_name, unit = "mAP50 on frozen features", "AP50", "located object"
    ranks_by = ("finetuned_map50", "map50")
    metrics = (
        Metric(
            "map50",
            "Mean average precision, at an overlap of 0.5, of a linear detector on the backbone's "
            "frozen features.",
            title="frozen mAP50",
            key="map50",
            priority=19,
            can_fail=False,  # see docs/evidence.md
            scope="Frozen mAP50 judges the backbone alone, with its features frozen. Fine-tuning "
            "can close or reverse such a gap: `grade --finetune` measures that.",
        ),
        *labelled.relative_metrics("mAP", "map50"),
        Metric(
            "finetuned_map50",
            "Mean average precision, at an overlap of 0.5, after a short fine-tune of the backbone "
            "under a small head. It compares backbones; a full detector scores higher.",
            title="fine-tuned mAP50",
            key="finetuned_map50",
            priority=10,
            fine_tuned=True,
            scope="Fine-tuned mAP50 judges the backbone alone, after a short fine-tune on these "
            "boxes. A published detector also brings a trained neck and head.",
        ),
        Metric("finetuned_map50_noise", "The standard error that the choice of seeds adds to it."),
        *(Metric(f"finetuned_map50_seed_{n}", "The fine-tuned mAP50 of one seed.") for n in SEEDS),
        Metric("map50_small", "The frozen mAP50 on objects under 32 x 32 of the file's pixels."),
        Metric("map50_medium", "The frozen mAP50 on objects from 32 x 32 to 96 x 96 pixels."),
        Metric("map50_large", "The frozen mAP50 on objects over 96 x 96 pixels."),
    )

    def views(self) -> Sequence[View]:
        """A crop would cut boxes off, so even a suite that asks for one gets none."""
        return [View(replace(self.model.recipe, fit="squash", crop_fraction=1.0))]

    def start(self) -> None:
        super().start()
        boxes = (box for sample in self.samples.values() for box in sample.target.boxes or ())
        self.names = sorted({box.label for box in boxes})
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.finetunes = self.options.finetune and not self.context.is_teacher
        learnt = sorted(name for name, each in self.samples.items() if each.split == "train")
        random.Random(0).shuffle(learnt)
        self.tuned_on = set(learnt[: self.options.finetune_steps * BATCH] if self.finetunes else ())
        """A fine-tune could not see more of the training split."""
        self.areas: dict[str, int] = {}
        self.pixels, self.grids = FeatureStore(), FeatureStore()
        self.finetuned: Found = {}

    def annotation(self, probe: Probe) -> str:
        return repr(sorted(map(repr, self.samples[probe.id].target.boxes or ())))

    def basis(self) -> dict[str, Any]:
        labels = repr([self.annotation(self.samples[name]) for name in self.files])
        basis = {**super().basis(), "boxes": hashlib.sha256(labels.encode()).hexdigest()}
        basis |= _pyramid.basis(self.model)
        return basis | ({"finetune_steps": self.options.finetune_steps} if self.finetunes else {})

    def _truth(self, name: str, unscored: Collection[str] = ()) -> TrueBoxes:
        boxes = self.samples[name].target.boxes or ()
        return TrueBoxes(
            np.array([(b.left, b.top, b.right, b.bottom) for b in boxes]).reshape(-1, 4).clip(0, 1),
            np.array([self.numbers[box.label] for box in boxes], np.int64),
            ignored=np.array([bool(box.ignored) or box.label in unscored for box in boxes], bool),
            crowd=np.array([box.ignored == "crowd" for box in boxes], bool),
            pixels=self.areas[name],
        )

    def update(self, batch: Batch) -> None:
        """Training images go into the probe's sums at once. Only those to score wait."""
        pixels, grids = batch.views[0].pixels, batch.outputs.to_maps()["features"]
        if len(self.digests) == len(batch.probes):
            self.one_grid = len(self.model.strides) == 1
            first = next(_levels(grids[:1]) if self.one_grid else self.model.levels(pixels[:1]))
            self.probe = BoxProbe(first, len(self.names))
        learnt = []
        for row, (probe, image) in enumerate(zip(batch.probes, batch.images, strict=True)):
            sample = self.samples[probe.id]
            self.areas[sample.id], scored = math.prod(image.size), sample.split == "val"
            if scored and self.one_grid:
                self.grids.add([sample.id], {"grid": grids[row, None]})
            # A convolutional network's maps are many times larger than its pixels.
            if sample.id in self.tuned_on or (scored and (self.finetunes or not self.one_grid)):
                self.pixels.add([sample.id], {"pixels": pixels[row, None]})
            if self.learns_from(sample):
                learnt.append(row)
        maps = _levels(grids[learnt]) if self.one_grid else self.model.levels(pixels[learnt])
        for row, levels in zip(learnt, maps, strict=True):
            self.probe.add(levels, self._truth(batch.probes[row].id))

    def _batches(self, names: Sequence[str]) -> Iterator[Sequence[str]]:
        size = devices.batch_size(self.model.device, self.model.recipe.shape)
        return (names[start : start + size] for start in range(0, len(names), size))

    def _stored_pixels(self, names: Sequence[str]) -> torch.Tensor:
        return self.pixels.get(names, self.model.device)["pixels"]

    def _maps(self, names: Sequence[str]) -> Iterator[tuple[str, Levels]]:
        for batch in self._batches(names):
            if self.one_grid:
                maps = _levels(self.grids.get(batch, self.model.device)["grid"])
            else:
                maps = self.model.levels(self._stored_pixels(batch))
            yield from zip(batch, maps, strict=True)

    def _folds(self, count: int) -> list[list[str]]:
        """The images to score, in parts that are held out in turn. Each class is dealt evenly."""
        if not self.cross_validated:
            return [[sample.id for sample in self.queries]]
        folds: list[list[str]] = [[] for _ in range(count)]
        turns: dict[int, int] = {}
        for sample in sorted(self.queries, key=lambda s: sorted({*self._truth(s.id).classes})):
            folds[turns.setdefault(self.groups[sample.id], len(turns) % count)].append(sample.id)
        return [fold for fold in folds if fold]

    def _frozen(self) -> Found:
        def without(probe: BoxProbe, names: Sequence[str]) -> BoxProbe:
            if self.cross_validated and names:
                probe = copy.deepcopy(probe)
                for name, levels in self._maps(names):
                    probe.add(levels, self._truth(name), sign=-1)
            return probe

        whole = without(self.probe, [name for name in self.digests if name not in self.groups])
        found: Found = {}
        for fold in self._folds(PROBE_FOLDS):
            detector = without(whole, fold).fit()
            found |= {name: detector.detect(levels) for name, levels in self._maps(fold)}
        return found

    def _matches(self, found: Found, size: tuple[float, float] = ANY_SIZE) -> list[Matches]:
        return [
            average_precision.match(found[s.id], self._truth(s.id, self.usable.rare), size)
            for s in self.queries
        ]

    def _confusion(self, found: Found) -> Counts:
        located = (
            average_precision.located(found[s.id], self._truth(s.id, self.usable.rare))
            for s in self.queries
        )
        true, said = map(np.concatenate, zip(*located, strict=True))
        return task_scores.confusion_of(true, said, len(self.names))

    def _score(
        self, found: Found, confusion: Counts, size: tuple[float, float] = ANY_SIZE
    ) -> TaskScore | None:
        """None if no box is of that size."""
        matches = self._matches(found, size)
        if not any(len(each.wanted) for each in matches):
            return None
        return average_precision.mean_average_precision(matches, confusion)

    def _over_pictures(self, score: TaskScore) -> Score:
        return self._by_picture(score.by_image([sample.id for sample in self.queries]))

    def evaluate(self) -> Evaluation:
        found, figures = self._frozen(), dict[str, float]()
        confusion = self._confusion(found)
        for name, size in SIZES.items():
            if of_size := self._score(found, confusion, size):
                figures |= self._over_pictures(of_size).metrics(f"map50_{name}")
        score = self._score(found, confusion)
        assert score is not None
        return Evaluation(score, found, figures)

    def compute(self) -> None:
        _pyramid.verify_comparable(self)
        super().compute()
        theirs = self.teachers.figures if self.teachers else {}
        by_size = (
            f"{size} {self.figures[key]:.2f}"
            + (f" (teacher {theirs[key]:.2f})" if key in theirs else "")
            for size in SIZES
            if (key := f"map50_{size}") in self.figures
        )
        self.remarks.append(f"By object size: {', '.join(by_size)}.")
        strides = listed(map(str, self.model.strides))
        self.remarks.append(
            f"Whole images are read at {size_text(*self.model.recipe.shape)} px, at "
            f"{'a stride' if self.one_grid else 'strides'} of {strides}."
        )
        if self.finetunes:
            self._add_finetuned()

    def _add_finetuned(self) -> None:
        try:
            runs = self._finetune()
        except NotTrainableError as error:
            why = f"{self.model.spec.name} cannot be fine-tuned: {error}"
            if not self.model.spec.reference:
                raise ModelError(f"{why}. Give the model that it was exported from") from error
            self.remarks.append(f"{why}.")
            return
        except RuntimeError as error:
            if not devices.out_of_memory(error):
                raise
            raise ModelError(
                f"fine-tuning on {BATCH} images of {size_text(*self.model.recipe.shape)} px does "
                f"not fit in the memory of {self.model.device}; give a smaller size"
            ) from error
        self.finetuned = runs[0]
        by_seed = (self._score(found, self._confusion(found)) for found in runs)
        scores = [self._over_pictures(score) for score in by_seed if score]
        score = average_precision.over_seeds(scores, SEED_NOISE)
        self.put("finetuned_map50", score)
        self.figures["finetuned_map50_noise"] = score.noise
        for seed, each in zip(SEEDS, scores, strict=True):
            self.figures[f"finetuned_map50_seed_{seed}"] = each.value
        self.remarks.append(
            f"Fine-tuned for {counted(self.options.finetune_steps, 'step')} of {BATCH} images, it "
            f"scores {score}: {' and '.join(f'{each.value:.3f}' for each in scores)} by seed."
        )

    def _finetune(self) -> list[Found]:
        """For each seed, the detections in the images to score."""
        steps, folds = self.options.finetune_steps, self._folds(FINETUNE_FOLDS)
        done, total = itertools.count(1), len(SEEDS) * len(folds) * steps

        def batches(names: Sequence[str]) -> Iterator[tuple[torch.Tensor, list[TrueBoxes]]]:
            epochs = [torch.randperm(len(names)) for _ in range(-(-steps * BATCH // len(names)))]
            for rows in torch.cat(epochs).split(BATCH)[:steps]:
                chosen = [names[row] for row in rows]
                yield self._stored_pixels(chosen), [self._truth(name) for name in chosen]
                self.context.progress(f"{self.model.spec.name}: fine-tuning", next(done), total)

        runs: list[Found] = [{} for _ in SEEDS]
        for (seed, found), fold in itertools.product(zip(SEEDS, runs, strict=True), folds):
            known = self.groups.keys() - {*fold} if self.cross_validated else self.tuned_on
            training = batches([sample.id for sample in self.kept if sample.id in known])
            detector = self.model.finetuned(len(self.names), training, steps, seed)
            for batch in self._batches(fold):
                found |= zip(batch, detector.detect(self._stored_pixels(batch)), strict=True)
            del detector  # the next one needs the memory
        return runs

    def examples(self, own: Evaluation, teachers: Evaluation | None) -> Iterator[Example]:
        """The images with the most boxes missed, beyond those that the teacher misses."""
        models: dict[str, Found] = {"teacher": teachers.predictions} if teachers else {}
        models["student" if teachers else "prediction"] = own.predictions
        if self.finetuned:
            models["fine-tuned"] = self.finetuned
        matches = {role: self._matches(found) for role, found in models.items()}
        mine = matches["student" if teachers else "prediction"]

        def lost(row: int) -> tuple[int, int]:
            missed = len(mine[row].wanted) - mine[row].found
            return (matches["teacher"][row].found - mine[row].found if teachers else 0), missed

        for row in sorted(range(len(mine)), key=lost, reverse=True)[: labelled.EXAMPLES]:
            sample, count = self.queries[row], len(mine[row].wanted)
            truth = self._truth(sample.id, self.usable.rare)
            boxes = {"true boxes": (truth.corners[~truth.ignored], truth.classes[~truth.ignored])}
            for role in models:
                caption = f"{role}: {matches[role][row].found} of {count} found"
                boxes[caption] = (
                    matches[role][row].corners[:count],
                    matches[role][row].classes[:count],
                )
            rows = pictures.boxed(sample.path, self.model.recipe, boxes, self.names)
            yield Example(image=sample.id, rows=rows)


def _levels(grids: torch.Tensor) -> Iterator[Levels]:
    """`(B, h, w, D)` as each image's only map."""
    return ([grid] for grid in grids.permute(0, 3, 1, 2))
