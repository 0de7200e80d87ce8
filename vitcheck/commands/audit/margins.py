"""For each threshold: the worst harmless value, the mildest fault, and the room between them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from vitcheck.commands.audit.measurements import (
    UNCHANGED,
    CheckMeasurement,
    Limit,
    Measurements,
    measuring,
    sign,
)
from vitcheck.core.audit_results import ExtremeValue, ThresholdMargin
from vitcheck.core.spec import CheckSpec

ROUNDING = 1e-6
"""A metric that moves by less than this share of its size has not moved."""


def margins(evidence: Measurements, checks: Iterable[CheckSpec]) -> Iterator[ThresholdMargin]:
    everything = [*evidence.harmless.values(), *evidence.faults.values()]
    for check in checks:
        own = [reading for found in everything for reading in found if reading.check == check.name]
        for name in dict.fromkeys(name for reading in own for name in reading.thresholds):
            yield from _of_limit(evidence, (check.name, name), check.kind == "golden")


def _of_limit(evidence: Measurements, limit: Limit, golden: bool) -> Iterator[ThresholdMargin]:
    name, origin = limit[1], evidence.origin(limit, golden)
    if origin is None:
        return

    def moved(value: float) -> float:
        return sign(name) * (value - origin)

    still = moved(evidence.values(evidence.harmless, limit).get(UNCHANGED, origin))
    faults = [
        ExtremeValue(change=change, value=value)
        for change, value in evidence.values(evidence.faults, limit).items()
        if still + ROUNDING * max(1, abs(origin)) < moved(value) < math.inf
    ]
    mildest = min(faults, key=lambda each: moved(each.value), default=None)
    widths: dict[float, list[tuple[str, CheckMeasurement]]] = {}
    for change, reading in measuring(evidence.harmless, limit):
        if name in reading.thresholds:
            widths.setdefault(reading.thresholds[name], []).append((change, reading))
    for value in sorted(widths, key=moved):
        worst = max(
            (ExtremeValue(change=change, value=each.worst[name]) for change, each in widths[value]),
            key=lambda each: moved(each.value),
        )
        # A harmless change that happens to improve a score shows how far it can stray.
        strays = (abs(moved(each.worst[name])) for _, each in widths[value])
        reach = max(ROUNDING * abs(origin), *strays)
        yield ThresholdMargin(
            check=limit[0],
            threshold=name,
            limit=value,
            conditions=tuple(dict.fromkeys(r.conditions for _, r in widths[value] if r.conditions)),
            worst_harmless=worst,
            mildest_fault=mildest,
            room=(moved(mildest.value) / reach if reach else math.inf) if mildest else None,
            faults=len(faults),
            catches=sum(moved(each.value) > moved(value) for each in faults),
        )
