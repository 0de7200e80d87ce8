"""Results that share a cause, so that a report says it once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import zip_longest

from vitcheck.reports import words
from vitcheck.reports.summary import by
from vitcheck.results import GRAVEST_FIRST, Evidence, Prediction, Result


@dataclass(frozen=True)
class ResultGroup:
    """Results with one status and the same causes, the worst first."""

    results: list[Result]

    @property
    def worst(self) -> Result:
        return self.results[0]

    @property
    def alike(self) -> bool:
        """Whether several results say just the same, as when a model does not load."""
        said = {result.message for result in self.results}
        return len(self.results) > 1 and len(said) == 1 and not self.worst.evidence

    @property
    def title(self) -> str:
        if not self.alike:
            return words.title(self.worst)
        models = words.listed(result.model for result in self.results)
        checks = words.listed((result.check for result in self.results), most=8)
        images = list(dict.fromkeys(r.image for r in self.results if r.image is not None))
        where = [words.counted(len(images), "image")] if len(images) > 3 else images
        return " / ".join(part for part in (models, ", ".join(where), checks) if part)

    @property
    def others(self) -> list[Result]:
        """The results that the worst one does not speak for.

        The checks take turns, so that a short list shows the worst of each.
        """
        if self.alike:
            return []
        turns = zip_longest(*by(self.results, lambda result: result.check).values())
        return [result for turn in turns for result in turn if result][1:]

    @property
    def others_title(self) -> str:
        return f"{len(self.others)} more" + (" with this cause:" if self.worst.causes else ":")

    @property
    def evidence(self) -> Evidence:
        """The worst result's evidence, filled in from the other checks on the same image."""
        parts: dict[str, object] = {}
        for result in reversed(self._on_worst_image):
            parts |= {name: part for name, part in result.evidence or () if part}
        return Evidence.model_validate(parts)

    @property
    def predictions(self) -> tuple[Prediction, ...]:
        return next((r.predictions for r in self._on_worst_image if r.predictions), ())

    @property
    def _on_worst_image(self) -> list[Result]:
        if self.worst.image is None:
            return [self.worst]
        return [result for result in self.results if result.image == self.worst.image]


def breaches(result: Result) -> list[float]:
    """How far a result is beyond each of its limits, as multiples of them, the furthest first.

    The canary's error is left out: it is the same for every image, so it cannot rank them.
    """
    excesses = []
    for name, limit in result.thresholds.items():
        side, _, metric = name.partition("_")
        if metric in result.metrics and metric != "canary_error" and math.isfinite(limit):
            value = result.metrics[metric]
            if value is None:
                return [math.inf]
            excesses.append((value - limit if side == "max" else limit - value) / (abs(limit) or 1))
    return sorted(excesses, reverse=True)


def _severity(result: Result) -> tuple[bool, list[float]]:
    return bool(result.metrics.get("top_changed")), breaches(result)


def group(results: Iterable[Result]) -> list[ResultGroup]:
    """Group each model's results by causes, else by message, else by check; gravest first."""
    chosen = list(results)
    repeats = Counter((result.suite, result.model, result.message) for result in chosen)

    def key(result: Result) -> Hashable:
        if result.status == "skip":  # one reason, such as no network, often skips many models
            return result.suite, result.message
        repeated = repeats[result.suite, result.model, result.message] > 1
        shared = result.causes or (
            result.finding if repeated and not result.metrics else ("check", result.check)
        )
        return result.suite, result.model, result.status, shared

    groups = [
        ResultGroup(sorted(found, key=_severity, reverse=True))
        for found in by(chosen, key).values()
    ]
    return sorted(groups, key=lambda found: GRAVEST_FIRST.index(found.worst.status))


def problems(results: Iterable[Result]) -> list[ResultGroup]:
    """What a report explains: failures, and goldens that `record` replaced."""
    return group(r for r in results if not r.ok or (r.change == "updated" and r.message))


def skips(results: Iterable[Result]) -> list[ResultGroup]:
    return group(result for result in results if result.status == "skip")


def badge(result: Result) -> str:
    """The word that heads a result."""
    return (result.change if result.change in ("updated", "refused") else result.status).upper()


def short_title(result: Result) -> str:
    """A result's name under a heading that already gives the model."""
    return " / ".join(part for part in (result.image, result.check) if part)


def sides(result: Result) -> tuple[str, str]:
    """What to call the expected map and the new one."""
    return ("teacher", "student") if result.check == "teacher" else ("golden", "new")
