"""`accuracy`: the model's own head on labelled images, and which of them flipped."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vitcheck.checks.base.check import Batch, NotApplicableError
from vitcheck.data import datasets, labels
from vitcheck.data.datasets import Sample
from vitcheck.errors import ImageError, UsageError
from vitcheck.golden import ALL_IMAGES
from vitcheck.inference.predictions import Probabilities
from vitcheck.lazy import torch
from vitcheck.metrics import task_scores
from vitcheck.metrics.task_scores import TaskScore
from vitcheck.pictures import thumbnails
from vitcheck.results import Answer, Evidence, Example, Flips, Kind, Score
from vitcheck.scoring import change_summary, flips, slices
from vitcheck.spec import Probe
from vitcheck.tasks import _head_classes
from vitcheck.tasks._dense_accuracy import BoxAccuracy, MaskAccuracy
from vitcheck.tasks._head_classes import CURE, HeadClasses
from vitcheck.tasks._own_scores import FLOORS, METRICS, AccuracyOptions
from vitcheck.tasks.base.classification import ClassificationTask
from vitcheck.tasks.base.labelled import Evaluation
from vitcheck.tasks.base.predictions import OwnHead
from vitcheck.tasks.base.task import Description, Task
from vitcheck.text import counted

MOST_DRAWN = 120
"""Of the images that flipped or are wrong, those that get a picture."""
_ANOTHER = "another class"


class AccuracyTask(ClassificationTask[AccuracyOptions]):
    Settings = AccuracyOptions
    order = 7
    scores_teacher = learns = False
    score_name = "head accuracy"
    class_score_name = "recall"
    metrics = METRICS
    ranks_by = ("accuracy", "map", "miou")

    @classmethod
    def choose(
        cls, options: AccuracyOptions, given: tuple[Probe, ...], base: Path
    ) -> tuple[Probe, ...]:
        """The head has learnt already, so a training split is not read."""
        kinds = datasets.kinds(options.request(), base)
        floored = (kind for kind in FLOORS if kind in kinds and FLOORS[kind] >= {*options.floors()})
        kind = options.targets or next(floored, None) or next(iter(kinds), cls.targets)
        samples = datasets.read(options.request(), base, kind, learns=False).samples
        if foreign := options.floors().keys() - FLOORS[kind]:
            raise ImageError(f"{min(foreign)} does not apply to {kind}, which these labels are")
        if kind == "classes":
            cls.verify_labels(samples)
        elif kind == "masks" and options.max_broken is not None:
            raise ImageError("max_broken counts images or objects, and these labels are masks")
        return samples

    @classmethod
    def variant(cls, options: AccuracyOptions, probes: Sequence[Probe]) -> type[Task[Any]]:
        origin = probes[0].origin if probes and isinstance(probes[0], Sample) else None
        dense: dict[object, type[Task[Any]]] = {"boxes": BoxAccuracy, "masks": MaskAccuracy}
        return dense.get(origin and origin.kind, cls)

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
        self.own: OwnHead | None = None
        # Beside other checks, the logits of their pass serve.
        by_predictor = self.spec.reading or self.model.fact("no logits", self._needs_predictor)
        if by_predictor and (predictor := self.model.predictor) and predictor.kind == "classes":
            self.own, self.reads_predictions = OwnHead(self.spec, self.context, predictor), True
            self.notes += predictor.notes
        self.flipped: tuple[list[str], list[str]] | None = None

    def _needs_predictor(self) -> bool:
        return not self.model.network.tensors or self.model.canary.logits is None

    def _names(self) -> list[str] | None:
        if self.own is None:
            return self.model.labels(self.outputs)
        names = [name for _, name in sorted(self.own.predictor.names.items())]
        return names if any(names) else None

    def update(self, batch: Batch) -> None:
        if self.own:
            self.own.keep(batch)
            answers = [each.values for each in batch.predictions if isinstance(each, Probabilities)]
            logits: torch.Tensor | None = torch.from_numpy(np.stack(answers))
        else:
            logits = batch.outputs.logits
        if logits is None:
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
        first, names = next(iter(self.samples.values())), self._names()
        # With those of the other splits, which the head was trained on too.
        everything = (*self.samples.values(), *(first.origin.samples if first.origin else ()))
        classes = sorted({name for sample in everything for name in sample.target.classes})
        entry = self.context.goldens.entry(self.spec.name, ALL_IMAGES)
        stored = entry.data if entry and self.model.spec.golden_of else {}
        original = self.references.get("original")
        known = (original.stored if original else stored).get("outputs", {})
        if names is None and known.keys() >= set(classes):  # an export keeps its original's order
            return HeadClasses(known)
        try:
            head = _head_classes.match(classes, names, self.outputs)
        except UsageError as error:
            if self.options.optional or (self.model.spec.reference and not self.spec.reading):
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
        own = self._names()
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
        self.faults = self.own.faults() if self.own else ()
        return Evaluation(score, self.own and self.own.kept, figures)

    def describe(self, scores: Mapping[str, Score], in_question: Collection[str]) -> Description:
        told, original = super().describe(scores, in_question), self.references.get("original")
        if not (original and told.evidence):
            return told
        recalls = zip(self.names, original.detail.score.per_class.tolist(), strict=False)
        before = {name: recall for name, recall in recalls if not np.isnan(recall)}
        evidence = flips.beside(told.evidence, before, told.evidence.flips)
        sentences = [*self.remarks]
        sentences += slices.sentences(told.slices, self.score_name) if told.slices else ()
        if in_question:
            sentences[:0] = change_summary.of_classifier(evidence.classes, evidence.flips)
        if in_question and self.own and original.detail.predictions:
            sentences += self.own.causes(original.detail.predictions, self.options.confidence)
        return replace(told, sentences=tuple(sentences), evidence=evidence)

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

    def since(self, before: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, float]:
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
        flipped = Flips(
            against=(self.spec.reading and (self.model.spec.original or self.model.spec.golden_of))
            or "the baseline",
            broken=tuple(answers[image] for image in broken),
            fixed=tuple(answers[image] for image in fixed),
        )
        return Evidence.model_validate(
            dict(super()._evidence(own, examples))
            | {"mistakes": tuple(answers[image] for image in wrong)}
            | {"flips": flipped if broken or fixed else None}
        )

    def _answer(self, sample: Sample, *, drawn: bool) -> Answer:
        picture = thumbnails.photo(sample.path, self.model.recipe, "").content if drawn else None
        label, said = self.label_of(sample), self.said[sample.id]
        return Answer(image=sample.id, label=label, said=said, picture=picture)
