"""What the tasks on labels share: splits, copies, the teacher's score, and their words."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from vitcheck.data import datasets
from vitcheck.data.datasets import Sample, TargetKind
from vitcheck.data.datasets.usable import Usable, usable
from vitcheck.errors import UsageError
from vitcheck.metrics import task_scores
from vitcheck.metrics.task_scores import TaskScore
from vitcheck.results import ClassScore, Evidence, Example, Score, Slice
from vitcheck.scoring import paired, slices
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe
from vitcheck.spec.options import Text
from vitcheck.tasks.base.task import Description, Task, TaskOptions, named_teacher
from vitcheck.text import counted

EXAMPLES = 4
"""The worst images that get pictures."""
MAX_CONFUSION = 200
"""With more classes, a result leaves out the confusion matrix."""
_NAMED = 3


class LabelledOptions(TaskOptions):
    folder: Text
    """The data set to score: a folder, a YAML or COCO file, or a table."""
    train: Text | None = None
    """A data set to learn from. By default `folder`'s training split, or else cross-validation."""
    label: Text | None = None
    """A table's column of classes, where several could serve."""
    by: Text | None = None
    """Another column of a table. The score is also given for each of its values."""
    max_images: Annotated[int, Field(ge=2)] | None = None
    """A larger split gives a seeded, stratified sample of this size."""
    skip_unreadable: bool = False
    """A few images that cannot be read are left out and named, and are no error."""
    teacher: Text | None = None
    """By default the model of the `teacher` check, if there is one."""
    min_retention: Annotated[float, Field(ge=0, le=10)] | None = None
    """An absolute floor on `(student - chance) / (teacher - chance)`."""
    min_gain: Annotated[float, Field(ge=-10, le=10)] | None = None
    """An absolute floor on `(student - untrained) / (teacher - untrained)`."""

    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in super().limits().items() if name != "max_images"}

    def request(self) -> datasets.Request:
        known = {field.name for field in fields(datasets.Request)}
        return datasets.Request(**{name: value for name, value in self if name in known})

    def relative_floors(self) -> list[str]:
        """The stated floors that are shares of the teacher's score."""
        return [name for name in self.limits() if name in ("min_retention", "min_gain")]


L = TypeVar("L", bound=LabelledOptions)


@dataclass(frozen=True)
class Evaluation:
    """One model on the labels, class by class, and what it predicted."""

    score: TaskScore
    predictions: Any
    """What the task's `examples` draw."""
    figures: Mapping[str, float]
    """Its other metrics."""


def relative_metrics(title: str, key: str) -> tuple[Metric, ...]:
    """The metrics that set a labelled score beside the teacher's."""
    return (
        Metric(
            "gain",
            "How far the student has come, from the same network with random weights (0%) to the "
            "teacher (100%).",
            title=f"{title} gain",
            key=f"{key}_gain",
            percent=True,
            relative=True,
        ),
        Metric(
            "retention",
            "The student's score above chance, as a share of the teacher's score above chance.",
            title=f"{title} kept",
            key=f"{key}_retention",
            column=False,
            percent=True,
            relative=True,
        ),
        Metric("chance", "The score of a model that guesses without seeing the image."),
    )


def _loss(own: Score, teachers: Score) -> Score:
    """The teacher's lead, with its interval on paired images."""
    leads = [teachers.per_image[image] - value for image, value in own.per_image.items()]
    # Half an image either way, or a few images that all agree would leave no doubt.
    half_width = (paired.half_width(leads) if len(leads) > 1 else 1) + 0.5 / len(leads)
    lead = teachers.value - own.value
    return Score(value=lead, low=max(lead - half_width, -1), high=min(lead + half_width, 1))


class LabelledTask(Task[L]):
    """Scores one model on labelled samples. Its teacher is scored apart, once for all students."""

    scores_teacher = True
    targets: ClassVar[TargetKind]
    """What it needs of a data set."""
    one_class: ClassVar[bool] = False
    """Each image is in exactly one class, and its score is a hit or a miss."""
    learns: ClassVar[bool] = True
    """It fits a probe, so a class may be too rare for it. False where the model has a head."""
    score_name: ClassVar[str]
    """The first metric, as a sentence spells it."""
    class_score_name: ClassVar[str]
    unit: ClassVar[str]
    """What the confusion matrix counts."""

    names: Sequence[str]
    """The classes, in the order of their numbers."""

    @classmethod
    def choose(cls, options: L, given: tuple[Probe, ...], base: Path) -> tuple[Probe, ...]:
        samples = datasets.read(options.request(), base, cls.targets).samples
        cls.verify_labels(samples)
        usable(samples, cls.targets, one_class=cls.one_class)
        return samples

    @classmethod
    def verify_labels(cls, samples: Sequence[Sample]) -> None:
        """Raise `ImageError` if it cannot take these labels. No model has loaded yet."""

    @classmethod
    def teacher_of(cls, options: L, checks: Mapping[str, Mapping[str, Any]]) -> str | None:
        return named_teacher(options.teacher, checks)

    @classmethod
    def needs_teacher(cls, options: L) -> bool:
        return options.teacher is not None or bool(options.relative_floors())

    def start(self) -> None:
        super().start()
        if (floors := self.options.relative_floors()) and not self.spec.teacher:
            raise UsageError(
                f"{floors[0]} needs a teacher; give {self.spec.name} the option `teacher`"
            )
        given = (*self.spec.probes, *self.spec.copies)
        self.samples = {each.id: each for each in given if isinstance(each, Sample)}
        self.remarks: list[str] = []
        self.cross_validated = all(sample.split == "val" for sample in self.samples.values())
        """There is no split to learn from. One of `groups` must then be held out as a whole."""

    def evaluate(self) -> Evaluation:
        """The model on the samples of `queries`."""
        raise NotImplementedError

    def examples(self, own: Evaluation, teachers: Evaluation | None) -> Iterable[Example]:
        raise NotImplementedError

    def basis(self) -> dict[str, Any]:
        return {} if self.cross_validated else {"train": True}

    @functools.cached_property
    def usable(self) -> Usable:
        """Known once every image has been seen."""
        return usable(
            [self.samples[name] for name in sorted(self.digests)],
            self.targets,
            one_class=self.one_class,
            learns=self.learns,
            copies={self.samples[a.id]: self.samples[b.id] for a, b in self.spec.copies.items()},
            fingerprints=self.fingerprints,
        )

    @property
    def kept(self) -> Sequence[Sample]:
        """The samples to learn from or to score, in the order of their ids."""
        return self.usable.samples

    @property
    def groups(self) -> Mapping[str, int]:
        """By id, a number that near-copies share."""
        return self.usable.groups

    @functools.cached_property
    def queries(self) -> list[Sample]:
        return [sample for sample in self.kept if sample.split == "val"]

    def learns_from(self, sample: Sample) -> bool:
        return sample.split == "train" or self.cross_validated

    def put(self, name: str, score: Score) -> None:
        super().put(name, self._by_picture(score))

    def _by_picture(self, score: Score) -> Score:
        """Near-copies give one value, since a test takes its values for independent."""
        members = defaultdict(list)
        for name in score.per_image:
            members[self.groups[name]].append(name)
        if len(members) == len(score.per_image):
            return score
        values = {
            names[0]: fmean(score.per_image[name] for name in names) for names in members.values()
        }
        return task_scores.mean(values, hits=self.one_class, chance=score.chance)

    def score_of_slice(self, measured: Evaluation, rows: Sequence[int]) -> Score | None:
        """On these of `queries`. A score that is no mean over images must be measured again."""
        values = {self.queries[row].id: float(measured.score.per_image[row]) for row in rows}
        return task_scores.mean(values, hits=self.one_class)

    def _slices(self) -> Iterator[Slice]:
        members = defaultdict(list)
        for row, sample in enumerate(self.queries):
            for attribute in sample.attributes:
                members[attribute].append(row)
        for (column, value), rows in sorted(members.items()):
            both = self.detail, self.teachers
            found = (self.score_of_slice(each, rows) if each else None for each in both)
            own, theirs = (self._by_picture(score) if score else None for score in found)
            if own:
                yield Slice(
                    column=column,
                    value=value or "(empty)",
                    images=len(rows),
                    score=own,
                    teacher=theirs,
                    loss=theirs and _loss(own, theirs),
                )

    @property
    def teachers(self) -> Evaluation | None:
        found = self.references.get("teacher")
        return found.detail if found else None

    def compute(self) -> None:
        self.remarks += self.usable.remarks
        self.detail = own = self.evaluate()
        self.put(self.metrics[0].name, own.score.by_image([each.id for each in self.queries]))
        self.figures |= {"chance": own.score.chance, **own.figures}

    def summary(self, values: Mapping[str, float]) -> str:
        kept = f", retention {values['retention']:.3f}" if "retention" in values else ""
        return super().summary(values) + kept

    def why_unmeasured(self, name: str) -> str:
        zero = "an untrained network" if name == "gain" else "chance"
        return f"on these images {self.spec.teacher!r} is not clearly better than {zero}"

    def describe(self, scores: Mapping[str, Score], in_question: Collection[str]) -> Description:
        own, sliced = self.detail.score, tuple(self._slices())
        sentences = [*self._scores(scores), *self._classes(own), *self.remarks]
        sentences += slices.sentences(sliced, self.score_name) if sliced else ()
        drawn = (self.context.pictures or bool(in_question)) and not self.model.spec.reference
        evidence = self._evidence(own, self.examples(self.detail, self.teachers) if drawn else ())
        return Description(tuple(sentences), evidence, sliced, self.usable.caveat or None)

    def _scores(self, scores: Mapping[str, Score]) -> Iterator[str]:
        name, count = self.metrics[0].name, len(self.queries)
        how = (
            "cross-validated"
            if self.cross_validated
            else f"fitted on {len(self.kept) - count:,} others"
        )
        yield (
            f"Its {self.score_name} is {scores[name]} on {counted(count, 'image')}"
            f"{f', {how}' if self.learns else ''}; chance is {scores[name].chance:.3f}."
        )
        if teachers := scores.get(f"teacher_{name}"):
            yield f"The teacher scores {teachers}" + (
                f", so retention is {scores['retention']}."
                if "retention" in scores
                else ", which is not clearly better than chance, so there is no retention."
            )

    def _classes(self, score: TaskScore) -> Iterator[str]:
        own = score.per_class
        names = [f"class {name}" if name.isdigit() else name for name in self.names]
        theirs = self.teachers.score.per_class if self.teachers else np.ones_like(own)
        if weak := [c for c in np.argsort(own - theirs, kind="stable") if own[c] < theirs[c]]:
            title = "Classes that lost most to the teacher" if self.teachers else "Weakest classes"
            told = (
                f"{names[c]} {f'from {theirs[c]:.2f} to ' if self.teachers else ''}{own[c]:.2f}"
                for c in weak[:_NAMED]
            )
            yield f"{title}, by {self.class_score_name}: {', '.join(told)}."
        wrong = score.confusion * ~np.eye(len(names), dtype=bool)
        top = np.unravel_index(np.argsort(-wrong, None, "stable")[:_NAMED], wrong.shape)
        if pairs := [
            f"{names[true]} predicted as {names[said]} "
            f"({wrong[true, said] / score.confusion[true].sum():.0%} of its {self.unit}s)"
            for true, said in zip(*top, strict=True)
            if wrong[true, said]
        ]:
            yield f"Most confused: {', '.join(pairs)}."

    def _evidence(self, own: TaskScore, examples: Iterable[Example]) -> Evidence:
        def of(score: TaskScore | None, number: int) -> float | None:
            value = float(score.per_class[number]) if score else np.nan
            return None if np.isnan(value) else value

        theirs = self.teachers.score if self.teachers else None
        return Evidence(
            classes=tuple(
                ClassScore(name=name, value=of(own, number), teacher=of(theirs, number))
                for number, name in enumerate(self.names)
            ),
            confusion=own.confusion.tolist()
            if own.confusion.any() and len(self.names) <= MAX_CONFUSION
            else (),
            examples=tuple(examples),
        )
