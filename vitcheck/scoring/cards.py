"""From one model's results to its card."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from vitcheck.results import GRAVEST_FIRST, Card, ModelInfo, Result, Role, Score
from vitcheck.scoring import metric as metrics
from vitcheck.scoring import paired


def score_of(results: Sequence[Result], name: str) -> Score | None:
    """One metric of one check: of its result for all the images, or the mean over those of each."""
    measured = [(r, value) for r in results if (value := r.metrics.get(name)) is not None]
    if not measured:
        return None
    first, value = measured[0]
    per_image = first.per_image.get(name, {})
    if first.image is not None:
        per_image = {result.image or "": each for result, each in measured}
        value = fmean(per_image.values())
    low, high = (first.metrics.get(f"{name}_{end}") for end in ("low", "high"))
    if low is None and len(per_image) > 1 and all(map(math.isfinite, per_image.values())):
        reach = paired.reach(per_image.values())
        low, high = value - reach, value + reach
    noise = first.metrics.get(f"{name}_noise") or 0
    return Score(value=value, low=low, high=high, per_image=per_image, noise=noise)


def card(
    model: str, results: Sequence[Result], info: ModelInfo | None, role: Role = "student"
) -> Card:
    """`info` is None where the model did not load. Only a student gets a verdict."""
    scores, limits, baseline = {}, {}, {}
    for check in dict.fromkeys(result.check for result in results):
        own = [result for result in results if result.check == check]
        for name, metric in metrics.of_check(check).items():
            if not (metric.title and (score := score_of(own, name))):
                continue
            scores[metric.key] = score
            side = "min" if metric.higher_is_better else "max"
            if role == "student" and (limit := own[0].thresholds.get(f"{side}_{name}")):
                limits[metric.key] = limit
            if (change := own[0].metrics.get(f"{name}_change")) is not None:
                baseline[metric.key] = score.value - change
    fields = {
        "model": model,
        "role": role,
        "scores": scores,
        "limits": limits,
        "baseline": baseline,
    }
    facts = {}
    if info:
        facts = info.model_dump(include=ModelInfo.model_fields.keys() & Card.model_fields.keys())
        facts["architecture"] = info.source, info.parameters, info.size, info.width
    return Card.model_validate(fields | facts | (_verdict(results) if role == "student" else {}))


def _verdict(results: Sequence[Result]) -> dict[str, object]:
    # Of two failures, a user can act on that beside the start, and then on the main score's.
    at_start = "worse_than_start", "same_as_start"
    worst = min(
        results,
        key=lambda r: (GRAVEST_FIRST.index(r.status), r.reason not in at_start, not r.main_score),
    )
    decided = [metrics.of_check(r.check)[r.main_score].key for r in results if r.main_score]
    collapsed = next((r for r in results if r.reason in ("collapse", "not_finite")), None)
    return {
        "suite": worst.suite,
        "verdict": "pass" if worst.ok else "error" if worst.status == "error" else "fail",
        "main_score": decided[0] if decided else None,
        "problem": None
        if worst.ok
        else worst.finding
        if worst.main_score
        else f"{worst.check}: {worst.finding}",
        "caveat": "; ".join(dict.fromkeys(r.caveat for r in results if r.caveat and r.ok)) or None,
        "collapse": (" ".join(collapsed.causes) or collapsed.finding) if collapsed else None,
        "untrained": any(r.metrics.get("untrained_blocks") for r in results)
        and not any(r.metrics.get("non_finite_images") for r in results),
    }
