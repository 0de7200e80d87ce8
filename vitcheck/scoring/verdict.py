"""The verdict: a pure function of a model's card and its references' cards.

docs/grade.md states the rule as a table. Its sentences are in `wording.py`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from vitcheck.results import Card, Score
from vitcheck.scoring import agreement_rule, change, gain, paired
from vitcheck.scoring import wording as say
from vitcheck.scoring.change import Change
from vitcheck.scoring.finding import Finding, together
from vitcheck.scoring.metric import Metric, of_score
from vitcheck.scoring.references import References

# Measured by benchmarks/fidelity.py and benchmarks/verdicts.py; see docs/evidence.md.
POOR, MIN_GAIN, SOUND = 0.25, 0.45, 0.75
"""The floor of a gain. A pass must also rule out a poor student, and a failure a sound one."""
MIN_SEPARATION = 1.5
"""Labels decide where the teacher leads by this many times the paired test's half-width."""
MIN_IMAGE_FIDELITY, MIN_BUILT_IN_FIDELITY, MIN_CONTENT_CKA = 0.4, 0.7, 0.55
MIN_IMAGES = 40
"""Distinct images that a verdict without labels needs."""


@dataclass(frozen=True)
class Limits:
    """What a suite states for one check."""

    floors: Collection[str] = ()
    """Each replaces the default floor of that metric."""
    max_drop: float = change.MAX_DROP
    max_unseen_drop: float = change.MAX_UNSEEN_DROP
    same_scale: bool = True
    """False: its confidences do not compare with its original's, so the main score gates alone."""


@dataclass(frozen=True)
class Verdict:
    main: Metric | None = None
    """The score that decided."""
    finding: Finding = field(default_factory=Finding)


def judge(card: Card, references: References, limits: Mapping[str, Limits] = {}) -> Verdict:
    """`limits` are by check."""
    cards = (each for each in vars(references).values() if each)
    if unscored := [say.unscored(each) for each in cards if each.problem]:
        return Verdict(None, together(unscored))
    main = main_score(card, references)
    stated = limits.get(main.check, Limits()) if main else Limits()
    original = references.original
    if original and original.figures.get("found") == 0:
        return Verdict(main, say.original_finds_nothing(original))
    if card.figures.get("found") == 0:
        return Verdict(main, say.finds_nothing(card))

    findings = [*_against_start(card, references, main, limits)]
    gated = [each for each in _metrics(card) if each.gates and (stated.same_scale or each == main)]
    if original and gated:
        findings += _change(card, original, gated, limits)
    if main is None:
        findings += [say.no_score_can_tell(card, MIN_IMAGES)] if references.teacher else []
    elif main.key == "agreement":
        findings += [] if stated.floors else [_by_agreement(card, original)]
    elif references.teacher or not (stated.floors or together(findings).status == "fail"):
        rule = _by_labels if main.labelled else _by_fidelity
        findings.append(rule(card, references, main, stated.floors))
        if findings[-1].status == "pass" and "min_gain" not in stated.floors:
            findings += _other_probes(card, references, main, limits)
    return Verdict(main, together([*findings, *say.caveats(card, references, main)]))


def _other_probes(
    card: Card, references: References, main: Metric, limits: Mapping[str, Limits]
) -> Iterator[Finding]:
    """Where a second probe on the same features would fail it, the first cannot pass it."""
    probes = [each for each in _metrics(card) if each.has_gain and not each.own_head]
    for other in probes if main in probes else ():
        floors = limits.get(other.check, Limits()).floors
        if other != main and _separates(card, references, other):
            found = _by_labels(card, references, other, floors)
            if found.status == "fail":
                yield say.probes_disagree(main, found)


def _by_agreement(card: Card, original: Card | None) -> Finding:
    own = card.scores["agreement"]
    status = agreement_rule.status(own, card.figures.get("found_by_original", 0))
    return say.agreement(status, own, original)


def _by_labels(
    card: Card, references: References, main: Metric, floors: Collection[str]
) -> Finding:
    own, zero = card.scores[main.key], zero_of(card, references, main)
    assert zero is not None
    lead = paired.lead(own, zero, main.sign)
    if lead is None or lead.images < change.MIN_IMAGES:
        return change.too_few(len(own.per_image))
    towards_teacher = gain_of(card, references, main)
    found = towards_teacher or gain.gain(own, gain.constant(1, own), zero)
    if towards_teacher and "min_gain" not in floors:
        floor = MIN_GAIN
        reaches_floor = towards_teacher.value >= floor
        surely = (towards_teacher.low or 0) >= POOR
    else:  # it must only beat knowing nothing
        floor = None
        reaches_floor, surely = lead.value > main.margin, lead.exceeds()
    case = say.Case(main, own, zero, towards_teacher, floor, beats_zero=lead.exceeds())
    if reaches_floor and surely:
        return say.passes(case)
    if main.fine_tuned and not replace(lead, value=-lead.value).exceeds(main.margin):
        return say.start_makes_no_difference(case)
    if reaches_floor or found is None or (found.high or 0) > SOUND:
        return say.cannot_tell(case)
    return say.fails(case) if main.can_fail else say.frozen_is_low(case)


def _by_fidelity(
    card: Card, references: References, main: Metric, floors: Collection[str]
) -> Finding:
    own, zero = card.scores[main.key], zero_of(card, references, main)
    assert zero is not None
    floor: float | None = MIN_CONTENT_CKA
    if main.name != "content_cka":
        floor = MIN_BUILT_IN_FIDELITY if card.figures.get("built_in_images") else MIN_IMAGE_FIDELITY
    if f"min_{main.name.replace('mean_patch', 'image')}" in floors:
        floor = None
    case = say.Case(main, own, zero, None, floor, beats_zero=_beats_zero(card, references, main))
    if own.value >= (floor or 0) and case.beats_zero:
        return say.passes(case)
    if own.value >= (floor or math.inf):
        return say.cannot_tell(case)
    learnt = case.beats_zero or _beats_zero(card, references, of_score("teacher.content_cka"))
    if learnt or labels_show_trained(card, references):
        return say.only_fidelity_is_low(case, card, references)
    return say.fails(case)


def _against_start(
    card: Card, references: References, main: Metric | None, limits: Mapping[str, Limits]
) -> Iterator[Finding]:
    if (start := references.start) is None:
        return
    if _same_features(card, start):
        yield say.same_as_start()
    elif not references.teacher:
        ranking = [metric for metric in _metrics(card) if metric.ranks]
        if start.scores and ranking:  # else its head is for other classes
            yield from _change(card, start, ranking[:1], limits, from_start=True)
    elif main:
        # A start may lack the main score, as where its head is for other classes.
        others = (each for each in _metrics(card) if _separates(card, references, each))
        shared = next((each for each in (main, *others) if _score(start, each)), main)
        # Skip this where the start is the teacher: its fidelity is 1.
        if not (shared.relative and say.is_teacher(start)):
            yield from _change(card, start, [shared], limits, from_start=True)


def _change(
    card: Card,
    other: Card,
    metrics: Collection[Metric],
    limits: Mapping[str, Limits],
    *,
    from_start: bool = False,
) -> Iterator[Finding]:
    changes = []
    for metric in metrics:
        before, stated = _score(other, metric), limits.get(metric.check, Limits())
        if before and (lead := paired.lead(card.scores[metric.key], before, metric.sign)):
            changes.append(
                Change(metric, before.value, lead, stated.max_drop, stated.max_unseen_drop)
            )
    if not changes:
        yield say.not_comparable(other)
    elif not from_start:
        yield change.judge(changes, other.model, "worse_than_original")
    else:
        found = change.judge(changes, "its starting weights", "worse_than_start")
        yield say.beside_start(found, can_fail=any(each.metric.can_fail for each in changes))


def main_score(card: Card, references: References) -> Metric | None:
    """The one nearest to the user's task that can tell a trained network from an untrained one.

    Only the teacher, the untrained network and the images choose it, and never the student.
    """
    for metric in _metrics(card):
        if _separates(card, references, metric) if references.teacher else metric.own_head:
            by_mean = metric.name == "image_fidelity" and "mean_patch_fidelity" in card.scores
            return of_score("mean_patch_fidelity") if by_mean else metric
    return None


def _separates(card: Card, references: References, metric: Metric) -> bool:
    zero = zero_of(card, references, metric)
    if metric.key in ("image_fidelity", "teacher.content_cka"):
        return (
            card.figures.get("distinct_images", 0) >= MIN_IMAGES
            and zero is not None
            and ((zero.high or 0) < 1)
        )
    if not (metric.labelled and metric.ranks and zero and len(zero.per_image) >= change.MIN_IMAGES):
        return False
    best = _score(references.teacher, metric)
    if best is None:  # the teacher has no head of its own, and is not fine-tuned
        return metric.own_head or _score(references.untrained, metric) is not None
    return gain.separation(best, zero, metric.sign) >= MIN_SEPARATION


def zero_of(card: Card, references: References, metric: Metric) -> Score | None:
    own, untrained = card.scores[metric.key], _score(references.untrained, metric)
    # With no untrained network, as for two exports, a fidelity must beat raw pixels.
    return gain.zero(own, untrained, metric.sign) or (
        gain.constant(0, own) if metric.relative else None
    )


def gain_of(card: Card, references: References, metric: Metric) -> Score | None:
    teachers = references.teacher.scores if references.teacher and metric.has_gain else {}
    best, zero = teachers.get(metric.standard or metric.key), zero_of(card, references, metric)
    return gain.gain(card.scores[metric.key], best, zero, metric.sign) if best and zero else None


def labels_show_trained(card: Card, references: References) -> bool:
    """Labels outrank heuristics: such a model fails on neither fidelity nor a sign of collapse."""
    return any(
        _beats_zero(card, references, metric)
        or ((found := gain_of(card, references, metric)) is not None and found.value >= MIN_GAIN)
        for metric in _metrics(card)
        if metric.labelled and (metric.own_head or _score(references.untrained, metric))
    )


def _beats_zero(card: Card, references: References, metric: Metric) -> bool:
    lead = paired.lead(card.scores[metric.key], zero_of(card, references, metric), metric.sign)
    return lead is not None and lead.images >= change.MIN_IMAGES and lead.exceeds()


def _metrics(card: Card) -> list[Metric]:
    """Those that have a value for each image, the nearest to the user's task first."""
    found = (of_score(key) for key, score in card.scores.items() if score.per_image)
    return sorted(found, key=lambda metric: metric.priority)


def _score(card: Card | None, metric: Metric) -> Score | None:
    """A model is judged by its mean patch only where its CLS token is poor, so either may serve."""
    scores = card.scores if card else {}
    if metric.key in ("image_fidelity", "mean_patch_fidelity"):
        return scores.get("mean_patch_fidelity") or scores.get("image_fidelity")
    return scores.get(metric.key)


def _same_features(card: Card, other: Card) -> bool:
    """Whatever the files' layouts: no training leaves every image's score as it was."""
    key = "teacher.content_cka"
    own, theirs = (
        each.scores[key].per_image if key in each.scores else {} for each in (card, other)
    )
    return bool(own) and all(
        math.isclose(value, theirs.get(image, math.nan), abs_tol=1e-5)
        for image, value in own.items()
    )
