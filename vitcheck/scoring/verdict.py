"""`started_from`: a model must not score clearly below the weights that its training began with."""

from __future__ import annotations

from vitcheck.results import Result
from vitcheck.scoring import metric as metrics
from vitcheck.scoring import paired


def against_start(verdict: Result, start: Result) -> Result:
    """`verdict` and `start` come from one check on the same images."""
    if verdict.status in ("error", "skip") and not verdict.per_image:
        return verdict
    # The first score alone: a student may trade the others, such as its patches, for that one.
    ranking = (each for each in metrics.of_check(verdict.check).values() if each.ranks)
    first = min(ranking, key=lambda each: each.priority)
    name, theirs = (
        "mean_patch_fidelity" if "mean_patch_fidelity" in each.per_image else first.name
        for each in (verdict, start)
    )
    change = paired.by_image(
        verdict.per_image.get(name, {}), start.per_image.get(theirs, {}), first.sign
    )
    if not verdict.ok and change is None:
        return verdict
    if start.status == "error" and not start.per_image:
        why = f"its starting weights could not be scored: {start.finding}"
        return verdict.overruled("error", "teacher_error", why)
    if change is None:
        caveat = verdict.caveat or f"{verdict.model} was not compared with its starting weights"
        return verdict.model_copy(update={"caveat": caveat})
    if -change.mean - change.reach <= first.margin:
        return verdict
    why = (
        f"it is worse than its starting weights: {first.title} went "
        f"from {start.metrics[theirs]:.2f} to {verdict.metrics[name]:.2f}"
    )
    return verdict.overruled("fail", "worse_than_start", why)
