"""`started_from`: a model must not score clearly below the weights that its training began with."""

from __future__ import annotations

from vitcheck.core.registry import CHECKS
from vitcheck.metrics import paired
from vitcheck.results import Result

MARGIN = 0.02
"""As a ratchet's default `max_drop`: a drop fails where it exceeds this with 99% confidence."""


def against_start(verdict: Result, start: Result) -> Result:
    """`verdict` and `start` come from one check on the same images."""
    if verdict.status in ("error", "skip") and not verdict.per_image:
        return verdict
    # The first score alone: a student may trade the others, such as its patches, for that one.
    first = CHECKS.load(verdict.check).ranks_by[0]
    name, theirs = (
        "mean_patch_fidelity" if "mean_patch_fidelity" in each.per_image else first
        for each in (verdict, start)
    )
    change = paired.by_image(verdict.per_image.get(name, {}), start.per_image.get(theirs, {}))
    if not verdict.ok and change is None:
        return verdict
    if start.status == "error" and not start.per_image:
        why = f"its starting weights could not be scored: {start.finding}"
        return verdict.model_copy(
            update={"status": "error", "reason": "teacher_error", "finding": why}
        )
    if change is None:
        caveat = verdict.caveat or f"{verdict.model} was not compared with its starting weights"
        return verdict.model_copy(update={"caveat": caveat})
    if -change.mean - change.reach <= MARGIN:
        return verdict
    why = (
        f"it is worse than its starting weights: {name.replace('_', ' ')} fell "
        f"from {start.metrics[theirs]:.2f} to {verdict.metrics[name]:.2f}"
    )
    if verdict.status == "fail":
        return verdict.model_copy(update={"causes": (*verdict.causes, f"Also, {why}.")})
    return verdict.model_copy(
        update={"status": "fail", "reason": "worse_than_start", "finding": why, "caveat": None}
    )
