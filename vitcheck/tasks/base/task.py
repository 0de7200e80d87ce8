"""A task scores a model over all its images. Floors, ratchets and the verdict judge the scores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field, create_model

from vitcheck.checks.base.check import Batch, BatchReader, CheckContext, TeacherInfo
from vitcheck.data.duplicates import Fingerprint
from vitcheck.files.storage import file_digest
from vitcheck.results import Evidence, Kind, Score, Slice
from vitcheck.scoring import change, paired
from vitcheck.scoring.metric import Metric
from vitcheck.spec import CheckSpec, Probe
from vitcheck.spec.options import Fraction, Options

Reference = Literal["teacher", "untrained", "start", "original"]


class TaskOptions(Options):
    ratchet: bool | None = None
    """Keep a baseline. By default a task does where it has no floor."""
    max_drop: Fraction = change.MAX_DROP
    """A score fails where it is worse by more than this, and clearly worse than no change."""
    max_unseen_drop: Annotated[float, Field(gt=0, le=1)] = change.MAX_UNSEEN_DROP
    """If the images cannot rule out a drop this large, that is an error and not a pass."""


T = TypeVar("T", bound=TaskOptions)


@dataclass(frozen=True)
class Measurement:
    """One model on one task. It outlives the model, so that others can be set beside it."""

    scores: Mapping[str, Score]
    """Those with a value for each image, by their metrics' names."""
    figures: Mapping[str, float]
    """Its other numbers."""
    independent: Collection[str] = ()
    """The scores in which an image's value does not depend on the other images."""
    detail: Any = None
    """What the same task needs of it, to describe another model beside it."""
    faults: Sequence[str] = ()
    """What was seen to be wrong with the model that no score shows, with cause and cure."""
    stored: Mapping[str, Any] = field(default_factory=dict)
    """What a baseline keeps of it besides the scores."""


@dataclass(frozen=True)
class Description:
    """What a report says and draws of a task's scores, whatever the verdict."""

    sentences: tuple[str, ...] = ()
    evidence: Evidence | None = None
    slices: tuple[Slice, ...] = ()
    caveat: str | None = None


_CHANGE = (
    Metric("drop", "The largest fall of a gated score that is clearly more than chance."),
    Metric("unseen_drop", "The largest fall that these images cannot rule out. More lower it."),
    Metric("detectable_drop", "How far a score must fall to fail on these images."),
)


class Task(BatchReader[T]):
    """A subclass declares its `metrics`, and adds one value an image to each of its `scores`.

    A value from `update` depends on its image alone, and one from `compute` on the others too.
    Each metric with a title takes a floor, and the first ranks models unless `ranks_by` is given.
    """

    Settings: ClassVar[type[Options]] = TaskOptions
    kind = "ratchet"
    per_image = False
    annotations: ClassVar[Collection[str]] = ("classes", "masks")
    """The keys of `basis` that digest labels and masks, and so change with the images."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.metrics = (*(each for each in cls.metrics if each not in _CHANGE), *_CHANGE)
        titled = [metric for metric in cls.metrics if metric.title]
        cls.ranks_by = cls.ranks_by or [metric.name for metric in titled[:1]]
        fields: dict[str, Any] = {metric.limit: (float | None, None) for metric in titled}
        fields |= {name: (each.annotation, each) for name, each in TaskOptions.model_fields.items()}
        if lacking := {k: v for k, v in fields.items() if k not in cls.Settings.model_fields}:
            cls.Settings = create_model(cls.Settings.__name__, __base__=cls.Settings, **lacking)

    def __init__(
        self,
        spec: CheckSpec,
        context: CheckContext,
        teacher: TeacherInfo | None,
        references: Mapping[Reference, Measurement],
    ) -> None:
        self.references = references
        """The same task on the models that this one is set beside."""
        self.scores: dict[str, list[float]] = defaultdict(list)
        self.scored: dict[str, list[str]] = defaultdict(list)
        """The ids of the images behind a score, in order, where those are not all of them."""
        self.figures: dict[str, float] = {}
        self.detail: Any = None
        self.faults: Sequence[str] = ()
        self.digests: dict[str, str] = {}
        """The SHA-256 of each image so far by its id, in the order seen."""
        self.fingerprints: dict[str, Fingerprint] = {}
        self.whole: dict[str, Score] = {}
        """The scores that were `put`."""
        super().__init__(spec, context, teacher)

    @classmethod
    def kind_of(cls, options: T) -> Kind:
        keeps_baseline = not options.floors() if options.ratchet is None else options.ratchet
        return "ratchet" if keeps_baseline else "absolute"

    def update(self, batch: Batch) -> None:
        raise NotImplementedError

    def compute(self) -> None:
        """Add the scores that need all the images."""

    def put(self, name: str, score: Score) -> None:
        """In `compute`: a score with an interval of its own."""
        self.whole[name] = score

    def measure(self) -> Measurement:
        independent = {name for name, values in self.scores.items() if values}
        self.compute()
        means = {
            name: _mean(dict(zip(self.scored.get(name) or self.digests, values, strict=False)))
            for name, values in self.scores.items()
            if values
        }
        scores = means | self.whole
        return Measurement(
            scores, self.figures, independent, self.detail, self.faults, self.stored()
        )

    def gates(self) -> Collection[str] | None:
        """The scores that a ratchet holds; by default all."""
        return None

    def summary(self, values: Mapping[str, float]) -> str:
        """Its scores in one line."""
        names = self.gates() or [*self.scores, *self.whole]
        return ", ".join(f"{self.called(n)} {values[n]:.3f}" for n in names if n in values)

    def describe(self, scores: Mapping[str, Score], in_question: Collection[str]) -> Description:
        """`scores` include those beside the teacher. `in_question` are those that fell short."""
        return Description()

    def why_unmeasured(self, name: str) -> str:
        """Why a metric that has a floor is missing."""
        return "these images do not give it"

    def basis(self) -> dict[str, Any]:
        """Whatever, besides the images and the size, makes two runs' scores comparable."""
        return {}

    def annotation(self, probe: Probe) -> str:
        """An image's labels, as part of its identity in a stored baseline."""
        basis = self.basis()
        mask = file_digest(probe.mask) if probe.mask and "masks" in basis else ""
        return f"{probe.expect if 'classes' in basis else ()!a} {mask}"

    def stored(self) -> dict[str, Any]:
        """What else a baseline keeps."""
        return {}

    def since(self, before: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, float]:
        """More figures, from a baseline's or an original's values of each score by image id."""
        return {}


class RatchetCheck(Task[T]):
    """A task that keeps a baseline, whatever floors it has."""

    @classmethod
    def kind_of(cls, options: T) -> Kind:
        return "ratchet"


def _mean(per_image: dict[str, float]) -> Score:
    value = fmean(per_image.values())
    if len(per_image) < 2:
        return Score(value=value, per_image=per_image)
    half_width = paired.half_width(per_image.values())
    return Score(value=value, low=value - half_width, high=value + half_width, per_image=per_image)


def named_teacher(own: str | None, checks: Mapping[str, Mapping[str, Any]]) -> str | None:
    """A task's own teacher, or else the model of the `teacher` check, if there is one."""
    named = own or checks.get("teacher", {}).get("model")
    return named if isinstance(named, str) else None
