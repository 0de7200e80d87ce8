"""`accuracy` for a detector or a segmenter: its own boxes or masks against the labels."""

from __future__ import annotations

import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from vitcheck.checks.base.check import Batch, NotApplicableError
from vitcheck.data.datasets import Sample, TargetKind
from vitcheck.data.datasets.usable import picture_groups
from vitcheck.errors import ImageError, UsageError
from vitcheck.files.storage import file_digest
from vitcheck.inference.predictions import ClassMap, Objects, Prediction
from vitcheck.metrics import changes
from vitcheck.metrics.box_scores import BoxScorer
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.metrics.task_scores import chance_miou
from vitcheck.pictures import changes as pictures
from vitcheck.results import Evidence, Score, Slice
from vitcheck.results.changes import Changes
from vitcheck.scoring import change_summary, paired, slices
from vitcheck.spec import Probe
from vitcheck.tasks import _head_classes
from vitcheck.tasks._own_scores import METRICS, AccuracyOptions
from vitcheck.tasks.base.predictions import Kept, OwnHead, why_no_head
from vitcheck.tasks.base.task import Description, Task
from vitcheck.text import listed

_GIVES = {"boxes": "boxes", "masks": "a class for each pixel", "classes": "a class for each image"}


@dataclass(frozen=True)
class Matched:
    """One model's answers beside the labels."""

    scorer: BoxScorer | MaskScorer
    paths: Mapping[str, Path]
    kept: Kept

    def changes(self, reference: Matched | None, *, drawn: bool) -> Changes:
        other: Any = reference and reference.scorer
        if isinstance(self.scorer, BoxScorer):
            boxes = functools.partial(pictures.boxes, self.paths) if drawn else None
            return changes.of_boxes(self.scorer, other, draw=boxes)
        masks = functools.partial(pictures.masks, self.paths) if drawn else None
        return changes.of_masks(self.scorer, other, draw=masks)


def data_classes(samples: Sequence[Sample]) -> tuple[list[str], dict[str, int]]:
    """A data set's classes, and the numbers that its own files give them."""
    origin = samples[0].origin
    assert origin
    ids = {name: number for number, name in origin.class_names.items()}
    if origin.masks:
        return origin.masks.names, ids
    used = {box.label for sample in samples for box in sample.target.boxes or ()}
    return sorted({*ids, *used}), ids


class DenseAccuracy(Task[AccuracyOptions]):
    Settings = AccuracyOptions
    metrics = METRICS
    ranks_by = ("map", "miou")
    reads_predictions = True
    targets: ClassVar[TargetKind]

    def start(self) -> None:
        self.samples = {each.id: each for each in self.spec.probes if isinstance(each, Sample)}
        predictor = self.model.predictor
        try:
            if predictor is None:
                raise UsageError(why_no_head(self.context))
            if predictor.kind != self.targets:
                gives = _GIVES[predictor.kind]
                raise UsageError(f"the labels are {self.targets}, and it gives {gives}")
            self.head = OwnHead(self.spec, self.context, predictor)
            classes, ids = data_classes([*self.samples.values()])
            matched = _head_classes.match_dense(classes, predictor.names, ids)
        except UsageError as error:
            fitting = predictor is not None and predictor.kind == self.targets
            # Starting weights and baselines may have a head for other classes, or none.
            if self.options.optional or (self.model.spec.reference and not self.spec.reading):
                quiet = self.options.optional and not fitting
                told = [] if quiet else [f"its own head was not scored: {error}"]
                raise NotApplicableError(*told) from error
            cure = f"; {_head_classes.CURE}" if fitting else ""
            raise UsageError(f"{error}{cure}") from error
        # A backbone may carry a head for other work, whose classes overlap these by chance.
        if self.options.optional and (matched.assumed or matched.dropped or matched.lacking):
            raise NotApplicableError("its own head was not scored: it is for other classes")
        self.notes += [*predictor.notes, *matched.notes(), *self.head.held_to_threshold()]
        self.scorer = self.make_scorer(matched.outputs)
        self.remarks: list[str] = []

    def make_scorer(self, outputs: Mapping[str, Sequence[int]]) -> BoxScorer | MaskScorer:
        raise NotImplementedError

    def add(self, sample: Sample, answer: Prediction, size: tuple[int, int]) -> None:
        raise NotImplementedError

    def update(self, batch: Batch) -> None:
        self.head.keep(batch)
        for probe, image, answer in zip(batch.probes, batch.images, batch.predictions, strict=True):
            self.add(self.samples[probe.id], answer, image.size)

    def compute(self) -> None:
        if not (scores := self.scorer.scores()):
            raise ImageError(f"the images to score hold no labelled {self.targets}")
        samples = [self.samples[image] for image in self.digests]
        groups, firsts = picture_groups(samples, self.targets, self.fingerprints), dict[int, str]()
        self.groups = {each.id: firsts.setdefault(groups[each.id], each.id) for each in samples}
        for name, score in scores.items():
            self.put(name.removeprefix("head_"), self._by_picture(score))
        paths = {image: sample.path for image, sample in self.samples.items()}
        self.detail = Matched(self.scorer, paths, self.head.kept)
        self.faults = self.head.faults()

    def _by_picture(self, score: Score) -> Score:
        """The same score, where near-copies give one value: a test takes those for independent."""
        shifts: dict[str, float] = defaultdict(float)
        for image, value in score.per_image.items():
            shifts[self.groups[image]] += value - score.value
        share = len(shifts) / len(score.per_image)
        values = {image: score.value + share * shift for image, shift in shifts.items()}
        low, high = score.low, score.high
        if share < 1 and len(values) > 1:
            half_width = paired.half_width(values.values())
            low, high = max(0, score.value - half_width), min(1, score.value + half_width)
        return Score(value=score.value, low=low, high=high, per_image=values, chance=self.chance())

    def chance(self) -> float:
        return 0

    def stored(self) -> dict[str, Any]:
        classes = {name: round(each.value, 4) for name, each in self.scorer.by_class()}
        return {"classes": classes, "library": self.head.predictor.library}

    def since(self, before: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, float]:
        now, then = self.stored()["classes"], stored.get("classes", {})
        fell = [n for n in now if then.get(n, 0) - now[n] > self.options.max_drop]
        fell.sort(key=lambda name: now[name] - then[name])
        if fell and "original" not in self.references:
            told = (f"{name} ({now[name]:.2f}, from {then[name]:.2f})" for name in fell)
            self.remarks.append(f"The classes that fell most from the baseline: {listed(told, 3)}.")
        return {}

    def describe(self, scores: Mapping[str, Score], in_question: Collection[str]) -> Description:
        if self.model.spec.reference:
            return Description()
        original = self.references.get("original")
        found = self.detail.changes(original and original.detail, drawn=self.context.pictures)
        # Among many classes one falls by chance, so that is told only to explain a failure.
        told = self.figures.get("found", 1) and (in_question or not original)
        sentences = [*(change_summary.sentences(found) if told else ()), *self.remarks]
        if original and in_question:
            sentences += self.head.causes(original.detail.kept, self.options.confidence)
        if sliced := tuple(self._slices(original.detail if original else None)):
            sentences += slices.sentences(sliced, "mAP" if self.targets == "boxes" else "mIoU")
        by_agreement = any(check.name == "agreement" for check in self.model.spec.checks)
        unscored = self.head.predictor.outlines and not by_agreement
        caveat = "only its boxes were scored, and not its masks or keypoints" if unscored else None
        return Description(tuple(sentences), Evidence(changes=found), sliced, caveat)

    def _slices(self, original: Matched | None) -> Iterator[Slice]:
        members = defaultdict(list)
        for image in self.scorer.images:
            for attribute in self.samples[image].attributes:
                members[attribute].append(image)
        for (column, value), ids in sorted(members.items()):
            if own := next(iter(self.scorer.estimates(ids).values()), None):
                other = next(iter(original.scorer.estimates(ids).values())) if original else None
                yield Slice(
                    column=column,
                    value=value or "(empty)",
                    images=len(ids),
                    score=own.score(),
                    original=other.score() if other else None,
                    loss=(other - own).score(lowest=-1) if other else None,
                )


class BoxAccuracy(DenseAccuracy):
    targets = "boxes"
    annotations = ("boxes",)
    scorer: BoxScorer

    def make_scorer(self, outputs: Mapping[str, Sequence[int]]) -> BoxScorer:
        return BoxScorer(outputs, self.options.confidence)

    def add(self, sample: Sample, answer: Prediction, size: tuple[int, int]) -> None:
        assert isinstance(answer, Objects)
        held = answer.take(answer.confidences >= self.head.reading.threshold)
        self.scorer.add(sample.id, held, sample.target, size)

    def compute(self) -> None:
        super().compute()
        sure = (each.confidence >= self.scorer.confidence for each in self.scorer.images.values())
        self.figures |= {"found": sum(int(each.sum()) for each in sure)}
        self.figures |= {"confidence": self.options.confidence}

    def gates(self) -> Collection[str]:
        entry = self.context.goldens.entry(self.spec.name, "")
        libraries = {self.head.predictor.library, entry.data.get("library", "") if entry else ""}
        return ("map", "f1") if len(libraries - {""}) < 2 else ("map",)

    def annotation(self, probe: Probe) -> str:
        return repr(sorted(map(repr, self.samples[probe.id].target.boxes or ())))

    def basis(self) -> dict[str, Any]:
        labels = repr([self.annotation(self.samples[name]) for name in self.files])
        digest = hashlib.sha256(labels.encode()).hexdigest()
        return {"boxes": digest, "confidence": self.options.confidence}

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"found": self.scorer.found_objects()}

    def since(self, before: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, float]:
        super().since(before, stored)
        lost, gained = changes.lost_and_gained(self.scorer.found_objects(), stored.get("found", {}))
        return {"broken": lost, "fixed": gained}


class MaskAccuracy(DenseAccuracy):
    targets = "masks"
    scorer: MaskScorer

    def make_scorer(self, outputs: Mapping[str, Sequence[int]]) -> MaskScorer:
        origin = next(iter(self.samples.values())).origin
        assert origin and origin.masks
        self.masks = origin.masks
        return MaskScorer(outputs)

    def _mask(self, image: str) -> Path:
        return self.samples[image].target.mask or Path()

    def add(self, sample: Sample, answer: Prediction, size: tuple[int, int]) -> None:
        assert isinstance(answer, ClassMap)
        self.scorer.add(sample.id, answer, self.masks.labels(self._mask(sample.id)))

    def chance(self) -> float:
        return chance_miou(self.scorer.confusion())

    def gates(self) -> Collection[str]:
        return ("miou",)

    def annotation(self, probe: Probe) -> str:
        return file_digest(self._mask(probe.id))

    def basis(self) -> dict[str, Any]:
        labels = [self.masks.masks[self._mask(name)].digest for name in self.files]
        digest = hashlib.sha256(repr(labels).encode()).hexdigest()
        return {"masks": digest, "ignore_index": self.masks.ignore}
