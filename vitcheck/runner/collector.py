"""One model's verdicts, as they are reached."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from vitcheck.golden.policy import RecordingPolicy
from vitcheck.results import Panel, Reason, Result, Status
from vitcheck.runner.plan import PlannedCheck

Key = tuple[str, str | None]


class ResultCollector:
    """An item that is neither pending nor judged does not apply to the model."""

    def __init__(self, items: Iterable[PlannedCheck]) -> None:
        self.pending = {item.key: item for item in items}
        self.verdicts: dict[Key, Result] = {}
        self.measurements: dict[str, Any] = {}
        """By check, what it leaves for others to be set beside."""
        self.panels: list[Panel] = []
        self.recording: RecordingPolicy | None = None
        self.items = dict(self.pending)

    def add(self, result: Result) -> None:
        if self.pending.pop((result.check, result.image), None):
            self.verdicts[result.check, result.image] = result

    def add_all(
        self, items: Iterable[PlannedCheck], status: Status, reason: Reason, finding: str
    ) -> None:
        for item in list(items):
            self.add(item.result(status, finding, reason=reason))

    def results(self, *, strict: bool) -> dict[Key, Result]:
        """In the suite's order, as they are reported."""
        found = {key: self.verdicts[key] for key in self.items if key in self.verdicts}
        for key, result in found.items():
            found[key] = result = self.recording.reported(result) if self.recording else result
            if strict and result.status == "skip":
                causes = (*result.causes, "With --strict, a skip is a failure.")
                update = {"status": "fail", "reason": "strict", "causes": causes}
                found[key] = result.model_copy(update=update)
        return found
