"""What `knn`, `linear` and `segmentation` share: splits, copies, retention, and their words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch
from vitcheck.checks.base.ratchet import RatchetCheck, RatchetOptions
from vitcheck.checks.diagnosis import inputs
from vitcheck.core.options import Text
from vitcheck.core.spec import Probe
from vitcheck.core.text import counted, listed
from vitcheck.data import images
from vitcheck.data.labelled import in_train
from vitcheck.errors import ImageError, UsageError
from vitcheck.metrics import task_scores
from vitcheck.metrics.task_scores import TaskScore
from vitcheck.results import ClassScore, Evidence, Example, Kind, Result

EXAMPLES = 4
"""The worst images that get pictures."""
MAX_CONFUSION = 200
"""With more classes, a result leaves out the confusion matrix."""
_NAMED = 3


class LabelledOptions(RatchetOptions):
    folder: Text
    """The labelled images to score."""
    train: Text | None = None
    """A folder of the same form to learn from. Without one, `folder` is cross-validated."""
    teacher: Text | None = None
    """By default the model of the `teacher` check, if there is one."""
    min_retention: Annotated[float, Field(ge=0, le=10)] | None = None
    """An absolute floor on `(student - chance) / (teacher - chance)`."""
    ratchet: bool = False
    """Keep a baseline as well as a floor."""


L = TypeVar("L", bound=LabelledOptions)


def verify_classes(classes: Mapping[Probe, Collection[str]], hint: str = "") -> None:
    """Raise `ImageError` unless each image, given its classes, could be predicted correctly."""
    known = Counter(name for probe in filter(in_train, classes) for name in classes[probe])
    asked = Counter(name for probe in classes if not in_train(probe) for name in classes[probe])
    if any(map(in_train, classes)):
        if missing := [name for name in asked if name not in known]:
            raise ImageError(
                f"the class {listed(map(repr, missing))} is missing from `train`, so it could "
                f"never be predicted{hint}"
            )
    elif lonely := [name for name, size in asked.items() if size < 2]:
        raise ImageError(f"{one_image(lonely)}{hint}")
    if len(asked) < 2:
        raise ImageError(f"`folder` needs at least two classes, and has {len(asked)}")
    if sum(not in_train(probe) for probe in classes) < 2:
        raise ImageError("`folder` needs at least two images, and has one")


def one_image(classes: Iterable[str]) -> str:
    return f"the class {listed(map(repr, classes))} has one image to learn from; each needs two"


class LabelledCheck(RatchetCheck[L]):
    """Scores a model, and its teacher alike, on labelled images. They may arrive in any order."""

    handles_copies = True
    score_name: ClassVar[str]
    """The score as a sentence spells it; `ranks_by[0]` is its metric."""
    class_score_name: ClassVar[str]
    unit: ClassVar[str]
    """What the confusion matrix counts."""

    names: Sequence[str]
    """The classes, in the order of their numbers."""

    @classmethod
    def kind_of(cls, options: L) -> Kind:
        floors = any(name.startswith("min_") for name in options.limits())
        return "absolute" if floors and not options.ratchet else "ratchet"

    @classmethod
    def teacher_of(cls, options: L, checks: Mapping[str, Mapping[str, Any]]) -> str | None:
        named = options.teacher or checks.get("teacher", {}).get("model")
        return named if isinstance(named, str) else None

    @classmethod
    def needs_teacher(cls, options: L) -> bool:
        return options.teacher is not None or options.min_retention is not None

    def start(self) -> None:
        super().start()
        if self.options.min_retention is not None and not self.teacher:
            raise UsageError(
                f"min_retention needs a teacher; give {self.spec.name} the option `teacher`"
            )
        self.kept: dict[str, Probe] = {}
        """One probe for each distinct photo, by the digest of its pixels, in the order seen."""
        self.copies: list[str] = []
        self.remarks: list[str] = []

    def label_of(self, probe: Probe) -> Hashable:
        """What two copies of a photo must agree on."""
        raise NotImplementedError

    def verify(self, probes: Sequence[Probe]) -> None:
        """Raise `ImageError` if these images' classes cannot be learnt."""
        raise NotImplementedError

    def evaluate(self) -> list[TaskScore]:
        """The model's score on the images of `asked`, then its teacher's if it has one."""
        raise NotImplementedError

    def examples(self) -> Iterable[Example]:
        raise NotImplementedError

    def basis(self) -> dict[str, Any]:
        return {"train": True} if self.options.train else {}

    @property
    def asked(self) -> list[Probe]:
        return [probe for probe in self.kept.values() if not in_train(probe)]

    def distinct(self, batch: Batch) -> Iterator[tuple[int, Probe]]:
        """The rows of a batch that are no copy of an earlier image."""
        for row, probe in enumerate(batch.probes):
            first = self.kept.setdefault(inputs.digest(batch.views[0].host_pixels[row]), probe)
            # Photos that look alike to the model may differ outside its crop.
            if self.digests[first.id] != self.digests[probe.id] and (
                whole := self._all_pixels(probe)
            ) != self._all_pixels(first):
                first = self.kept.setdefault(whole, probe)
            if first is probe:
                yield row, probe
                continue
            both = f"{first.path} and {probe.path}"
            if in_train(first) != in_train(probe):
                raise ImageError(
                    f"the same photo is in both splits, which inflates the score: {both}; "
                    "remove one"
                )
            if self.label_of(first) != self.label_of(probe):
                where = "has two different masks" if probe.mask else "is in two classes"
                raise ImageError(f"the same photo {where}: {both}; remove one")
            self.copies.append(f"{probe.id} = {first.id}")

    def _all_pixels(self, probe: Probe) -> str:
        layers = images.read(probe.path, self.model.recipe).layers
        return inputs.digest(np.dstack([*map(np.asarray, layers)]))

    def finish(self) -> Iterable[Result]:
        try:
            if self.finite:
                self.verify(list(self.kept.values()))
        except ImageError as error:
            why = (
                f"{error}. Copies count once: {listed(self.copies, _NAMED)}" if self.copies else ""
            )
            return [self.result(None, "error", why or str(error), reason="too_few_images")]
        return super().finish()

    def compute(self) -> None:
        metric = self.ranks_by[0]
        self.own, *others = self.evaluate()
        self.teachers = others[0] if others else None
        self.scores[metric] = self.own.per_image.tolist()
        self.scored[metric] = [probe.id for probe in self.asked]
        self.exact |= self.own.overall.metrics(metric) | {"chance": self.own.chance}
        self.retention = None
        if self.teachers:
            self.exact |= self.teachers.overall.metrics(f"teacher_{metric}")
            self.retention = task_scores.retention(
                self.own, self.teachers, hits=self.unit == "image"
            )
            self.exact |= self.retention.metrics("retention") if self.retention else {}

    def explain(self, verdict: Result) -> Result:
        metric = self.ranks_by[0]
        causes = [*verdict.causes, *self._scores(), *self._classes(), *self.remarks]
        update: dict[str, Any] = {"evidence": self._evidence(verdict)}
        if self.teachers:
            theirs = dict(zip(self.scored[metric], self.teachers.per_image.tolist(), strict=True))
            update["per_image"] = verdict.per_image | {f"teacher_{metric}": theirs}
        if self.teachers and self.retention:
            if (change := verdict.metrics.get(f"{metric}_change")) is not None:
                margin = self.teachers.overall.value - self.own.chance
                update["metrics"] = verdict.metrics | {"retention_change": change / margin}
            if verdict.ok:
                update["finding"] = f"{verdict.finding}, retention {self.retention.value:.3f}"
        elif self.options.min_retention is not None and verdict.status not in ("fail", "error"):
            why = (
                f"min_retention cannot be judged: on these images {self.spec.teacher!r} "
                "is not clearly better than chance"
            )
            update |= {"status": "error", "reason": "teacher_error", "finding": why}
        if self.copies:
            copies = counted(len(self.copies), "repeated image")
            caveat = f"{self.spec.name} left out {copies} ({listed(self.copies, _NAMED)})"
            update["caveat"] = "; ".join(filter(None, (verdict.caveat, caveat)))
            causes.append(f"Copies count once: {listed(self.copies)}.")
        return verdict.model_copy(update=update | {"causes": tuple(causes)})

    def _scores(self) -> Iterator[str]:
        count = len(self.own.per_image)
        learnt = f"fitted on {len(self.kept) - count:,} others"
        yield (
            f"Its {self.score_name} is {self.own.overall} on {counted(count, 'image')}, "
            f"{learnt if self.options.train else 'cross-validated'}; chance is "
            f"{self.own.chance:.3f}."
        )
        if self.teachers:
            yield f"The teacher, {self.spec.teacher}, scores {self.teachers.overall}" + (
                f", so retention is {self.retention}."
                if self.retention
                else ", which is not clearly better than chance, so there is no retention."
            )

    def _classes(self) -> Iterator[str]:
        own = self.own.per_class
        names = [f"class {name}" if name.isdigit() else name for name in self.names]
        theirs = self.teachers.per_class if self.teachers else np.ones_like(own)
        if weak := [c for c in np.argsort(own - theirs, kind="stable") if own[c] < theirs[c]]:
            title = "Classes that lost most" if self.teachers else "Weakest classes"
            told = (
                f"{names[c]} {f'from {theirs[c]:.2f} to ' * bool(self.teachers)}{own[c]:.2f}"
                for c in weak[:_NAMED]
            )
            yield f"{title}, by {self.class_score_name}: {', '.join(told)}."
        wrong = self.own.confusion * ~np.eye(len(names), dtype=bool)
        top = np.unravel_index(np.argsort(-wrong, None, "stable")[:_NAMED], wrong.shape)
        if pairs := [
            f"{names[true]} predicted as {names[said]} "
            f"({wrong[true, said] / self.own.confusion[true].sum():.0%} of its {self.unit}s)"
            for true, said in zip(*top, strict=True)
            if wrong[true, said]
        ]:
            yield f"Most confused: {', '.join(pairs)}."

    def _evidence(self, verdict: Result) -> Evidence:
        def of(score: TaskScore | None, number: int) -> float | None:
            value = float(score.per_class[number]) if score else np.nan
            return None if np.isnan(value) else value

        return Evidence(
            classes=tuple(
                ClassScore(name=name, value=of(self.own, number), teacher=of(self.teachers, number))
                for number, name in enumerate(self.names)
            ),
            confusion=self.own.confusion.tolist() if len(self.names) <= MAX_CONFUSION else (),
            examples=tuple(
                self.examples() if self.context.pictures or verdict.status == "fail" else ()
            ),
        )
