"""The protocol between a check and the runner."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from vitcheck.data.images import Pixels, View
from vitcheck.data.loader import RenderedImage
from vitcheck.golden import GoldenStore, RecordingConditions
from vitcheck.golden.manifest import CURE, NAME
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.inference import devices
from vitcheck.inference.outputs import Outputs, take
from vitcheck.inference.predictions import Photo, Prediction
from vitcheck.lazy import torch
from vitcheck.results import Kind, Result, Status
from vitcheck.scoring.finding import Finding
from vitcheck.scoring.metric import Metric
from vitcheck.spec import CheckSpec, Probe, Recipe
from vitcheck.spec.options import Options

if TYPE_CHECKING:
    from vitcheck.metrics.causes import Original
    from vitcheck.models.model import Model

S = TypeVar("S", bound=Options)
Mode = Literal["run", "record", "score"]
"""In `score`, as for `sweep`, ratchets give their scores and compare with no baseline."""
NOT_FINITE = Finding("fail", "not_finite", "the output is not finite (NaN or infinity)")


class NotApplicableError(Exception):
    """A check raises it to give no verdict on a model. Its words, if any, become a note."""


@dataclass(frozen=True)
class ViewBatch:
    """One view of a batch of images, and what the model made of it."""

    host_pixels: Sequence[Pixels]
    pixels: torch.Tensor
    """uint8 `(B, H, W, 3)` on the model's device."""
    outputs: Outputs

    def take(self, rows: Sequence[int]) -> ViewBatch:
        return ViewBatch(
            [self.host_pixels[row] for row in rows],
            take(self.pixels, rows),
            self.outputs.take(rows),
        )


@dataclass(frozen=True)
class Batch:
    probes: Sequence[Probe]
    images: Sequence[RenderedImage]
    views: Sequence[ViewBatch]
    """In the order of `Check.views`."""
    teacher: Outputs | None = None
    predictions: Sequence[Prediction] = ()
    """For each image, if the check `reads_predictions`."""

    @property
    def digests(self) -> list[str]:
        """The SHA-256 of each image's file."""
        return [image.digest for image in self.images]

    @property
    def outputs(self) -> Outputs:
        return self.views[0].outputs


@dataclass(frozen=True)
class TeacherInfo:
    name: str
    recipe: Recipe
    weights_sha256: str


@dataclass(eq=False)
class CheckContext:
    """What all the checks of one model share."""

    suite: str
    model: Model
    goldens: GoldenStore
    mode: Mode = "run"
    recording: RecordingPolicy | None = None
    """None also for a model that is held to another's goldens: it is judged, never recorded."""
    pictures: bool = False
    """Passing results should carry their maps too."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """For work that several checks of this model would repeat."""
    is_teacher: bool = False
    """The model is there only to teach, so a check may spare it what only students need."""
    shown_trained_by: Literal["labels", "fidelity"] | None = None
    """Its tasks are judged before any check finishes, since they outrank a heuristic."""
    change_begins: str | None = None
    """The stage at which a copy's tensors first depart from its original's goldens."""
    explain: Callable[[Sequence[Photo], Original], list[str]] = lambda *_: []
    """Why the model's answers on some photos are not its original's, where a trial shows it."""
    progress: Callable[[str, int, int], None] = lambda *_: None
    """Shows a bar for long work of a check's own: its label, the steps done, and their total."""

    def origin(self, outputs: Outputs, canary: str | None = None) -> RecordingConditions:
        model = self.model
        return RecordingConditions(
            source=model.spec.source,
            revision=model.spec.revision,
            weights_sha256=model.weights_sha256,
            weight_parts=model.parts,
            preprocessing=model.recipe,
            libraries=model.libraries,
            device=devices.label(model.device),
            precision=model.precision,
            outputs=outputs.shapes,
            canary=canary,
        )


class BatchReader(Generic[S]):
    """A check or a task. It takes batches as they come, sorted by id, and keeps only what it must.

    Its module must import without torch: use `vitcheck.lazy.torch`.
    """

    Settings: ClassVar[type[Options]] = Options
    kind: ClassVar[Kind] = "absolute"
    per_image: ClassVar[bool] = True
    """False: one result, for all the images. Copies are then given once."""
    needs: ClassVar[str | None] = None
    """`features`, `logits` or (other) `outputs`, if the model must give that."""
    whole_image: ClassVar[bool] = False
    """The model and its teacher see all of each image, where their recipes would crop it."""
    dense: ClassVar[bool] = True
    """False: it reads only `summary` and `logits`, which are far less to cache."""
    scores_teacher: ClassVar[bool] = False
    """Its teacher gets the same check, and is among `references`. No batch then has `teacher`."""
    reads_predictions: bool = False
    """It takes the model's own predictions, for every image even if that is a copy, and no view."""
    order: ClassVar[int] = 100
    """Its place among a model's checks in a report."""
    metrics: ClassVar[Sequence[Metric]] = ()
    """What its numbers mean, for every report."""
    ranks_by: ClassVar[Sequence[str]] = ()
    """The metrics by which models are ranked."""

    def __init__(self, spec: CheckSpec, context: CheckContext, teacher: TeacherInfo | None) -> None:
        self.spec, self.context, self.teacher = spec, context, teacher
        self.options: S = spec.options
        self.model = context.model
        self.files: dict[str, str] = {}
        """The SHA-256 of each file so far by its image's id, including the copies left out."""
        self.notes: list[str] = []
        """What the report should say of the model whatever the verdict, such as an assumption."""
        self.start()

    @classmethod
    def kind_of(cls, options: S) -> Kind:
        return cls.kind

    @classmethod
    def applies_to(cls, kinds: Collection[str]) -> bool:
        """Whether it can judge a model with these `Outputs.kinds`."""
        return cls.needs is None or cls.needs in kinds

    @classmethod
    def choose(cls, options: S, probes: tuple[Probe, ...], base: Path, /) -> tuple[Probe, ...]:
        """The images that it needs, given the model's. Raise `ImageError` if there are none."""
        return probes

    @classmethod
    def variant(cls, options: S, probes: Sequence[Probe]) -> type[BatchReader[Any]]:
        """The class that does its work on these images. Raise `ImageError` if none can."""
        return cls

    @classmethod
    def teacher_of(cls, options: S, checks: Mapping[str, Mapping[str, Any]]) -> str | None:
        """The model whose outputs it needs, given the unvalidated options of all the checks."""
        return None

    @classmethod
    def needs_teacher(cls, options: S) -> bool:
        """False if it has a verdict of its own where its teacher does not load."""
        return True

    def start(self) -> None:
        """Set up what it keeps between batches."""

    def views(self) -> Sequence[View]:
        if self.reads_predictions:
            return []
        return [self.model.whole_view if self.whole_image else self.model.view]

    def read_ahead(self, probe: Probe, image: RenderedImage, ahead: dict[Hashable, Any]) -> None:
        """Work that needs no outputs, in a decoding thread. An image's checks share `ahead`."""

    def called(self, name: str) -> str:
        """A metric in a sentence. A head and each probe have an `accuracy`, so it says whose."""
        own = (each for each in self.metrics if each.name == name)
        titles = (each.title for each in own if each.own_head or name == "accuracy")
        return next(titles, "") or name

    def result(
        self, probe: Probe | None, status: Status, finding: str = "", **fields: Any
    ) -> Result:
        return Result(
            suite=self.context.suite,
            model=self.model.spec.name,
            image=probe.id if probe else None,
            check=self.spec.name,
            kind=self.spec.kind,
            status=status,
            finding=finding,
            **fields,
        )

    def by_limits(self, metrics: Mapping[str, float], limits: Mapping[str, float]) -> Finding:
        """Pass or fail by those `limits` whose metric was measured."""
        applied = {name: limit for name, limit in limits.items() if name[4:] in metrics}
        broken = "; ".join(
            describe_breach(name[:4] + self.called(name[4:]), metrics[name[4:]], applied[name])
            for name in breaches(metrics, applied)
        )
        return (
            Finding("fail", "limit", broken, limits=applied) if broken else Finding(limits=applied)
        )

    def incomplete_golden(self) -> Finding:
        """For an entry that parses but lacks a part, as after a merge resolved by hand."""
        manifest = self.context.goldens.folder / NAME
        why = f"the golden {manifest} lacks data that {self.spec.name} needs. {CURE}"
        return Finding("error", "damaged_golden", why)

    def no_golden(self) -> Finding:
        if self.model.spec.optional and not self.context.goldens.manifest.checks:
            why = "this optional model has no golden yet; `vitcheck record` stores one"
            return Finding("skip", "no_golden", why)
        why = "no golden has been recorded"
        if self.spec.kind == "ratchet":
            why = "no baseline has been recorded; run `vitcheck record` on weights that you trust"
        return Finding("missing", "no_golden", why)


class Check(BatchReader[S]):
    """It gives its own results: one for each image, or one for all."""

    def feed(self, batch: Batch) -> Iterable[Result]:
        raise NotImplementedError

    def finish(self) -> Iterable[Result]:
        return ()

    def judge(
        self,
        probe: Probe | None,
        metrics: Mapping[str, float],
        limits: Mapping[str, float],
        summary: str = "",
        **fields: Any,
    ) -> Result:
        """Pass or fail by those `limits` whose metric was measured."""
        found = self.by_limits(metrics, limits)
        fields = {"reason": found.reason, "metrics": metrics, "thresholds": found.limits} | fields
        return self.result(probe, found.status, found.text or summary, **fields)

    def result_of(self, probe: Probe | None, found: Finding) -> Result:
        return self.result(probe, found.status, found.text, reason=found.reason)

    def not_finite(self, probe: Probe | None, where: str = "") -> Result:
        return self.result(probe, "fail", where + NOT_FINITE.text, reason="not_finite")


def breaches(metrics: Mapping[str, float], limits: Mapping[str, float]) -> list[str]:
    """The names of the limits that are not kept. NaN keeps none."""
    return [
        name
        for name, limit in limits.items()
        if name[4:] in metrics
        and not (
            metrics[name[4:]] >= limit if name.startswith("min_") else metrics[name[4:]] <= limit
        )
    ]


def describe_breach(name: str, value: float, limit: float) -> str:
    """A value beside its limit, with digits enough to tell them apart."""
    digits = next(
        (
            n
            for n in range(3, 9)
            if f"{value:.{n}g}" != f"{limit:.{n}g}" and abs(float(f"{value:.{n}g}")) != 1
        ),
        3,
    )
    if not math.isfinite(value):
        return f"{name[4:]} not finite, limit {limit:g}"
    bound = "below the minimum of" if name.startswith("min_") else "limit"
    return f"{name[4:]} {value:.{digits}g}, {bound} {limit:g}"


def rows_of(columns: Mapping[str, torch.Tensor]) -> list[dict[str, float]]:
    """`(B,)` metrics to one dict an image, waiting for the device once for the whole batch."""
    table = torch.stack([column.float() for column in columns.values()], 1).tolist()
    return [dict(zip(columns, row, strict=True)) for row in table]
