"""`accuracy`: the model's own head on labelled images, and which of them flipped."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from vitcheck.checks.base.check import Batch, NotApplicableError
from vitcheck.data import labels
from vitcheck.data.datasets import Sample
from vitcheck.errors import UsageError
from vitcheck.golden import ALL_IMAGES
from vitcheck.lazy import torch
from vitcheck.metrics import task_scores
from vitcheck.metrics.task_scores import TaskScore
from vitcheck.pictures import thumbnails
from vitcheck.results import Answer, Evidence, Example, Flips, Kind
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Fraction
from vitcheck.tasks import _head_classes
from vitcheck.tasks._head_classes import CURE, HeadClasses
from vitcheck.tasks.base.classification import ClassificationOptions, ClassificationTask
from vitcheck.tasks.base.labelled import Evaluation
from vitcheck.text import counted

MOST_DRAWN = 120
"""Of the images that flipped or are wrong, those that get a picture."""
_ANOTHER = "another class"


class AccuracyOptions(ClassificationOptions):
    k: Annotated[int, Field(ge=2, le=100)] = 5
    min_top_k_accuracy: Fraction | None = None
    min_recall: Fraction | None = None
    """A floor on every class's recall."""
    max_broken: Annotated[int, Field(ge=0)] | None = None
    """How many images that were right in the baseline may now be wrong."""
    optional: bool = False
    """A model whose head is not for these classes is passed over with a note, and is no error."""

    @model_validator(mode="after")
    def _no_teacher(self) -> Self:
        if given := [*self.relative_floors(), *(["teacher"] if self.teacher else [])]:
            raise ValueError(f"{given[0]} does not apply: a model's own head needs no teacher")
        return self

    def floors(self) -> dict[str, float]:
        return {name: limit for name, limit in super().floors().items() if name != "max_broken"}


class AccuracyTask(ClassificationTask[AccuracyOptions]):
    Settings = AccuracyOptions
    order = 7
    scores_teacher = learns = False
    score_name = "head accuracy"
    class_score_name = "recall"
    metrics = (
        Metric(
            "accuracy",
            "How often the top class of the model's own head is the image's label.",
            title="head accuracy",
            key="head_accuracy",
            priority=5,
            own_head=True,
            gates=True,
            standard="linear_accuracy",
        ),
        Metric(
            "gain",
            "How far the head has come, from an untrained one (0%) to a linear probe on the "
            "teacher (100%).",
            title="head gain",
            key="head_gain",
            percent=True,
        ),
        Metric("top_k_accuracy", "How often the label is among the head's top k classes."),
        Metric("recall", "The lowest recall of any class: the share of its images that are right."),
        Metric("broken", "How many images were right in the baseline, and are now wrong."),
        Metric("fixed", "How many images were wrong in the baseline, and are now right."),
        Metric("chance", "The score of a model that guesses without seeing the image."),
    )

    @classmethod
    def kind_of(cls, options: AccuracyOptions) -> Kind:
        return super().kind_of(options) if options.max_broken is None else "ratchet"

    @classmethod
    def teacher_of(cls, options: AccuracyOptions, checks: Mapping[str, Any]) -> None:
        return None

    def start(self) -> None:
        super().start()
        self.head: HeadClasses | None = None
        self.tops: dict[str, list[int]] = {}
        """By id, the head's k likeliest outputs."""
        self.flipped: tuple[list[str], list[str]] | None = None

    def update(self, batch: Batch) -> None:
        if (logits := batch.outputs.logits) is None:
            if self.options.optional or self.spec.implied or self.model.spec.reference:
                raise NotApplicableError
            raise UsageError("this model has no classifier head; `knn` or `linear` scores features")
        if logits.shape[1] == 1:  # one logit, for the second of two classes
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        self.outputs = logits.shape[1]
        self.head = self.head or self._match()
        ranked = logits.sort(dim=1, descending=True, stable=True).indices[:, : self.options.k]
        self.tops |= zip((probe.id for probe in batch.probes), ranked.tolist(), strict=True)

    def _match(self) -> HeadClasses:
        first, names = next(iter(self.samples.values())), self.model.labels(self.outputs)
        # With those of the other splits, which the head was trained on too.
        everything = (*self.samples.values(), *(first.origin.samples if first.origin else ()))
        classes = sorted({name for sample in everything for name in sample.target.classes})
        entry = self.context.goldens.entry(self.spec.name, ALL_IMAGES)
        known = entry.data.get("outputs", {}) if entry and self.model.spec.golden_of else {}
        if names is None and known.keys() >= set(classes):  # an export keeps its original's order
            return HeadClasses(known)
        try:
            head = _head_classes.match(classes, names, self.outputs)
        except UsageError as error:
            if self.options.optional or self.model.spec.reference:
                raise NotApplicableError(f"its own head was not scored: {error}") from error
            raise UsageError(f"{error}; {CURE}") from error
        # A head that knows these classes among others, as ImageNet's may, was not made for them.
        if self.options.optional and self.outputs != len(classes):
            sizes = f"{counted(self.outputs, 'class')}, and the data {len(classes):,}"
            raise NotApplicableError(f"its own head was not scored: it has {sizes}")
        return head

    def stored(self) -> dict[str, Any]:
        assert self.head
        return {"outputs": {name: list(outputs) for name, outputs in self.head.outputs.items()}}

    def evaluate(self) -> Evaluation:
        assert self.head
        of_output = {i: name for name, outputs in self.head.outputs.items() for i in outputs}
        own = self.model.labels(self.outputs)
        self.said = {
            image: of_output.get(top[0]) or (own[top[0]] if own else labels.unnamed(top[0]))
            for image, top in self.tops.items()
        }
        self.names = [*self.head.outputs, *([_ANOTHER] if len(of_output) < self.outputs else [])]
        numbers = {name: number for number, name in enumerate(self.head.outputs)}
        tops = [[of_output.get(index) for index in self.tops[s.id]] for s in self.queries]
        predicted = np.array([numbers.get(top[0] or "", len(numbers)) for top in tops])
        groups = np.array([self.groups[sample.id] for sample in self.queries])
        score = task_scores.accuracy(
            self._numbers(self.queries), predicted, len(self.names), groups
        )
        among = [self.label_of(s) in top for s, top in zip(self.queries, tops, strict=True)]
        figures = {"recall": float(np.nanmin(score.per_class))}
        figures["top_k_accuracy"] = float(
            np.average(among, weights=1 / np.bincount(groups)[groups])
        )
        if self.head.assumed:
            self._doubt_the_order(score, self.head.assumed)
        return Evaluation(score, None, figures)

    def _doubt_the_order(self, score: TaskScore, assumed: str) -> None:
        """A head that is sure of itself and mostly wrong is likelier misread than broken."""
        from scipy.optimize import linear_sum_assignment

        if self.model.spec.untrained:
            return
        counts = score.confusion[: len(self.head.outputs)] if self.head else score.confusion
        at_best = counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum()
        if at_best < 0.6 or at_best < 2 * score.overall.value:
            self.notes.append(assumed)
            return
        why = (
            f"in another order its classes would score {at_best:.2f}, not {score.overall.value:.2f}"
        )
        if self.options.optional:
            raise NotApplicableError(f"its own head was not scored: {assumed}, but {why}; {CURE}")
        self.notes.append(f"{assumed}, but {why}; {CURE}")

    def since(self, before: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        now = self.whole["accuracy"].per_image
        moves = {image: now[image] - then for image, then in before["accuracy"].items()}
        broken = [image for image, move in moves.items() if move < -1e-6]
        self.flipped = broken, [image for image, move in moves.items() if move > 1e-6]
        return {"broken": len(broken), "fixed": len(self.flipped[1])}

    def summary(self, values: Mapping[str, float]) -> str:
        found = f"head accuracy {values['accuracy']:.3f}"
        if self.options.k < self.outputs:
            found += f", top-{self.options.k} {values['top_k_accuracy']:.3f}"
        return f"{found}, lowest recall {values['recall']:.2f}"

    def examples(self, own: Evaluation, teachers: Evaluation | None) -> Iterable[Example]:
        return ()

    def _evidence(self, own: TaskScore, examples: Iterable[Example]) -> Evidence:
        broken, fixed = self.flipped or ([], [])
        wrong = [s.id for s in self.queries if self.said[s.id] != self.label_of(s)]
        draws = self.context.pictures and not self.model.spec.reference
        drawn = [*dict.fromkeys([*broken, *fixed, *wrong])][: MOST_DRAWN if draws else 0]
        answers = {
            image: self._answer(self.samples[image], drawn=image in drawn)
            for image in (*broken, *fixed, *wrong)
        }
        flips = Flips(
            against="the baseline",
            broken=tuple(answers[image] for image in broken),
            fixed=tuple(answers[image] for image in fixed),
        )
        return Evidence.model_validate(
            dict(super()._evidence(own, examples))
            | {"mistakes": tuple(answers[image] for image in wrong)}
            | {"flips": flips if broken or fixed else None}
        )

    def _answer(self, sample: Sample, *, drawn: bool) -> Answer:
        picture = thumbnails.photo(sample.path, self.model.recipe, "").content if drawn else None
        label, said = self.label_of(sample), self.said[sample.id]
        return Answer(image=sample.id, label=label, said=said, picture=picture)
