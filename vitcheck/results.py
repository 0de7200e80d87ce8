"""What a run gives back. Reports read these values and nothing else; all survive JSON."""

from __future__ import annotations

import math
from collections import Counter
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator

Status = Literal["pass", "fail", "missing", "stale", "skip", "error"]
Kind = Literal["golden", "absolute", "ratchet"]
RecordOutcome = Literal["new", "updated", "unchanged", "refused"]
Reason = Literal[
    "limit", "not_finite", "input_changed", "outputs_changed", "strict",  # fail
    "collapse", "worse_than_start", "unused_golden",  # fail
    "absolute_check_failed", "not_recorded",  # `record` did not write it
    "no_golden", "image_changed", "settings_changed", "corrected_reading",  # missing or stale
    "conditions_lost",  # stale
    "unavailable", "unsupported", "no_images", "too_few_images",  # skip or error
    "unreadable_image", "damaged_golden", "model_error", "teacher_error", "check_error",  # error
]  # fmt: skip
NoteReason = Literal["checkpoint", "assumed_preprocessing", "size", "precision", "image", "model"]


SCORES = {
    "image_fidelity": ("teacher", "image_fidelity"),
    "patch_fidelity": ("teacher", "patch_fidelity"),
    "mean_patch_fidelity": ("teacher", "mean_patch_fidelity"),
    "knn_accuracy": ("knn", "accuracy"),
    "knn_retention": ("knn", "retention"),
    "linear_accuracy": ("linear", "accuracy"),
    "linear_retention": ("linear", "retention"),
    "miou": ("segmentation", "miou"),
    "miou_retention": ("segmentation", "retention"),
}
"""Each score of a scorecard, as a check and one of its metrics."""


class FrozenModel(BaseModel):
    """An immutable record whose bytes travel through JSON as base64."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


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


class Evidence(FrozenModel):
    """What a report can draw for one result. Any part may be absent."""

    golden: PatchMap | None = None
    """The map that was expected: the golden's or, for `teacher`, the teacher's."""
    new: PatchMap | None = None
    difference: PatchMap | None = None
    """In the colours of `vitcheck.core.difference_scale`."""
    golden_predictions: tuple[Prediction, ...] = ()
    depth: tuple[LayerDeviation, ...] = ()
    begins: str | None = None
    """The name of the stage where the change begins, if the evidence shows one."""
    worst_patches: tuple[PatchDeviation, ...] = ()
    examples: tuple[Example, ...] = ()
    classes: tuple[ClassScore, ...] = ()
    confusion: tuple[tuple[int, ...], ...] = ()
    """Counts by true class (rows) and predicted class, in the order of `classes`."""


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
    predictions: tuple[Prediction, ...] | None = None
    evidence: Evidence | None = None
    change: RecordOutcome | None = None
    """What `record` did with this result's golden."""
    caveat: str | None = None
    """What a passing result does not vouch for, as a clause for the report's headline."""
    needs_force: bool = False
    """The baseline is stale, and only `record --force` may replace it."""
    per_image: dict[str, dict[str, float]] = Field(default={}, exclude=True, repr=False)
    """For paired tests: each score's value by image id. Their mean is the score, or near it."""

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
    """The text without the file's name, for checkpoints to share; empty if that leaves nothing."""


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


class RankingRow(FrozenModel):
    """One row of a `sweep` or `compare` table. Rows keep the order of training."""

    name: str
    scores: dict[str, float | None]
    """The table's columns, named `<check>.<metric>`; higher is better in each."""
    passed: bool
    place: int | None
    """1 is the best; None where the model could not be scored, or the models not be compared."""
    tied: bool = False
    """It is one of several that the images cannot separate from the best, so none has won."""


class Score(FrozenModel):
    """With its 95% interval over images."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, result: Result, metric: str) -> Score | None:
        value, low, high = (result.metrics.get(metric + end) for end in ("", "_low", "_high"))
        return None if value is None else cls(value=value, low=low, high=high)


class HistoryEntry(FrozenModel):
    """One model in one run: a line of `--history`."""

    time: str
    suite: str
    model: str
    verdict: Literal["pass", "fail", "error"]
    scores: dict[str, Score] = {}
    baseline: dict[str, float] = {}
    """What a ratchet held each score to."""
    checkpoint: str | None = None
    checkpoint_sha256: str | None = None
    step: int | None = None
    commit: str | None = None
    images_sha256: str | None = None
    teacher_sha256: str | None = None
    problem: str | None = None
    caveat: str | None = None
    collapse: str | None = None
    """How its output has collapsed, or that it is not finite."""
    untrained: bool = False
    watch: str | None = None
    """Names the suite and files of the watcher that wrote it, so that it can resume."""
    new_run: bool = False
    """That watcher's earlier entries are of another training run."""


class ScorecardRow(FrozenModel):
    model: str
    role: Literal["student", "teacher", "baseline", "untrained"]
    verdict: Literal["pass", "fail"] | None = None
    """None for a model that is not graded."""
    parameters: int | None = None
    file_bytes: int | None = None
    seconds_per_image: float | None = None
    scores: dict[str, Score] = {}
    limits: dict[str, float] = {}
    """The floor that applied to each score."""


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
    ranking: tuple[RankingRow, ...] = ()
    scorecard: tuple[ScorecardRow, ...] = ()
    conclusion: tuple[str, ...] = ()
    """What the scorecard shows, in sentences."""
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
    def counts(self) -> dict[str, int]:
        found = Counter(result.status for result in self.results)
        return {status: found[status] for status in get_args(Status)}

    @property
    def exit_code(self) -> int:
        """0: all that ran passed; 1: a check failed; 2: unreadable input, or nothing ran."""
        counts = self.counts
        if self.interrupted:
            return 130
        if counts["error"]:
            return 2
        if self.ranking:  # early checkpoints are expected to fail; the best one must not
            return 0 if any(rank.passed for rank in self.ranking) else 1
        if counts["fail"] or counts["missing"] or counts["stale"]:
            return 1
        # A shard may draw nothing but skips; `merge` then judges the whole.
        return 0 if counts["pass"] or (self.shard and self.shard.count > 1) else 2

    @property
    def ok(self) -> bool:
        return self.exit_code == 0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `report` holds the verdicts that were reached."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report
