"""From the checks' results to what the audit calls them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from vitcheck.commands.audit.changes.base import Change
from vitcheck.reports.summary import by
from vitcheck.results import Result
from vitcheck.results.audit import (
    FP32_NOISE,
    ChangeResult,
    CheckOutcome,
    Outcome,
    UnchangedResult,
)

_NOT_RECORDED = "no golden could be recorded for it from the unchanged model"


def baselines(results: Iterable[Result]) -> list[UnchangedResult]:
    """Each check's worst result on the unchanged model."""
    found = []
    for check, group in by(results, lambda result: result.check).items():
        first = {result.status: result for result in reversed(group)}
        if "error" in first or "missing" in first:
            why = first["error"].message if "error" in first else _NOT_RECORDED
            found.append(UnchangedResult(check=check, status="error", message=why))
        elif failed := first.get("fail") or first.get("stale"):
            found.append(UnchangedResult(check=check, status="fail", message=failed.message))
        elif "skip" in first:
            found.append(UnchangedResult(check=check, status="skip", message=first["skip"].message))
        else:
            found.append(UnchangedResult(check=check, status="pass"))
    return found


def outcome_of(change: Change, outcome: Outcome, reason: str, **measured: Any) -> ChangeResult:
    return ChangeResult(
        change=change.name,
        kind=change.kind,
        description=change.description,
        outcome=outcome,
        reason=reason,
        **measured,
    )


def row(
    change: Change, results: Sequence[Result], effect: float, passing: Collection[str]
) -> ChangeResult:
    """Only the checks in `passing`, which pass on the unchanged model, have a say."""
    if_passing: Outcome = "passed" if change.harmless else "missed"
    if_failing: Outcome = "false alarm" if change.harmless else "caught"
    if not change.harmless and effect <= FP32_NOISE:
        if_passing = if_failing = "same output"
    cells = {}
    for check, group in by((r for r in results if r.check in passing), lambda r: r.check).items():
        errors = [result for result in group if result.status == "error"]
        if failed := [result for result in group if result.status in ("fail", "stale")]:
            cells[check] = CheckOutcome(outcome=if_failing, finding=_finding(failed[0]))
        elif errors:
            cells[check] = CheckOutcome(outcome="error", finding=_finding(errors[0]))
        else:
            cells[check] = CheckOutcome(outcome=if_passing)
    by_outcome = {cell.outcome: cell for cell in cells.values()}
    outcome: Outcome = (
        if_failing if if_failing in by_outcome else "error" if "error" in by_outcome else if_passing
    )
    reason = by_outcome["error"].finding if outcome == "error" else ""
    return outcome_of(change, outcome, reason, effect=effect, checks=cells)


def _finding(result: Result) -> str:
    return f"{result.image}: {result.finding}" if result.image else result.finding
