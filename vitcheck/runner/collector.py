"""One model's verdicts, as they are reached."""

from __future__ import annotations

from collections.abc import Iterable

from vitcheck.results import Panel, Result, Status
from vitcheck.runner.plan import PlannedCheck

Key = tuple[str, str | None]


class ResultCollector:
    """An item that is neither open nor judged does not apply to the model."""

    def __init__(self, items: Iterable[PlannedCheck]) -> None:
        self.open = {item.key: item for item in items}
        self.results: dict[Key, Result] = {}
        self.panels: list[Panel] = []
        self.unsound: list[str] = []
        """The checks that stand in the way of recording."""
        self._order = list(self.open)

    def settle(self, result: Result) -> None:
        if self.open.pop((result.check, result.image), None):
            self.results[result.check, result.image] = result

    def close(self, items: Iterable[PlannedCheck], status: Status, finding: str) -> None:
        for item in list(items):
            self.settle(item.result(status, finding))

    def verdicts(self, *, strict: bool) -> dict[Key, Result]:
        """In the suite's order."""
        found = {key: self.results[key] for key in self._order if key in self.results}
        for key, result in found.items():
            if strict and result.status == "skip":
                causes = (*result.causes, "With --strict, a skip is a failure.")
                found[key] = result.model_copy(update={"status": "fail", "causes": causes})
        return found

    def obstacle(self, *, force: bool) -> str | None:
        """Why nothing of this model may be recorded, if so."""
        if self.unsound and not force:
            checks = " and ".join(dict.fromkeys(self.unsound))
            return f"the model does not pass {checks}; --force overrides that"
        # With --force, only output that is not finite is still refused.
        if any(r.change == "refused" and r.status == "fail" for r in self.results.values()):
            return "some of the model's output is not finite"
        return None

    def withdraw(self, status: Status, why: str) -> None:
        """What was staged but not written must not be reported as recorded."""
        update = {"status": status, "finding": f"not recorded: {why}", "change": "refused"}
        for key, result in self.results.items():
            if result.change in ("new", "updated"):
                self.results[key] = result.model_copy(
                    update=update | {"causes": (), "evidence": None}
                )
