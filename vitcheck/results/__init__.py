"""What a run gives back. Reports read these values and nothing else; all survive JSON."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import Any, Literal, get_args

from pydantic import Field, computed_field, field_validator

from vitcheck.results.changes import Changes
from vitcheck.results.score import FrozenModel as FrozenModel
from vitcheck.results.score import Score as Score

Status = Literal["pass", "fail", "missing", "stale", "skip", "error"]
Kind = Literal["golden", "absolute", "ratchet"]
RecordOutcome = Literal["new", "updated", "unchanged", "refused"]
Reason = Literal[
    "limit", "not_finite", "input_changed", "outputs_changed", "strict",  # fail
    "collapse", "unused_golden",  # fail
    "no_better_than_untrained", "worse_than_start", "same_as_start",  # a student fails
    "worse_than_original", "finds_nothing", "broken_export",  # a whole model fails
    "absolute_check_failed", "not_recorded",  # `record` did not write it
    "no_golden", "image_changed", "settings_changed", "conditions_lost",  # missing or stale
    "corrected_reading",  # only in stored reports
    "unavailable", "unsupported", "no_images", "too_few_images", "inconclusive",  # skip or error
    "unreadable_image", "damaged_golden", "model_error", "teacher_error", "check_error",  # error
]  # fmt: skip
NoteReason = Literal[
    "checkpoint", "assumed_preprocessing", "size", "own_size", "precision", "image", "model",
    "not_checked",
]  # fmt: skip

Role = Literal["student", "teacher", "baseline", "untrained", "reference"]
GRAVEST_FIRST: tuple[Status, ...] = ("error", "fail", "stale", "missing", "pass", "skip")


def by_gravity(result: Result) -> tuple[int, bool]:
    """A sort key. Of two failures, a user can act on that of the main score."""
    return GRAVEST_FIRST.index(result.status), not result.main_score


def exit_status(statuses: Collection[str | None], *, any_will_do: bool = False) -> int:
    """0 for pass, 1 for fail, and 2 for could not be judged, or for nothing to judge.

    Where the job is to choose among candidates, such as a run's checkpoints, `any_will_do`.
    """
    if any_will_do and "pass" in statuses:
        return 0
    if "error" in statuses:
        return 2
    if not {"fail", "missing", "stale"}.isdisjoint(statuses):
        return 1
    return 0 if "pass" in statuses else 2


class Prediction(FrozenModel):
    index: int
    label: str
    probability: float


class PatchMap(FrozenModel):
    """A map with one RGB pixel for each patch, row by row."""

    rows: int
    columns: int
    rgb: bytes


class LayerDeviation(FrozenModel):
    """The relative error at one depth: `input`, `embedding`, `block N`, `features` or `head`."""

    name: str
    error: float | None
    """None where it is not finite, or where the stage no longer runs."""
    on_canary: bool = False
    """It was measured on the canary, and not on the result's image."""


class PatchDeviation(FrozenModel):
    row: int
    column: int
    error: float


class Thumbnail(FrozenModel):
    caption: str
    content: bytes
    """A small JPEG or PNG file."""


class Example(FrozenModel):
    """One image that shows a result's weakness, as titled rows of pictures."""

    image: str
    rows: dict[str, tuple[Thumbnail, ...]]


class ClassScore(FrozenModel):
    name: str
    value: float | None
    teacher: float | None = None
    reference: float | None = None
    """That of the model which it must not be worse than."""


class Answer(FrozenModel):
    """What a model says of one labelled image."""

    image: str
    label: str
    said: str
    picture: bytes | None = None
    """A small JPEG file."""


class Flips(FrozenModel):
    """The images that went from right to wrong, and the reverse."""

    against: str
    broken: tuple[Answer, ...] = ()
    fixed: tuple[Answer, ...] = ()

    def __str__(self) -> str:
        def told(answers: tuple[Answer, ...]) -> str:
            names = ", ".join(each.image for each in answers[:5])
            more = f" and {len(answers) - 5:,} more" if answers[5:] else ""
            return f" ({names}{more})" if answers else ""

        were, are = (
            ("image that was", "is") if len(self.broken) == 1 else ("images that were", "are")
        )
        return (
            f"{len(self.broken):,} {were} right in {self.against} {are} now "
            f"wrong{told(self.broken)}, and {len(self.fixed):,} the reverse{told(self.fixed)}"
        )


class Evidence(FrozenModel):
    """What a report can draw for one result. Any part may be absent."""

    golden: PatchMap | None = None
    """The map that was expected: the golden's or, for `teacher`, the teacher's."""
    new: PatchMap | None = None
    difference: PatchMap | None = None
    """In the colours of `vitcheck.colours.difference_scale`."""
    golden_predictions: tuple[Prediction, ...] = ()
    depth: tuple[LayerDeviation, ...] = ()
    begins: str | None = None
    """The name of the stage where the change begins, if the evidence shows one."""
    worst_patches: tuple[PatchDeviation, ...] = ()
    examples: tuple[Example, ...] = ()
    classes: tuple[ClassScore, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """Counts by true class (rows) and predicted class, in the order of `classes`."""
    mistakes: tuple[Answer, ...] | None = Field(default=None, exclude=True, repr=False)
    """All the images that the model's own head gets wrong, to set beside another model's."""
    flips: Flips | None = None
    reclassified: tuple[Answer, ...] = ()
    """With no labels: the images whose top class is not the reference's, which is their `label`."""
    changes: Changes | None = None


class Slice(FrozenModel):
    """A labelled task's score on the images that have one value in a column."""

    column: str
    value: str
    images: int
    score: Score
    teacher: Score | None = None
    original: Score | None = None
    loss: Score | None = None
    """The teacher's score, or the original's, less the model's."""


class Result(FrozenModel):
    """The verdict of one check on one model, for one image or (`image` None) for all."""

    suite: str
    model: str
    image: str | None
    check: str
    kind: Kind
    status: Status
    reason: Reason | None = None
    """Why it did not pass. Programs read this; the words may change."""
    metrics: dict[str, float | None] = {}
    thresholds: dict[str, float] = {}
    """The limits that applied, named `min_<metric>` or `max_<metric>`."""
    finding: str = ""
    """What is particular to this result, such as each value beside its limit."""
    causes: tuple[str, ...] = ()
    """Sentences on why, worded alike for every image that shares the cause."""
    conditions: str | None = None
    """Which default tolerance applied, such as `same pixels, fp32`."""
    conditions_meaning: str | None = None
    """The same in plain words."""
    predictions: tuple[Prediction, ...] | None = None
    evidence: Evidence | None = None
    slices: tuple[Slice, ...] = ()
    change: RecordOutcome | None = None
    """What `record` did with this result's golden."""
    caveat: str | None = None
    """What a passing result does not vouch for, as a clause for the report's headline."""
    main_score: str | None = None
    """The metric that gave the model its verdict as a student, if that is one of this result's."""
    needs_force: bool = False
    """The baseline is stale, and only `record --force` may replace it."""
    scores: dict[str, Score] = Field(default={}, exclude=True, repr=False)
    """A task's, with their values for each image."""
    detail: Any = Field(default=None, exclude=True, repr=False)
    """A detector's or a segmenter's answers beside the labels, to set beside another's."""

    @field_validator("metrics")
    @classmethod
    def _null_where_not_finite(cls, metrics: dict[str, float | None]) -> dict[str, float | None]:
        return {k: v if v is not None and math.isfinite(v) else None for k, v in metrics.items()}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        return "\n".join(line for line in (self.finding, *self.causes) if line)

    @property
    def id(self) -> str:
        """The name that `-k` matches."""
        return "::".join(part for part in (self.model, self.check, self.image) if part is not None)

    @property
    def ok(self) -> bool:
        return self.status in ("pass", "skip")


class Note(FrozenModel):
    """Something to know about a loaded model."""

    reason: NoteReason
    text: str
    general: str | None = None
    """Only in stored reports."""


class ModelInfo(FrozenModel):
    """A model that was loaded."""

    suite: str
    name: str
    source: str
    parameters: int | None
    size: int
    width: int | None = None
    """Where the input is not square; `size` is then its height."""
    golden_of: str | None = None
    notes: tuple[str, ...] = ()
    """Such as which part of a checkpoint was loaded, or that preprocessing was assumed."""
    note_details: tuple[Note, ...] = ()
    """The same notes, each with its reason."""
    checkpoint: str | None = None
    """The file or folder that its weights came from."""
    checkpoint_of: str | None = None
    """The model that it stands in for, in a sweep or a grade."""
    step: int | None = None
    """Of training, where the checkpoint or the caller gives it."""
    images_sha256: str | None = None
    teacher_sha256: str | None = None
    file_bytes: int | None = None
    seconds_per_image: float | None = None
    """With `file_bytes`, measured only for a scorecard."""
    timing_noise: float = 0


class Panel(FrozenModel):
    """How one model saw one image. Made only on request, for the HTML page."""

    suite: str
    model: str
    image: str
    jpeg: bytes
    """The model's input, at most 224 px a side."""
    region: tuple[float, float] = (1.0, 1.0)
    """The centred part of the image that the model sees, as shares of its height and width."""
    rows: int = 0
    columns: int = 0
    components: bytes = b""
    """int8 `(rows * columns, k)`: the centred patches on their k leading principal axes."""
    scales: tuple[float, ...] = ()
    """k factors that turn each column of `components` back into feature units."""


class Card(FrozenModel):
    """One model's scores and verdict: a row of a scorecard, a ranking or a history."""

    suite: str = ""
    model: str
    role: Role = "student"
    verdict: Literal["pass", "fail", "error"] | None = None
    """Only a student has one."""
    problem: str | None = None
    caveat: str | None = None
    scores: dict[str, Score] = {}
    main_score: str | None = None
    """The score that gave its verdict."""
    earlier: bool = False
    """It is an earlier epoch of a run, whose exit status is that of its export."""
    limits: dict[str, float] = {}
    """The floor that applied to each score."""
    baseline: dict[str, float] = {}
    """What a ratchet held each score to."""
    change: dict[str, Score] = {}
    """Each score less the reference's or the baseline's, with its paired interval."""
    lost: int | None = None
    gained: int | None = None
    """The objects, or the images, that only the reference gets right; that only this model does."""
    remark: str | None = None
    """How it falls short of the best model beside it, which does not change its verdict."""
    place: int | None = None
    """1 is the best; None where the model could not be scored, or the models not be compared."""
    tied: bool = False
    """It is one of several that the images cannot separate from the best, so none has won."""
    collapse: str | None = None
    """How its output has collapsed, or that it is not finite."""
    untrained: bool = False
    parameters: int | None = None
    file_bytes: int | None = None
    seconds_per_image: float | None = None
    timing_noise: float = 0
    """How much longer its slowest timed pass took than its quickest, as a share."""
    checkpoint: str | None = None
    checkpoint_of: str | None = None
    step: int | None = None
    images_sha256: str | None = None
    teacher_sha256: str | None = None
    architecture: tuple[object, ...] | None = Field(default=None, exclude=True, repr=False)
    figures: dict[str, float] = Field(default={}, exclude=True, repr=False)
    """Numbers besides its scores that the verdict reads, such as how many images are distinct."""

    @property
    def name(self) -> str:
        return self.model

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


class HistoryEntry(Card):
    """A card as a line of `--history`, with when and where it was made."""

    verdict: Literal["pass", "fail", "error"]
    time: str
    commit: str | None = None
    checkpoint_sha256: str | None = None
    watch: str | None = None
    """Names the suite and files of the watcher that wrote it, so that it can resume."""
    new_run: bool = False
    """That watcher's earlier entries are of another training run."""


class Shard(FrozenModel):
    index: int
    """Counted from 1."""
    count: int
    plan: str
    """A digest of the whole plan, so that shards of different runs are never joined."""
    inputs: dict[str, str] = {}
    """What else the shards of one run share, such as the precision and each checkpoint's digest."""


class Report(FrozenModel):
    """Everything that one command found."""

    command: Literal["run", "record", "sweep", "compare", "grade"] = "run"
    results: tuple[Result, ...] = ()
    models: tuple[ModelInfo, ...] = ()
    panels: tuple[Panel, ...] = ()
    scorecard: tuple[Card, ...] = ()
    main_score: str | None = None
    """The score that ranks the scorecard's students."""
    best: str | None = None
    """The first of the students that pass."""
    conclusion: tuple[str, ...] = ()
    """What the scorecard shows, in sentences."""
    comments: tuple[str, ...] | None = Field(default=None, exclude=True, repr=False)
    """The conclusion, without the verdicts that a report gives from the results."""
    reference_results: tuple[Result, ...] = Field(default=(), exclude=True, repr=False)
    """The scores of reference models, such as baselines. They never set the exit status."""
    history: tuple[HistoryEntry, ...] = Field(default=(), exclude=True, repr=False)
    """Earlier runs and this one, for the page to draw."""
    environment: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    """Remarks on the whole run, such as unused goldens or a slow precision."""
    caveats: tuple[str, ...] = ()
    """What the run left out that no result shows, as clauses for the headline."""
    deselected: dict[str, int] = {}
    """For each suite's name, how many of its checks the selection left out."""
    students: tuple[tuple[str, str], ...] = ()
    """The suite and name of each selected model that has a teacher."""
    invocations: dict[str, tuple[str, ...]] = {}
    """For each suite's name, the arguments that select it again: its path, then any flags."""
    seconds: float = 0.0
    interrupted: bool = False
    shard: Shard | None = None

    @property
    def graded(self) -> list[Card]:
        return [card for card in self.scorecard if card.role == "student"]

    @property
    def reference(self) -> Card | None:
        """The first model of a `compare` of whole models."""
        return next((card for card in self.scorecard if card.role == "reference"), None)

    @property
    def of_whole_models(self) -> bool:
        """Whether `grade` or `compare` judged its models by their own predictions alone."""
        own = all(result.check in ("accuracy", "agreement") for result in self.results)
        return own and self.command in ("grade", "compare")

    @property
    def earlier(self) -> set[str]:
        """The epochs before a run's export, which are shown and never set the exit status."""
        return {card.model for card in self.scorecard if card.earlier}

    @property
    def ranking(self) -> list[Card]:
        """The students of a `sweep` or a `compare`, in the order given."""
        return self.graded if self.command in ("sweep", "compare") else []

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(result.status for result in self.results)
        return {status: found[status] for status in get_args(Status)}

    @property
    def exit_code(self) -> int:
        """0: all that ran passed; 1: a check failed; 2: unreadable input, or nothing ran."""
        if self.interrupted:
            return 130
        if self.scorecard:
            deciding = [card for card in self.graded if not card.earlier]
            # Early checkpoints are expected to fall short, but each must load.
            choosing = bool(self.ranking) and all(card.scores for card in deciding)
            choosing = choosing and self.reference is None
            return exit_status([card.verdict for card in deciding], any_will_do=choosing)
        statuses = {result.status for result in self.results}
        # A shard may draw nothing but skips; `merge` then judges the whole.
        return exit_status(statuses | {"pass"} if self.shard and self.shard.count > 1 else statuses)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `report` holds the verdicts that were reached."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report
