"""The numbers behind the charts, shared by the terminal and the HTML page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from vitcheck.results import LayerDeviation, Prediction

_SHORT = {"input": "in", "embedding": "emb", "features": "out"}
_NOISE = 1e-7  # the rounding of fp32: nothing below it is worth an axis


@dataclass(frozen=True)
class DepthScale:
    """A log axis from `10 ** low` to `10 ** high`."""

    low: int
    high: int

    @classmethod
    def of(cls, depth: Sequence[LayerDeviation]) -> DepthScale:
        errors = [s.error for s in depth if s.error is not None and math.isfinite(s.error)]
        powers = [math.log10(max(error, _NOISE)) for error in errors] or [0.0]
        high = math.ceil(max(powers))
        return cls(min(math.floor(min(powers)), high - 2), high)

    def height(self, error: float | None) -> float:
        """From 0 to 1; an error that is not finite is off the top."""
        if error is None or not math.isfinite(error):
            return 1.0
        if error <= 0:
            return 0.0
        return max(0.0, (math.log10(error) - self.low) / (self.high - self.low))


def power_of_ten(power: int) -> str:
    return f"{10.0**power:g}" if -2 <= power <= 3 else f"1e{power}"


def depth_subject(depth: Sequence[LayerDeviation]) -> str:
    """Which input the errors were measured on."""
    return (
        "the canary, a fixed synthetic input"
        if any(stage.on_canary for stage in depth)
        else "this image"
    )


def stage_label(stage: LayerDeviation) -> str:
    return _SHORT.get(stage.name, stage.name.removeprefix("block "))


@dataclass(frozen=True)
class ClassProbability:
    """One class's probability; None on the side whose top k lacks the class."""

    label: str
    golden: float | None
    new: float | None


def class_probabilities(
    golden: Sequence[Prediction], new: Sequence[Prediction]
) -> list[ClassProbability]:
    """The golden's classes in its order, then those that only the new top k has."""
    before = {p.index: p.probability for p in golden}
    after = {p.index: p.probability for p in new}
    labels = {p.index: p.label for p in (*golden, *new)}
    renamed = {p.index: p.label for p in golden if p.label != labels[p.index]}
    return [
        ClassProbability(
            f"{renamed[i]} -> {label}" if i in renamed else label, before.get(i), after.get(i)
        )
        for i, label in labels.items()
    ]


def share(probability: float | None) -> float:
    """The length of a probability's bar, from 0 to 1."""
    if probability is None or not math.isfinite(probability):
        return 0.0
    return min(max(probability, 0.0), 1.0)


def probability_text(probability: float | None) -> str:
    if probability is None:
        return "-"
    return f"{probability:.3f}" if math.isfinite(probability) else "n/a"
