"""What `audit` gives back. Its reports read these values and nothing else."""

from __future__ import annotations

from collections import Counter
from typing import Literal, get_args

from vitcheck.results import FrozenModel, ModelInfo

Outcome = Literal[
    "caught", "missed", "same output", "passed", "false alarm", "not applicable", "error"
]

# Other kernels, threads and batches move an output by a few 1e-6: docs/evidence.md.
FP32_NOISE = 1e-4
"""A fault that moves no output by more than this relative error has left the output the same."""


class CheckOutcome(FrozenModel):
    """What one check made of one change, over all its images."""

    outcome: Outcome
    finding: str = ""
    """From the first image that did not pass."""


class ChangeResult(FrozenModel):
    """One change to one model."""

    change: str
    kind: str
    """The family of faults, or `harmless`."""
    description: str
    outcome: Outcome
    effect: float | None = None
    """The largest relative error of a full output on any image; infinite if it has no measure."""
    reason: str = ""
    """Why it does not apply, or what the error was."""
    checks: dict[str, CheckOutcome] = {}


class UnchangedResult(FrozenModel):
    """One check on the unchanged model. Only one that passes can catch anything."""

    check: str
    status: Literal["pass", "fail", "skip", "error"]
    message: str = ""


class ExtremeValue(FrozenModel):
    change: str
    value: float


class ThresholdMargin(FrozenModel):
    """One limit between the harmless changes and the faults. A default has one for each width."""

    check: str
    threshold: str
    limit: float
    conditions: tuple[str, ...]
    """Where this value of the limit applied."""
    worst_harmless: ExtremeValue
    mildest_fault: ExtremeValue | None
    """Of those that move the metric at all, and that only a threshold can catch."""
    room: float | None
    """How many times further the mildest fault moves the metric; below 1 no limit parts them."""
    faults: int
    """How many such faults there are."""
    catches: int
    """How many of them lie beyond the limit."""


class SuiteEdit(FrozenModel):
    """A line of the advice: a limit to set or (None) to restore, or a check to add."""

    check: str
    threshold: str | None = None
    value: float | None = None


class SuggestedEdits(FrozenModel):
    edits: tuple[SuiteEdit, ...] = ()
    mended: tuple[str, ...] = ()
    """The misses and false alarms that the edits end, by the measured metrics."""
    remaining: tuple[str, ...] = ()
    """Those that no threshold mends."""


class ModelAudit(FrozenModel):
    name: str
    info: ModelInfo | None = None
    """None if it did not load."""
    baseline: tuple[UnchangedResult, ...] = ()
    rows: tuple[ChangeResult, ...] = ()
    margins: tuple[ThresholdMargin, ...] = ()
    remedy: SuggestedEdits | None = None

    def named(self, outcome: Outcome) -> list[str]:
        return [row.change for row in self.rows if row.outcome == outcome]


class YamlAdvice(FrozenModel):
    where: str
    yaml: str


class AuditReport(FrozenModel):
    """Everything that one audit found."""

    suite: str
    models: tuple[ModelAudit, ...] = ()
    advice: YamlAdvice | None = None
    fp32_noise: float = FP32_NOISE
    environment: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    seconds: float = 0.0

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(row.outcome for model in self.models for row in model.rows)
        return {outcome: found[outcome] for outcome in get_args(Outcome)}

    def baselines(self, status: str) -> int:
        """How many checks had this status on their unchanged model."""
        return sum(each.status == status for model in self.models for each in model.baseline)

    @property
    def exit_code(self) -> int:
        """0: no miss or false alarm; 1: one, or the unchanged model fails; 2: errors, or no run."""
        counts = self.counts
        if counts["error"] or self.baselines("error"):
            return 2
        if counts["missed"] or counts["false alarm"] or self.baselines("fail"):
            return 1
        return 0 if counts["caught"] or counts["passed"] else 2

    @property
    def ok(self) -> bool:
        return self.exit_code == 0
