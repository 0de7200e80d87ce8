"""A student's verdict: one main score, beside its untrained network, its teacher and its start."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from vitcheck.results import Result, Score
from vitcheck.scoring import gain, paired
from vitcheck.scoring.cards import score_of
from vitcheck.scoring.metric import Metric, of_check, of_score

Results = Mapping[str, Result]
"""One model's results over all its images, by check."""

# Measured by benchmarks/fidelity.py; see docs/evidence.md.
MIN_SEPARATION = 1.5
"""A score can tell where the teacher leads untrained by this many times the least clear lead."""
MIN_GAIN = 0.45
"""The default floor of a labelled score."""
MIN_IMAGE_FIDELITY = 0.4
MIN_BUILT_IN_FIDELITY = 0.7
MIN_CONTENT_CKA = 0.55
"""A student that reaches it passes. Below it, sound and poor students lie side by side."""
MAX_PIXEL_SHARE = 0.4
"""Where raw pixels get this far towards the teacher, as on video, sound students score low too."""
MIN_LABELLED = 16
"""Distinct images that a labelled score needs. On fewer, a wreck can clear the floor by luck."""
MIN_IMAGES = 40
"""Distinct images that a verdict without labels needs."""

_NEXT = "See 'When a student fails' in docs/grade.md."


@dataclass(frozen=True)
class References:
    teacher: Results = field(default_factory=dict)
    """With its `health`."""
    untrained: Results = field(default_factory=dict)
    start: Results = field(default_factory=dict)


def judge(
    own: Results, beside: References, stated: Collection[tuple[str, str]]
) -> dict[str, Result]:
    """The results of a model with a `teacher` check, of which the main score's holds the verdict.

    `stated` has each check and limit that the suite states, and so replaces a default.
    """
    results = _by_main_score(own, beside, stated)
    if not any(result.status == "fail" for result in results.values()):
        return results
    # A model that is known to be broken needs no more images.
    return {
        check: result.model_copy(update={"status": "skip"})
        if result.reason == "too_few_images"
        else result
        for check, result in results.items()
    }


def _by_main_score(
    own: Results, beside: References, stated: Collection[tuple[str, str]]
) -> dict[str, Result]:
    results, taught = dict(own), own["teacher"]
    if not taught.per_image:  # it was not measured, and says why
        return results
    if why := _unsound(beside.teacher.get("health")):
        unusable = {check for check, result in own.items() if result.per_image}
        return results | {c: own[c].overruled("error", "teacher_error", why) for c in unusable}
    if (main := main_score(own, beside)) is None:
        if taught.status not in ("fail", "error"):
            results["teacher"] = taught.overruled("error", "too_few_images", _wanted(own))
        return results
    result = own[main.check].model_copy(update={"main_score": main.name})
    result = _against_untrained(_with_gain(result, main, beside), main, beside, stated)
    # No student can be as like the teacher as a start that is the teacher.
    if (start := beside.start.get(main.check)) and not (main.relative and _is_teacher(start)):
        result = against_start(result, start, main)
    if (start := beside.start.get("teacher")) and _same_features(taught, start):
        why = "it has learnt nothing: its features are those of its starting weights"
        result = result.overruled("fail", "same_as_start", why)
    elif result.ok and _is_teacher(taught):
        result = result.with_caveat(f"{result.model} has the teacher's own weights")
    labelled = (m.labelled for c, r in own.items() if r.per_image for m in of_check(c).values())
    if not main.labelled and any(labelled):
        why = "on these images the labels cannot tell a trained network from an untrained one"
        result = result.with_caveat(f"{main.title} decided, as {why}")
    return results | {main.check: result}


def _unsound(health: Result | None) -> str | None:
    if health is None or health.ok:
        return None
    causes = " ".join(health.causes) or health.finding
    return f"the teacher ({health.model}) cannot be a standard. {causes}"


def _is_teacher(taught: Result) -> bool:
    return (taught.metrics.get("cka") or 0) > 0.99999


def _same_features(own: Result, other: Result) -> bool:
    """Whatever the files' layouts: no training leaves every score as it was."""
    return own.per_image.keys() == other.per_image.keys() and all(
        math.isclose(own.metrics.get(name) or 0, other.metrics.get(name) or 0, abs_tol=1e-6)
        for name in (*own.per_image, "cka")
    )


def main_score(own: Results, beside: References) -> Metric | None:
    """The one nearest to the user's task that can tell a trained network from an untrained one.

    Only the teacher, the untrained network and the images choose it, and never the student.
    """
    measured = (
        metric
        for check, result in own.items()
        for metric in of_check(check).values()
        if metric.ranks and result.per_image.get(metric.name)
    )
    ordered = sorted(measured, key=lambda metric: metric.priority)
    return next((metric for metric in ordered if _can_tell(metric, own, beside)), None)


def _can_tell(metric: Metric, own: Results, beside: References) -> bool:
    zero = _score(beside.untrained, metric)
    if metric.check == "teacher":
        found = own["teacher"].metrics
        if (
            metric.name not in ("image_fidelity", "content_cka")
            or (found["distinct_images"] or 0) < MIN_IMAGES
        ):
            return False
        return zero is None or (zero.high or 0) < 1
    if zero is None or not metric.labelled or len(zero.per_image) < MIN_LABELLED:
        return False
    best = _score(beside.teacher, metric)
    return best is None or gain.separation(best, zero) >= MIN_SEPARATION


def _score(results: Results, metric: Metric) -> Score | None:
    return score_of([results[metric.check]], metric.name) if metric.check in results else None


def _wanted(own: Results) -> str:
    """Why nothing can tell, and what to bring."""
    count = int(own["teacher"].metrics["distinct_images"] or 0)
    if count < MIN_IMAGES:
        return (
            f"{count} distinct images are too few to tell a trained network from an untrained one "
            f"(near-copies count once); give at least {MIN_IMAGES}, and better 100"
        )
    return (
        "on these images no score can tell a trained network from an untrained one; give more of "
        "them, or more varied ones, with labels if you have any"
    )


def _judged(result: Result, main: Metric) -> str:
    """A model whose CLS token is poor, but whose patches are good, is judged by their mean."""
    by_mean = main.name == "image_fidelity" and "mean_patch_fidelity" in result.per_image
    return "mean_patch_fidelity" if by_mean else main.name


def _floor(result: Result, main: Metric) -> tuple[str, float]:
    """The metric that the default floor holds, and that floor."""
    if main.labelled:
        return "gain", MIN_GAIN
    if main.name == "content_cka":
        return main.name, MIN_CONTENT_CKA
    built_in = "built_in_images" in result.metrics
    return _judged(result, main), MIN_BUILT_IN_FIDELITY if built_in else MIN_IMAGE_FIDELITY


def _beats_untrained(result: Result, name: str, zero: Score | None, sign: int = 1) -> bool:
    """With no untrained network, as for two exports, a fidelity must beat raw pixels."""
    own = score_of([result], name)
    nothing = Score(value=0, per_image=dict.fromkeys(result.per_image[name], 0))
    lead = paired.between(own, zero or nothing, sign)
    return lead is not None and lead.mean > lead.reach


def _with_gain(result: Result, main: Metric, beside: References) -> Result:
    """For a score that the teacher lacks, such as a head's accuracy: another stands in for it."""
    own, zero = score_of([result], main.name), _score(beside.untrained, main)
    best = _score(beside.teacher, of_score(main.standard)) if main.standard else None
    if own and best and zero and (found := gain.gain(own, best, zero)):
        return result.model_copy(update={"metrics": result.metrics | found.metrics("gain")})
    return result


def _cannot_condemn(result: Result, main: Metric, beside: References) -> bool:
    """Whether sound students score low on these images too, and this one has learnt something."""
    if main.labelled:  # in a fine-tune that is too short, no network learns anything
        zero = _score(beside.untrained, main)
        return not main.has_gain and zero is not None and not zero.low
    pixels_lead = (result.metrics["pixel_share"] or 0) > MAX_PIXEL_SHARE
    zero = _score(beside.untrained, of_check("teacher")["content_cka"])
    learnt = _beats_untrained(result, "content_cka", zero)
    built_in = main.name == "image_fidelity" and "built_in_images" in result.metrics
    return pixels_lead and learnt and not built_in


def _against_untrained(
    result: Result, main: Metric, beside: References, stated: Collection[tuple[str, str]]
) -> Result:
    name, zero = _judged(result, main), _score(beside.untrained, main)
    value, clearly_better = (
        result.metrics[name] or 0,
        _beats_untrained(result, name, zero, main.sign),
    )
    limited, floor = _floor(result, main)
    reached = result.metrics.get(limited)
    replaced = (main.check, f"min_{'gain' if main.labelled else main.name}") in stated
    if reached is None or replaced or not main.has_gain:
        if clearly_better:
            return result
    else:
        thresholds = result.thresholds | {f"min_{limited}": floor}
        result = result.model_copy(update={"thresholds": thresholds})
    both = f"{main.title} {value:.2f}, untrained {zero.value if zero else 0:.2f}"
    over_floor = reached is not None and reached >= floor
    if over_floor and clearly_better:
        return result
    if over_floor or _cannot_condemn(result, main, beside):
        why = f"these images cannot show whether it is sound ({both}); give more of them"
        why += "" if main.labelled else ", more varied ones, or labels"
        why += "" if main.has_gain else ", or fine-tune for more steps"
        return result.overruled("error", "too_few_images", why) if result.ok else result
    if not clearly_better:
        why = f"it is not clearly better than an untrained network ({both})"
        advice = (
            "A short run from random weights gives this: train for longer, or start from published "
            "weights. Else check that the right file was loaded, and that training did not diverge."
        )
        return result.overruled("fail", "no_better_than_untrained", why, f"{advice} {_NEXT}")
    if main.labelled:
        why = (
            f"it has learnt too little: its {main.title} of {value:.2f} is {reached:.0%} of the "
            f"way from an untrained network to the teacher, and {floor:.0%} is needed"
        )
        advice = "Train for longer or on more images, or start from published weights."
    else:
        why = f"it does not follow its teacher: its {main.title} is {value:.2f}, under {floor:g}"
        advice = "That says nothing of its accuracy, which labelled images would show."
    return result.overruled("fail", "limit", why, f"{advice} {_NEXT}")


def against_start(verdict: Result, start: Result, main: Metric | None = None) -> Result:
    """`verdict` and `start` come from one check on the same images; by default its first score."""
    if not verdict.per_image:
        return verdict
    if start.status == "error" and not start.per_image:
        why = f"its starting weights could not be scored: {start.finding}"
        return verdict.overruled("error", "teacher_error", why) if verdict.ok else verdict
    ranking = (each for each in of_check(verdict.check).values() if each.ranks)
    main = main or min(ranking, key=lambda m: (m.name not in verdict.per_image, m.priority))
    name, theirs = _judged(verdict, main), _judged(start, main)
    now, then = score_of([verdict], name), score_of([start], theirs)
    if (change := paired.between(now, then, main.sign)) is None:
        return verdict.with_caveat(f"{verdict.model} was not compared with its starting weights")
    if -change.mean - change.reach <= main.margin:
        return verdict
    why = (
        f"it is worse than its starting weights: {main.title} went from "
        f"{start.metrics[theirs]:.2f} to {verdict.metrics[name]:.2f}"
    )
    advice = f"Try a lower learning rate or a longer run, or keep the starting weights. {_NEXT}"
    return verdict.overruled("fail", "worse_than_start", why, advice)
