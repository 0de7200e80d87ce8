"""A model's card: its scores under their keys and, once it is judged, its verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from vitcheck.results import Card, ModelInfo, Result, Role, Score, by_gravity
from vitcheck.scoring import metric as metrics
from vitcheck.scoring import paired


def keyed(
    check: str, scores: Mapping[str, Score], figures: Mapping[str, float | None]
) -> dict[str, Score]:
    """A task's scores that have a title, under their keys on a card."""
    plain = {name: Score(value=value) for name, value in figures.items() if value is not None}
    return {
        metric.key: score
        for name, metric in metrics.of_check(check).items()
        # A classifier's `recall` is a plain figure, and another thing than a detector's.
        if metric.title
        and (score := scores.get(name, None if metric.own_head else plain.get(name)))
    }


def _of_check(check: str, results: Sequence[Result]) -> dict[str, Score]:
    """A check with a result for each image scores their mean."""
    if results[0].image is None:
        return keyed(check, results[0].scores, results[0].metrics)
    means = {}
    for name in metrics.of_check(check):
        values = {r.image or "": v for r in results if (v := r.metrics.get(name)) is not None}
        if values:
            value = fmean(values.values())
            half_width = paired.half_width(values.values()) if len(values) > 1 else 0
            low, high = value - half_width, value + half_width
            means[name] = Score(value=value, low=low, high=high, per_image=values)
    return keyed(check, means, {})


def scores(results: Sequence[Result]) -> dict[str, Score]:
    """One model's."""
    found: dict[str, Score] = {}
    for check in dict.fromkeys(result.check for result in results):
        found |= _of_check(check, [result for result in results if result.check == check])
    return found


def card(
    model: str,
    results: Sequence[Result],
    info: ModelInfo | None = None,
    role: Role = "student",
    shown: Mapping[str, Score] | None = None,
    **fields: Any,
) -> Card:
    """`info` is None where the model did not load. Only a student gets a verdict."""
    shown, limits, baseline, moved = scores(results) if shown is None else shown, {}, {}, {}
    for result in {result.check: result for result in reversed(results)}.values():
        for name, metric in metrics.of_check(result.check).items():
            if metric.key not in shown:
                continue
            if role == "student" and (limit := result.thresholds.get(metric.limit)):
                limits[metric.key] = limit
            if (change := result.metrics.get(f"{name}_change")) is not None:
                low, high = (result.metrics.get(f"{name}_change_{end}") for end in ("low", "high"))
                moved[metric.key] = Score(value=change, low=low, high=high)
                if "max_drop" in result.thresholds:
                    baseline[metric.key] = shown[metric.key].value - change
    # Where labels and agreement both count objects, the labels' come last.
    own = sorted((r for r in results if r.image is None), key=lambda r: r.check == "accuracy")
    figures = {name: value for r in own for name, value in r.metrics.items() if value is not None}
    known = {"model": model, "role": role, "scores": shown, "limits": limits, "baseline": baseline}
    facts: dict[str, Any] = {}
    if info:
        facts = info.model_dump(include=ModelInfo.model_fields.keys() & Card.model_fields.keys())
        facts["architecture"] = info.source, info.parameters, info.size, info.width
    beside: dict[str, Any] = {"change": moved, "figures": figures}
    beside |= {"lost": figures.get("broken"), "gained": figures.get("fixed")}
    outcome = _outcome(results) if role == "student" else {"problem": _unscored(results)}
    return Card.model_validate(known | beside | facts | outcome | fields)


def _unscored(results: Sequence[Result]) -> str | None:
    for result in results:
        if result.check == "health" and not result.ok:
            return " ".join(result.causes) or result.finding
        if result.status != "pass" and not result.scores:
            return result.finding
    return None


def _outcome(results: Sequence[Result]) -> dict[str, object]:
    worst = min(results, key=by_gravity)
    mains = (metrics.of_check(r.check)[r.main_score] for r in results if r.main_score)
    decided = [metric.key for metric in sorted(mains, key=lambda metric: metric.priority)]
    collapsed = next((r for r in results if r.reason in ("collapse", "not_finite")), None)
    problem = worst.finding if worst.main_score else f"{worst.check}: {worst.finding}"
    return {
        "suite": worst.suite,
        "verdict": "pass" if worst.ok else "error" if worst.status == "error" else "fail",
        "main_score": decided[0] if decided else None,
        "problem": None if worst.ok else problem,
        "caveat": "; ".join(dict.fromkeys(r.caveat for r in results if r.caveat and r.ok)) or None,
        "collapse": (" ".join(collapsed.causes) or collapsed.finding) if collapsed else None,
        "untrained": any(r.metrics.get("untrained_blocks") for r in results)
        and not any(r.metrics.get("non_finite_images") for r in results),
    }
