"""What the tasks on labels share: splits, copies, the teacher's score, and their words."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from vitcheck.core.options import Text
from vitcheck.core.text import counted, listed
from vitcheck.data.datasets import Sample
from vitcheck.errors import ImageError, ModelError, UsageError
from vitcheck.metrics import task_scores
from vitcheck.metrics.task_scores import TaskScore
from vitcheck.results import ClassScore, Evidence, Example, Result
from vitcheck.scoring.cards import score_of
from vitcheck.scoring.gain import gain
from vitcheck.scoring.metric import Metric
from vitcheck.tasks.base.task import Task, TaskOptions, named_teacher

EXAMPLES = 4
"""The worst images that get pictures."""
MAX_CONFUSION = 200
"""With more classes, a result leaves out the confusion matrix."""
_NAMED = 3


class LabelledOptions(TaskOptions):
    folder: Text
    """The labelled images to score."""
    train: Text | None = None
    """A folder of the same form to learn from. Without one, `folder` is cross-validated."""
    teacher: Text | None = None
    """By default the model of the `teacher` check, if there is one."""
    min_retention: Annotated[float, Field(ge=0, le=10)] | None = None
    """An absolute floor on `(student - chance) / (teacher - chance)`."""
    min_gain: Annotated[float, Field(ge=-10, le=10)] | None = None
    """An absolute floor on `(student - untrained) / (teacher - untrained)`."""

    def relative_floors(self) -> list[str]:
        """The stated floors that are shares of the teacher's score."""
        return [name for name in self.limits() if name in ("min_retention", "min_gain")]


L = TypeVar("L", bound=LabelledOptions)


@dataclass(frozen=True)
class Measurement:
    """One model on one task. It outlives the model, so that others can be set beside it."""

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
            percent=True,
            relative=True,
        ),
        Metric("chance", "The score of a model that guesses without seeing the image."),
    )


def verify_classes(classes: Mapping[Sample, Collection[str]], hint: str = "") -> None:
    """Raise `ImageError` unless each image, given its classes, could be predicted correctly."""
    scored = [sample for sample in classes if sample.split == "val"]
    known = {name for sample in classes if sample.split == "train" for name in classes[sample]}
    asked = Counter(name for sample in scored for name in classes[sample])
    if len(scored) < len(classes):
        if missing := [name for name in asked if name not in known]:
            raise ImageError(
                f"the class {listed(map(repr, missing))} is missing from `train`, so it could "
                f"never be predicted{hint}"
            )
    elif lonely := [name for name, size in asked.items() if size < 2]:
        raise ImageError(f"{one_image(lonely)}{hint}")
    if len(asked) < 2:
        raise ImageError(f"`folder` needs at least two classes, and has {len(asked)}")
    if len(scored) < 2:
        raise ImageError("`folder` needs at least two images, and has one")


def one_image(classes: Iterable[str]) -> str:
    return f"the class {listed(map(repr, classes))} has one image to learn from; each needs two"


class LabelledTask(Task[L]):
    """Scores one model on labelled samples. Its teacher is scored apart, once for all students."""

    scores_teacher = True
    score_name: ClassVar[str]
    """The first metric, as a sentence spells it."""
    class_score_name: ClassVar[str]
    unit: ClassVar[str]
    """What the confusion matrix counts."""

    names: Sequence[str]
    """The classes, in the order of their numbers."""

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

    def label_of(self, sample: Sample) -> Hashable:
        """What two copies of a photo must agree on."""
        raise NotImplementedError

    def verify(self, samples: Sequence[Sample]) -> None:
        """Raise `ImageError` if these images' classes cannot be learnt."""
        raise NotImplementedError

    def measure(self) -> Measurement:
        """The model on the samples of `queries`."""
        raise NotImplementedError

    def examples(self, own: Measurement, teachers: Measurement | None) -> Iterable[Example]:
        raise NotImplementedError

    def basis(self) -> dict[str, Any]:
        return {"train": True} if self.options.train else {}

    @functools.cached_property
    def kept(self) -> list[Sample]:
        """The samples that were read and are no copy, in the order seen."""
        return [self.samples[name] for name in self.digests]

    @property
    def queries(self) -> list[Sample]:
        return [sample for sample in self.kept if sample.split == "val"]

    def learns_from(self, sample: Sample) -> bool:
        return sample.split == "train" or not self.options.train

    @property
    def _copies(self) -> list[str]:
        return [f"{copy.id} = {first.id}" for copy, first in self.spec.copies.items()]

    def finish(self) -> Iterable[Result]:
        for pair in self.spec.copies.items():
            copy, first = (self.samples[probe.id] for probe in pair)
            both = f"{first.path} and {copy.path}"
            if first.split != copy.split:
                raise ImageError(
                    f"the same photo is in both splits, which inflates the score: {both}; "
                    "remove one"
                )
            if self.label_of(first) != self.label_of(copy):
                where = "has two different masks" if copy.target.mask else "is in two classes"
                raise ImageError(f"the same photo {where}: {both}; remove one")
        try:
            if self.finite:
                self.verify(self.kept)
        except ImageError as error:
            once = f". Copies count once: {listed(self._copies, _NAMED)}" if self._copies else ""
            return [self.result(None, "error", f"{error}{once}", reason="too_few_images")]
        return super().finish()

    def compute(self) -> None:
        metric, own = self.metrics[0].name, self.measure()
        self.measurement = own
        self.put(metric, score := own.score.by_image([sample.id for sample in self.queries]))
        self.exact |= {"chance": own.score.chance, **own.figures}
        self.teachers: Measurement | None = None
        self.retention = None
        if (taught := self.references.get("teacher")) is None:
            return
        self.teachers = taught.measurement
        if self.teachers is None:
            raise ModelError(
                f"the teacher ({self.spec.teacher}) cannot be used: {taught.result.finding}"
            )
        self.exact |= self.teachers.score.overall.metrics(f"teacher_{metric}")
        self.retention = task_scores.retention(
            own.score, self.teachers.score, hits=self.unit == "image"
        )
        if self.retention:
            self.exact |= self.retention.metrics("retention")
        random = self.references.get("untrained")
        best, zero = (each and score_of([each.result], metric) for each in (taught, random))
        if best and zero:
            found = gain(score, best, zero)
            self.exact |= zero.metrics(f"untrained_{metric}")
            self.exact |= found.metrics("gain") if found else {}

    def explain(self, verdict: Result) -> Result:
        own, metric = self.measurement.score, self.metrics[0].name
        causes = [*verdict.causes, *self._scores(own), *self._classes(own), *self.remarks]
        update: dict[str, Any] = {"evidence": self._evidence(verdict, own)}
        if self.teachers and self.retention:
            if (change := verdict.metrics.get(f"{metric}_change")) is not None:
                margin = self.teachers.score.overall.value - own.chance
                update["metrics"] = verdict.metrics | {"retention_change": change / margin}
            if verdict.ok:
                update["finding"] = f"{verdict.finding}, retention {self.retention.value:.3f}"
        unjudged = [name for name in self.options.relative_floors() if name[4:] not in self.exact]
        if unjudged and verdict.status not in ("fail", "error"):
            zero = "an untrained network" if unjudged[0] == "min_gain" else "chance"
            why = (
                f"{unjudged[0]} cannot be judged: on these images {self.spec.teacher!r} "
                f"is not clearly better than {zero}"
            )
            verdict = verdict.overruled("error", "teacher_error", why)
            update.pop("finding", None)
        if copies := self._copies:
            count = counted(len(copies), "repeated image")
            caveat = f"{self.spec.name} left out {count} ({listed(copies, _NAMED)})"
            update["caveat"] = "; ".join(filter(None, (verdict.caveat, caveat)))
            causes.append(f"Copies count once: {listed(copies)}.")
        return verdict.model_copy(update=update | {"causes": tuple(causes)})

    def _scores(self, own: TaskScore) -> Iterator[str]:
        count = len(own.per_image)
        learnt = f"fitted on {len(self.kept) - count:,} others"
        yield (
            f"Its {self.score_name} is {own.overall} on {counted(count, 'image')}, "
            f"{learnt if self.options.train else 'cross-validated'}; chance is {own.chance:.3f}."
        )
        if self.teachers:
            yield f"The teacher scores {self.teachers.score.overall}" + (
                f", so retention is {self.retention}."
                if self.retention
                else ", which is not clearly better than chance, so there is no retention."
            )

    def _classes(self, score: TaskScore) -> Iterator[str]:
        own = score.per_class
        names = [f"class {name}" if name.isdigit() else name for name in self.names]
        theirs = self.teachers.score.per_class if self.teachers else np.ones_like(own)
        if weak := [c for c in np.argsort(own - theirs, kind="stable") if own[c] < theirs[c]]:
            title = "Classes that lost most" if self.teachers else "Weakest classes"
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

    def _evidence(self, verdict: Result, own: TaskScore) -> Evidence:
        def of(score: TaskScore | None, number: int) -> float | None:
            value = float(score.per_class[number]) if score else np.nan
            return None if np.isnan(value) else value

        theirs = self.teachers.score if self.teachers else None
        drawn = (
            self.context.pictures or verdict.status == "fail"
        ) and not self.model.spec.reference
        return Evidence(
            classes=tuple(
                ClassScore(name=name, value=of(own, number), teacher=of(theirs, number))
                for number, name in enumerate(self.names)
            ),
            confusion=own.confusion.tolist() if len(self.names) <= MAX_CONFUSION else (),
            examples=tuple(self.examples(self.measurement, self.teachers) if drawn else ()),
        )
