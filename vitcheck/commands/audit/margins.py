"""For each threshold: the worst harmless value, the mildest fault, and the room between them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from vitcheck.commands.audit.measurements import (
    UNCHANGED,
    Limit,
    Measurements,
    measuring,
    sign,
    worst_values,
)
from vitcheck.results.audit import ExtremeValue, ThresholdMargin
from vitcheck.spec import CheckSpec

ROUNDING = 1e-6
"""A metric that moves by less than this share of its size has not moved."""


def margins(measured: Measurements, checks: Iterable[CheckSpec]) -> Iterator[ThresholdMargin]:
    everything = [*measured.harmless.values(), *measured.faults.values()]
    for check in checks:
        own = [each for found in everything for each in found if each.check == check.name]
        for name in dict.fromkeys(name for each in own for name in each.thresholds):
            yield from _of_limit(measured, (check.name, name), check.kind == "golden")


def _of_limit(measured: Measurements, limit: Limit, golden: bool) -> Iterator[ThresholdMargin]:
    name, origin = limit[1], measured.origin(limit, golden)
    if origin is None:
        return

    def moved(value: float) -> float:
        return sign(name) * (value - origin)

    unchanged = moved(worst_values(measured.harmless, limit).get(UNCHANGED, origin))
    faults = [
        ExtremeValue(change=change, value=value)
        for change, value in worst_values(measured.faults, limit).items()
        if unchanged + ROUNDING * max(1, abs(origin)) < moved(value) < math.inf
    ]
    mildest = min(faults, key=lambda each: moved(each.value), default=None)
    harmless = [pair for pair in measuring(measured.harmless, limit) if name in pair[1].thresholds]
    for value in sorted({each.thresholds[name] for _, each in harmless}, key=moved):
        under = [(change, each) for change, each in harmless if each.thresholds[name] == value]
        extremes = [ExtremeValue(change=change, value=each.worst[name]) for change, each in under]
        # A harmless change that happens to improve a score shows how far it can stray.
        harmless_shift = max(ROUNDING * abs(origin), *(abs(moved(each.value)) for each in extremes))
        yield ThresholdMargin(
            check=limit[0],
            threshold=name,
            limit=value,
            conditions=tuple(
                dict.fromkeys(each.conditions for _, each in under if each.conditions)
            ),
            worst_harmless=max(extremes, key=lambda each: moved(each.value)),
            mildest_fault=mildest,
            room=(moved(mildest.value) / harmless_shift if harmless_shift else math.inf)
            if mildest
            else None,
            faults=len(faults),
            catches=sum(moved(each.value) > moved(value) for each in faults),
        )
