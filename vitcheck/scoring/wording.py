"""Each outcome of `verdict.judge`, in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vitcheck.results import Card, Reason, Score, Status
from vitcheck.scoring.agreement_rule import LIMITS
from vitcheck.scoring.finding import Finding
from vitcheck.scoring.metric import Metric, of_score
from vitcheck.scoring.references import References

SAME_FEATURES = 0.99999
"""Above this CKA, two backbones differ by rounding alone."""
_NEXT = "See 'When a student fails' in docs/grade.md."
_FINETUNE = "Fine-tuning can close such a gap, and `grade --finetune` shows whether it does."


@dataclass(frozen=True)
class Case:
    """A model's main score, beside that of having learnt nothing."""

    main: Metric
    own: Score
    zero: Score
    gain: Score | None
    floor: float | None
    """The default one, of the gain if there is one."""
    beats_zero: bool

    @property
    def by_chance(self) -> bool:
        return self.zero.value == self.own.chance

    def __str__(self) -> str:
        zero = "chance" if self.by_chance else "untrained"
        told = f"{self.main.title} {self.own.value:.2f}, {zero} {self.zero.value:.2f}"
        if gain := self.gain:
            told += f", a gain between {gain.low:.0%} and {gain.high:.0%}"
        return told

    def finding(self, status: Status, reason: Reason | None, text: str, *causes: str) -> Finding:
        limited = "gain" if self.gain else self.main.name
        limits = {} if self.floor is None else {f"min_{limited}": self.floor}
        return Finding(status, reason, text, causes, limits=limits)


def passes(case: Case) -> Finding:
    return case.finding("pass", None, "")


def cannot_tell(case: Case) -> Finding:
    why = f"these images cannot show whether it is sound ({case}); give more of them"
    return case.finding("error", "too_few_images", why)


def fails(case: Case) -> Finding:
    if not case.beats_zero or case.floor is None:
        zero = "chance" if case.by_chance else "an untrained network"
        advice = (
            "Check that the right file was loaded, and that its classes are in the data's order."
            if case.main.own_head
            else "A short run from random weights gives this: train for longer, or start from "
            "published weights. Else check that the right file was loaded, and that training did "
            f"not diverge. {_NEXT}"
        )
        why = f"it is not clearly better than {zero} ({case})"
        return case.finding("fail", "no_better_than_untrained", why, advice)
    title, value = case.main.title, case.own.value
    if case.gain:
        why = (
            f"it has learnt too little: its {title} of {value:.2f} is {case.gain.value:.0%} of the "
            f"way from an untrained network to the teacher, and {case.floor:.0%} is needed"
        )
        advice = "Train for longer or on more images, or start from published weights."
    else:
        why = f"it does not follow its teacher: its {title} is {value:.2f}, under {case.floor:g}"
        advice = "Its patch features are no closer to the teacher's than an untrained network's."
    return case.finding("fail", "limit", why, f"{advice} {_NEXT}")


def only_fidelity_is_low(case: Case, card: Card, references: References) -> Finding:
    why = f"it is trained, but does not follow its teacher here ({case})"
    cure = "That says nothing of its accuracy, which labelled images would show."
    if (metric := _passed_over(card, references)) is not None:
        cure = (
            f"Its {metric.title} is {card.scores[metric.key].value:.2f}, but that has no floor "
            f"here: {_too_close(metric, references)}."
        )
        if not metric.can_fail:
            cure += " `grade --finetune` shows whether it is a better start than random weights."
    return case.finding("error", "inconclusive", why, cure)


def _passed_over(card: Card, references: References) -> Metric | None:
    """The first labelled score that the teacher has too."""
    teachers = references.teacher.scores if references.teacher else {}
    return next((m for m in map(of_score, card.scores) if m.labelled and m.key in teachers), None)


def _too_close(metric: Metric, references: References) -> str:
    assert references.teacher
    best = references.teacher.scores[metric.key]
    untrained = references.untrained.scores.get(metric.key) if references.untrained else None
    zero = max(untrained.value if untrained else 0, best.chance or 0)
    how = "too close to" if best.value >= zero else "below"
    whose = "an untrained network's" if untrained and untrained.value == zero else "chance"
    return (
        f"the teacher's {metric.title} ({best.value:.2f}) is {how} {whose} ({zero:.2f}) on "
        f"{len(best.per_image):,} images"
    )


def frozen_is_low(case: Case) -> Finding:
    why = f"its frozen features score low ({case}), which alone does not make it a poor start"
    return case.finding("error", "inconclusive", why, _FINETUNE)


def start_makes_no_difference(case: Case) -> Finding:
    if not (case.zero.low or case.own.low):
        why = f"no network learns in so short a fine-tune ({case}); raise --finetune-steps"
        return case.finding("error", "too_few_images", why)
    why = f"on this data the start makes no difference: random weights fine-tune as well ({case})"
    return case.finding("error", "inconclusive", why, "That is no fault of the model.")


def finds_nothing(card: Card) -> Finding:
    why = f"it finds nothing at a confidence of {card.figures['confidence']:g}"
    return Finding("fail", "finds_nothing", why)


def original_finds_nothing(original: Card) -> Finding:
    why = (
        f"{original.model} finds nothing in these images at a confidence of "
        f"{original.figures['confidence']:g}, so there is nothing to hold this model to"
    )
    return Finding("error", "inconclusive", why, ("Give images that hold its objects.",))


def agreement(status: Status, own: Score, original: Card | None) -> Finding:
    floor = LIMITS.passes
    name, limits = original.model if original else "its original", {"min_agreement": floor}
    told = f"agreement {own}, and {floor:g} is needed"
    if status == "pass":
        text = f"it answers as {name} does: agreement {own}"
        return Finding(text=text, limits=limits)
    if status == "fail":
        why = f"it does not answer as {name} does: {told}"
        return Finding("fail", "limit", why, limits=limits)
    if (own.high or 1) < floor:
        why = f"it answers a little differently from {name}: {told}"
        return Finding("error", "inconclusive", why, ("Labels would show whether it is worse.",))
    why = f"these images cannot show whether it answers as {name} does: {told}; give more of them"
    return Finding("error", "too_few_images", why, limits=limits)


def probes_disagree(main: Metric, other: Finding) -> Finding:
    why = f"its {main.title} passes, but by another probe {other.text}"
    return Finding("error", "inconclusive", why, ("More labelled images may settle that.",))


def same_as_start() -> Finding:
    why = "it has learnt nothing: its features are those of its starting weights"
    return Finding("fail", "same_as_start", why)


def beside_start(found: Finding, *, can_fail: bool) -> Finding:
    """The conclusion already says how a student that passes stands beside its start."""
    if found.status != "fail":
        return replace(found, text="" if found.status == "pass" else found.text, figures={})
    if not can_fail:
        return Finding("error", "inconclusive", found.text, (_FINETUNE,))
    advice = f"Try a lower learning rate or a longer run, or keep the starting weights. {_NEXT}"
    return Finding("fail", found.reason, found.text, (advice,))


def unscored(reference: Card) -> Finding:
    who = {
        "teacher": f"the teacher ({reference.model}) cannot be a standard",
        "untrained": "its untrained network could not be scored",
    }.get(reference.role, f"{reference.model} could not be scored")
    is_start = reference.model.startswith("starting weights")
    cure = ("Name a copy of them with --start, or leave them out with --start none.",)
    return Finding("error", "teacher_error", f"{who}: {reference.problem}", cure * is_start)


def not_comparable(reference: Card) -> Finding:
    why = f"it has no score in common with {reference.model}, so the two cannot be compared"
    return Finding("error", "teacher_error", why)


def no_score_can_tell(card: Card, needed: int) -> Finding:
    why = (
        "on these images no score can tell a trained network from an untrained one; give more of "
        "them, or more varied ones"
    )
    if (count := int(card.figures.get("distinct_images", 0))) < needed:
        why = (
            f"{count} distinct images are too few to tell a trained network from an untrained one "
            f"(near-copies count once); give at least {needed}, and better 100"
        )
    return Finding("error", "too_few_images", why)


def is_teacher(card: Card) -> bool:
    cka = card.scores.get("teacher.cka")
    return cka is not None and cka.value > SAME_FEATURES


def caveats(card: Card, references: References, main: Metric | None) -> Iterator[Finding]:
    if references.teacher is None or main is None:
        return
    if is_teacher(card):
        yield Finding(caveat="its backbone has the teacher's weights")
    if not main.labelled and (metric := _passed_over(card, references)):
        yield Finding(caveat=f"{main.title} decided, as {_too_close(metric, references)}")
