"""Names and numbers, worded alike in every report."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from vitcheck.results import ModelInfo, PatchDeviation, Result
from vitcheck.spec.recipe import size_text
from vitcheck.text import counted as counted
from vitcheck.text import listed as listed

# Controls can drive a terminal and are illegal in XML, as are surrogates and the last two;
# the direction overrides would reorder the text around a name.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """One line in which each control character is spelled out, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def lines(text: str) -> list[str]:
    """The printable lines of a message."""
    return [printable(line) for line in text.split("\n") if line.strip()]


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "n/a"
    if abs(value) >= 100:
        return f"{value:.0f}" if abs(value) < 1e6 else f"{value:.2e}"
    # An SSIM of 0.9996 must not read as 1.
    return f"{value:.5g}" if 0.99 < abs(value) < 1 else f"{value:.3g}"


def score(value: float | None) -> str:
    """With a fixed number of decimals, so that a column of scores lines up."""
    return f"{value:.3f}" if value is not None and abs(value) < 10 else number(value)


def parameters(count: int) -> str:
    """`22056576` is `22.1M`."""
    for unit, size in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}"
    return str(count)


def tail(name: str, room: int) -> str:
    """A long name keeps its end, which names the checkpoint."""
    return name if len(name) <= room else f"...{name[3 - room :]}"


def whom(names: Iterable[str]) -> str:
    """Before a note. Long names, such as those of a run's epochs, mostly repeat one path."""
    unique = list(dict.fromkeys(names))
    return listed(unique, 3 if sum(map(len, unique[:3])) <= 30 else 1)


def title(result: Result) -> str:
    return " / ".join(part for part in (result.model, result.image, result.check) if part)


def model_facts(model: ModelInfo) -> str:
    size = [] if model.parameters is None else [f"{parameters(model.parameters)} parameters"]
    source = [] if model.source == model.name else [model.source]
    return ", ".join([*source, *size, f"{size_text(model.size, model.width)} px"])


def limits(result: Result, metric: str) -> str:
    """The limits on a metric, such as `min 0.99`; empty if it has none."""
    return ", ".join(
        f"{side} {number(result.thresholds[f'{side}_{metric}'])}"
        for side in ("min", "max")
        if f"{side}_{metric}" in result.thresholds
    )


def metrics(result: Result) -> str:
    """Every metric of a result, each beside its limits."""
    return ", ".join(
        f"{name} {number(value)}" + (f" ({limit})" if (limit := limits(result, name)) else "")
        for name, value in result.metrics.items()
    )


def broken(result: Result) -> list[str]:
    """The metrics that are beyond a limit."""
    return [
        name
        for name, value in result.metrics.items()
        if limits(result, name)
        and (
            value is None
            or value < result.thresholds.get(f"min_{name}", -math.inf)
            or value > result.thresholds.get(f"max_{name}", math.inf)
        )
    ]


def readings(result: Result) -> dict[str, str]:
    """Each metric's value, with its interval, its change from the baseline and its limits."""
    values, found = result.metrics, {}
    for name, value in values.items():
        stem, _, end = name.rpartition("_")
        if stem in values and end in ("low", "high", "change") and not limits(result, name):
            continue
        remarks = []
        if f"{name}_low" in values or f"{name}_high" in values:
            low, high = (number(values.get(f"{name}_{end}")) for end in ("low", "high"))
            remarks.append(f"95% interval {low} to {high}")
        if (change := values.get(f"{name}_change")) is not None:
            remarks.append(f"{change:+.3f} from the baseline")
        remarks += filter(None, [limits(result, name)])
        found[name] = f"{number(value)} ({'; '.join(remarks)})" if remarks else number(value)
    return found


def finding(result: Result) -> str:
    """The result's finding, with the tolerance that applied."""
    if result.conditions and result.finding:
        return f"{result.finding} ({result.conditions})"
    return result.finding


def worst_patches(patches: Iterable[PatchDeviation]) -> str:
    places = ", ".join(f"({p.row}, {p.column}) {number(p.error)}" for p in patches)
    return f"Worst patches (row, column): {places}"
