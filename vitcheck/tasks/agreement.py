"""`agreement`: how far a copy's own predictions are its original's, with no labels."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch
from vitcheck.data.datasets import Target
from vitcheck.errors import UsageError
from vitcheck.inference.predictions import CONFIDENCE, ClassMap, Objects, Probabilities
from vitcheck.metrics import changes
from vitcheck.metrics.agreement import AgreementCounter, ClassNumbers
from vitcheck.metrics.box_scores import BoxScorer
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.pictures import changes as pictures
from vitcheck.pictures import thumbnails
from vitcheck.results import Answer, Evidence, Kind, Score
from vitcheck.results.changes import Changes
from vitcheck.scoring import change_summary
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Fraction
from vitcheck.tasks.accuracy import MOST_DRAWN
from vitcheck.tasks.base.predictions import Kept, OwnHead, why_no_head
from vitcheck.tasks.base.task import Description, Task, TaskOptions
from vitcheck.text import counted, listed


class AgreementOptions(TaskOptions):
    confidence: Annotated[float, Field(gt=0, le=1)] = CONFIDENCE
    """From this confidence on, a detection counts as an object."""
    min_agreement: Fraction | None = None
    """It replaces the default floor, and applies whatever the interval."""


class AgreementTask(Task[AgreementOptions]):
    """On the original, it only keeps the answers."""

    Settings = AgreementOptions
    order = 5
    reads_predictions = True
    metrics = (
        Metric(
            "agreement",
            "How far its answers are the reference's, by objects, pixels or top classes; 1 is the "
            "same.",
            title="agreement",
            key="agreement",
            own_head=True,
            priority=31,
        ),
        Metric("found", "How many objects it finds at the confidence, or images it answers."),
        Metric("found_by_original", "The same of its original."),
        Metric("confidence", "From this confidence on, a detection counts as an object."),
        Metric("broken", "Objects or top classes of the original's that it has lost."),
        Metric("fixed", "Objects that it finds, and the original does not."),
    )

    @classmethod
    def kind_of(cls, options: AgreementOptions) -> Kind:
        return "absolute"

    @classmethod
    def applies_to(cls, kinds: Collection[str]) -> bool:
        return "logits" in kinds or "outputs" in kinds

    def start(self) -> None:
        if (predictor := self.model.predictor) is None:
            raise UsageError(why_no_head(self.context))
        self.head = OwnHead(self.spec, self.context, predictor, keep_all=True)
        self.notes += [*predictor.notes, *self.head.held_to_threshold()]
        self.sizes: dict[str, tuple[int, int]] = {}
        self.figures |= {"found": 0, "confidence": self.options.confidence}
        found = self.references.get("original")
        self.original: Kept | None = found.detail if found else None
        self.counter = AgreementCounter(
            self.original.names if self.original else {},
            predictor.names,
            confidence=self.options.confidence,
            threshold=self.head.reading.threshold,
        )

    def update(self, batch: Batch) -> None:
        self.head.keep(batch)
        for probe, image, answer in zip(batch.probes, batch.images, batch.predictions, strict=True):
            self.sizes[probe.id] = image.size
            confidences = answer.confidences if isinstance(answer, Objects) else np.ones(1)
            self.figures["found"] += int((confidences >= self.options.confidence).sum())
            if self.original:
                self.counter.add(probe.id, self.original[probe.id], answer)

    def compute(self) -> None:
        self.detail = self.head.kept
        if self.original:
            self.found = self.counter.result()
            self.put("agreement", self.found.score)
            if self.head.predictor.kind != "masks":
                self.figures |= {"broken": self.found.lost, "fixed": self.found.added}
            self.figures["found_by_original"] = self.found.found
            self.faults = self.head.faults()

    def describe(self, scores: Mapping[str, Score], in_question: Collection[str]) -> Description:
        if self.original is None:
            return Description()
        found, sentences, moved = None, [], tuple[Answer, ...]()
        if self.head.predictor.kind == "classes" and self.found.lost:
            images = counted(len(self.sizes), "image")
            names = listed(self.found.worst_images, 3)
            moved = tuple(self._reclassified(self.original))
            sentences = [
                f"It clearly gives {self.found.lost:,} of {images} another class ({names}).",
                change_summary.taken_for(moved),
            ]
        elif self.head.predictor.kind != "classes" and (in_question or self.context.pictures):
            found = self._changes(self.original)
        if in_question and self.figures["found"] and found:
            sentences = change_summary.sentences(found)
        if in_question and self.found.found:
            sentences += self.head.causes(self.original, self.options.confidence)
        evidence = Evidence(changes=found, reclassified=moved) if found or moved else None
        return Description(tuple(sentences), evidence)

    def _reclassified(self, original: Kept) -> Iterator[Answer]:
        """The images whose top class changed, those that cost most agreement first."""
        numbers, drawn = ClassNumbers(original.names, self.head.kept.names), 0
        for image in sorted(self.sizes, key=self.found.score.per_image.__getitem__):
            before, now = original[image], self.head.kept[image]
            assert isinstance(before, Probabilities) and isinstance(now, Probabilities)
            old, new = before.values.argmax(), numbers.of(np.array([now.values.argmax()]))[0]
            if old != new:
                picture, path = None, self.head.probes[image].path
                if self.context.pictures and (drawn := drawn + 1) <= MOST_DRAWN:
                    picture = thumbnails.photo(path, self.model.recipe, "").content
                label, said = numbers.name(int(old)), numbers.name(int(new))
                yield Answer(image=image, label=label, said=said, picture=picture)

    def _changes(self, original: Kept) -> Changes:
        """With the original's answers standing in for the labels."""
        numbers, outputs = ClassNumbers(original.names, self.head.kept.names), defaultdict(list)
        for number in {**self.head.kept.names, **numbers.names}:
            outputs[numbers.name(number)].append(number)
        boxes = [BoxScorer(outputs, self.found.confidence) for _ in range(2)]
        masks = [MaskScorer(outputs) for _ in range(2)]
        for image, size in self.sizes.items():
            own = self.head.kept[image]
            assert isinstance(own, Objects | ClassMap)
            both = replace(own, classes=numbers.of(own.classes)), original[image]
            for answer, of_boxes, of_masks in zip(both, boxes, masks, strict=True):
                if isinstance(answer, Objects):
                    held = answer.take(answer.confidences >= self.head.reading.threshold)
                    of_boxes.add(image, held, Target(), size)
                elif isinstance(answer, ClassMap):
                    of_masks.add(image, answer, None)
        paths = {image: probe.path for image, probe in self.head.probes.items()}
        drawn = self.context.pictures
        if self.head.predictor.kind == "boxes":
            draw = functools.partial(pictures.boxes, paths) if drawn else None
            return changes.of_boxes(boxes[0], boxes[1], labelled=False, draw=draw)
        paint = functools.partial(pictures.masks, paths) if drawn else None
        return changes.of_masks(masks[0], masks[1], labelled=False, draw=paint)
