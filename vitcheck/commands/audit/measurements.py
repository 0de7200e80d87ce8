"""The measured metrics, and the verdicts that other limits would have given on them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from vitcheck.results import Result

Limit = tuple[str, str]
"""A check, and one of its thresholds."""
Setting = tuple[str, str | None]
"""A check, and the conditions that choose its default limits."""


def sign(threshold: str) -> int:
    """1 where a larger value is worse, -1 where a smaller one is."""
    return 1 if threshold.startswith("max_") else -1


@dataclass
class CheckMeasurement:
    """One check's results on all the images that were judged under the same conditions."""

    check: str
    conditions: str | None
    worst: dict[str, float] = field(default_factory=dict)
    """Under `min_x` the least value of the metric `x`, and under `max_x` the greatest."""
    thresholds: dict[str, float] = field(default_factory=dict)
    fails_regardless: bool = False
    """It fails whatever the limits: changed pixels, another shape, or no finite output."""

    def add(self, result: Result) -> None:
        for metric, value in result.metrics.items():
            for name, pick in ((f"min_{metric}", min), (f"max_{metric}", max)):
                number = sign(name) * math.inf if value is None else value
                self.worst[name] = pick(number, self.worst.get(name, number))
        self.thresholds |= result.thresholds
        changed_pixels = result.reason == "input_changed"
        self.fails_regardless |= not result.ok and (
            changed_pixels or not self.breaks(result.thresholds)
        )

    def breaks(self, limits: Mapping[str, float]) -> list[str]:
        return [
            name
            for name, limit in limits.items()
            if name in self.worst and sign(name) * self.worst[name] > sign(name) * limit
        ]


def from_results(results: Iterable[Result]) -> list[CheckMeasurement]:
    """An error is no verdict, so it leaves no measurement."""
    found: dict[Setting, CheckMeasurement] = {}
    for result in results:
        if result.status not in ("error", "skip"):
            key = result.check, result.conditions
            found.setdefault(key, CheckMeasurement(*key)).add(result)
    return list(found.values())


@dataclass(frozen=True)
class ProposedSuite:
    """A suite as advice would leave it."""

    checks: frozenset[str]
    edits: Mapping[Limit, float | None] = field(default_factory=dict)
    """New values, which hold under all conditions; None restores the default."""


UNCHANGED = "unchanged"


@dataclass
class Measurements:
    """The measurements of one model, by change. The unchanged model counts as a harmless change."""

    harmless: dict[str, list[CheckMeasurement]] = field(default_factory=dict)
    faults: dict[str, list[CheckMeasurement]] = field(default_factory=dict)
    """Only those that changed the output."""
    defaults: dict[Setting, dict[str, float]] = field(default_factory=dict)

    def broken(self, measurement: CheckMeasurement, plan: ProposedSuite) -> list[str]:
        """The limits that it would break in that suite."""
        limits = dict(measurement.thresholds)
        default = self.defaults.get((measurement.check, measurement.conditions), limits.copy())
        for (check, name), value in plan.edits.items():
            if check == measurement.check:
                limits.pop(name, None)
                if (new := default.get(name) if value is None else value) is not None:
                    limits[name] = new
        return measurement.breaks(limits)

    def failing(self, found: Iterable[CheckMeasurement], plan: ProposedSuite) -> set[str]:
        judged = (each for each in found if each.check in plan.checks)
        return {each.check for each in judged if each.fails_regardless or self.broken(each, plan)}

    def problems(self, plan: ProposedSuite) -> set[str]:
        """The false alarms and the misses."""
        alarms = {change for change, found in self.harmless.items() if self.failing(found, plan)}
        return alarms | self.misses(plan)

    def misses(self, plan: ProposedSuite) -> set[str]:
        always_failing = self.failing(self.harmless[UNCHANGED], plan)
        return {
            change
            for change, found in self.faults.items()
            if not self.failing(found, plan) - always_failing
        }

    def origin(self, limit: Limit, golden: bool) -> float | None:
        """Where a metric's movement is counted from: a perfect match, or the unchanged model."""
        if golden:
            return 0.0 if sign(limit[1]) > 0 else 1.0
        return worst_values(self.harmless, limit).get(UNCHANGED)


def worst_values(changes: Mapping[str, list[CheckMeasurement]], limit: Limit) -> dict[str, float]:
    """Each change's worst value of a limit's metric."""
    found: dict[str, float] = {}
    pick = max if sign(limit[1]) > 0 else min
    for change, measurement in measuring(changes, limit):
        value = measurement.worst[limit[1]]
        found[change] = pick(value, found.get(change, value))
    return found


def measuring(
    changes: Mapping[str, list[CheckMeasurement]], limit: Limit
) -> Iterator[tuple[str, CheckMeasurement]]:
    """The measurements whose verdict that limit could decide."""
    for change, found in changes.items():
        for each in found:
            if each.check == limit[0] and limit[1] in each.worst and not each.fails_regardless:
                yield change, each
