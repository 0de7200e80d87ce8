"""Finding edits that mend misses and false alarms. Each is tried on the measured metrics."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from vitcheck.commands.audit import thresholds
from vitcheck.commands.audit.measurements import (
    Limit,
    Measurements,
    ProposedSuite,
    measuring,
    sign,
    worst_values,
)
from vitcheck.results.audit import SuggestedEdits, SuiteEdit
from vitcheck.spec import CheckSpec

LEAST_ROOM = 2.0
"""A limit in a narrower gap would fail on the next machine."""
LEAST_MOVE = 1e-5
"""A metric that a fault moves less than this share of its size cannot be told from rounding."""


def find(
    measured: Measurements, checks: Mapping[str, CheckSpec], extra: Collection[str]
) -> SuggestedEdits:
    """`extra` are those of `checks` that were measured although the suite lacks them."""
    search = _EditSearch(measured, checks)
    start = ProposedSuite(frozenset(checks.keys() - set(extra)))
    golden = [name for name, check in checks.items() if check.kind == "golden"]

    # Defaults come first, because they follow the conditions; a stated limit holds under all.
    plan = search.tighten(search.restore(search.loosen(start)), golden)
    added: list[str] = []
    for name in extra:
        wider = search.tighten(search.loosen(replace(plan, checks=plan.checks | {name})), golden)
        if measured.problems(wider) < measured.problems(plan):
            plan, added = wider, [*added, name]
    # Last, as such a limit fits these weights only, and those checks are meant for new ones.
    plan = search.prune(search.tighten(plan, checks.keys() - set(golden)))

    before, after = measured.problems(start), measured.problems(plan)
    order = [*measured.faults, *measured.harmless]
    return SuggestedEdits(
        edits=(
            *(SuiteEdit(check=name) for name in added),
            *(SuiteEdit(check=c, threshold=t, value=value) for (c, t), value in plan.edits.items()),
        ),
        mended=tuple(change for change in order if change in before - after),
        remaining=tuple(change for change in order if change in after),
    )


class _EditSearch:
    def __init__(self, measured: Measurements, checks: Mapping[str, CheckSpec]) -> None:
        self.measured, self.checks = measured, checks
        self.problems = measured.problems

    def limits(self, names: Iterable[str]) -> list[Limit]:
        """Those that applied, and those that gate only on request."""
        harmless = self.measured.harmless
        return [
            (name, threshold)
            for name in sorted(names)
            for threshold, value in self.checks[name].options
            if any(
                value is None or threshold in measurement.thresholds
                for _, measurement in measuring(harmless, (name, threshold))
            )
        ]

    def false_alarm(self, plan: ProposedSuite, limit: Limit) -> bool:
        """Whether a harmless change breaks this limit."""
        harmless = measuring(self.measured.harmless, limit)
        return any(limit[1] in self.measured.broken(each, plan) for _, each in harmless)

    def moves(self, limit: Limit) -> tuple[float, float, dict[str, float]] | None:
        """The metric's origin, and how far from it the worst harmless change and each fault lie."""
        measured, direction = self.measured, sign(limit[1])
        origin = measured.origin(limit, self.checks[limit[0]].kind == "golden")
        if origin is None:
            return None
        harmless, faults = (
            {change: direction * (v - origin) for change, v in worst_values(changes, limit).items()}
            for changes in (measured.harmless, measured.faults)
        )
        return origin, max(map(abs, harmless.values())), faults

    def between(self, limit: Limit, origin: float, near: float, far: float) -> float | None:
        """The shortest valid number well inside those two distances from the origin."""
        direction, ratio = sign(limit[1]), far / near
        for digits in range(1, 12):
            value = float(f"{origin + direction * near * ratio**0.5:.{digits}g}")
            inside = near * ratio**0.25 <= direction * (value - origin) <= near * ratio**0.75
            if inside and thresholds.accepts(self.checks[limit[0]], limit[1], value):
                return value
        return None

    def loosen(self, plan: ProposedSuite) -> ProposedSuite:
        """End every false alarm that a limit causes."""
        for limit in self.limits(plan.checks):
            if not self.false_alarm(plan, limit):
                continue
            default = _with(plan, limit, None)
            stated = limit[1] in thresholds.stated(self.checks[limit[0]])
            if stated and not self.false_alarm(default, limit):
                plan = default
            elif (found := self.moves(limit)) and 0 < found[1] < math.inf:
                origin, harmless, _ = found
                # The smaller steps are for a metric that is near the end of its range.
                values = (self.between(limit, origin, harmless, harmless * n) for n in (4, 1.1))
                if (value := next((v for v in values if v is not None), None)) is not None:
                    plan = _with(plan, limit, value)
        return plan

    def restore(self, plan: ProposedSuite) -> ProposedSuite:
        """Give up each stated limit whose default alone would catch something that is missed."""
        before, restored = self.problems(plan), plan
        for name in sorted(plan.checks):
            for threshold in thresholds.stated(self.checks[name]):
                if self.problems(_with(plan, (name, threshold), None)) < before:
                    candidate = _with(restored, (name, threshold), None)
                    if self.problems(candidate) <= self.problems(restored):
                        restored = candidate
        return restored

    def tighter(self, plan: ProposedSuite, limit: Limit) -> Iterator[tuple[float, ProposedSuite]]:
        """The plan with this limit just inside the mildest miss that it can catch, and its room."""
        if not (found := self.moves(limit)):
            return
        origin, harmless, faults = found
        least = max(LEAST_ROOM * harmless, LEAST_MOVE * max(1, abs(origin)))
        missed = [faults.get(change, 0) for change in self.measured.misses(plan)]
        if fault := min((far for far in missed if least < far < math.inf), default=None):
            value = self.between(limit, origin, max(harmless, fault / 9), fault)
            if value is not None:
                yield fault / least, _with(plan, limit, value)

    def tighten(self, plan: ProposedSuite, names: Iterable[str]) -> ProposedSuite:
        """Set the limit that mends the most, with the most room, until none mends anything."""
        limits = self.limits(plan.checks.intersection(names))
        while before := self.problems(plan):
            tried = [
                (len(after), -room, candidate)
                for limit in limits
                for room, candidate in self.tighter(plan, limit)
                if (after := self.problems(candidate)) < before
            ]
            if not tried:
                break
            plan = min(tried, key=lambda each: each[:2])[2]
        return plan

    def prune(self, plan: ProposedSuite) -> ProposedSuite:
        """Drop the numbers that later edits made needless."""
        for limit, value in list(plan.edits.items()):
            shorter = replace(plan, edits={k: v for k, v in plan.edits.items() if k != limit})
            if value is not None and self.problems(shorter) <= self.problems(plan):
                plan = shorter
        return plan


def _with(plan: ProposedSuite, limit: Limit, value: float | None) -> ProposedSuite:
    return replace(plan, edits={**plan.edits, limit: value})
