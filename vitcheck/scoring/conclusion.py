"""What a scorecard shows, in a few sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vitcheck.results import Card, Result, by_gravity
from vitcheck.scoring import ranking, slices
from vitcheck.scoring.metric import Metric, of_check, of_score
from vitcheck.spec import ModelSpec
from vitcheck.text import about, joined

_LEAST_SPEED_RATIO = 1.2
"""Three rounds can agree by chance."""
_IN_FULL = 3
"""With more students, only the best is described."""


def sentences(
    scorecard: Sequence[Card],
    specs: Sequence[ModelSpec],
    results: Sequence[Result] = (),
    *,
    failures: bool = True,
) -> Iterator[str]:
    """`specs` are the students'. Without `failures`, it leaves out why a model did not pass."""
    spec_of = {spec.name: spec for spec in specs}
    students = [card for card in scorecard if card.role == "student"]
    teachers = [card for card in scorecard if card.role == "teacher"]
    ordered = ranking.order(students)
    if len(students) > 1 and ordered:
        yield _order(ordered, taught=bool(teachers))
    several = len(students) > _IN_FULL or ranking.one_architecture(students)
    described = (ordered or students)[:1] if several else students
    if any(card.earlier for card in students):  # a run's verdict is that of its export
        described = [card for card in students if not card.earlier]
    for card in described:
        spec = spec_of[card.model]
        own = (
            teacher for teacher in teachers if teacher.model in spec.teachers or not teachers[1:]
        )
        if failures or card.passed:
            yield _verdict(card, next(own, None))
        for other in scorecard:
            if other.role == "baseline":
                yield from _against(card, other, own_start=other.model == spec.started_from)
    yield from (f"{card.model} is {card.remark}." for card in students if card.remark)
    if (main := ranking.main_score(students)) and main.scope:
        yield main.scope
    for card in students if len(students) < 3 else (ordered or students)[:1]:
        sliced = [each for each in results if each.model == card.model and each.slices]
        if sliced:
            result = min(sliced, key=lambda each: (not each.main_score, _first(each).priority))
            whose = f" of {card.model}" if len(students) > 1 else ""
            yield from slices.sentences(result.slices, _first(result).title + whose)
    for result in results:
        if result.check == "teacher" and (cka := result.metrics.get("cka")) and not teachers:
            yield (
                f"Their patch features agree with a CKA of {cka:.2f}, where 1 is the same features "
                "up to a rotation."
            )


def verdicts(scorecard: Sequence[Card], results: Sequence[Result]) -> list[str]:
    """Of whole models: a sentence for each."""
    judged = (card for card in scorecard if card.role == "student")
    return [f"{answer(card, scorecard, results)}." for card in judged]


def deciding_first(card: Card, results: Sequence[Result]) -> list[Result]:
    own = (result for result in results if result.model == card.model)
    return sorted(own, key=by_gravity)


def answer(card: Card, scorecard: Sequence[Card], results: Sequence[Result]) -> str:
    """A whole model's verdict with its one reason, in a line."""
    result = deciding_first(card, results)[0]
    reference = next((each for each in scorecard if each.role == "reference"), None)
    main = _main(card)
    open_drop = result.metrics.get(f"{main.name}_unseen_drop") if main else None
    if not card.passed or main is None or main.key == "agreement":
        return about(card.model, result.finding)
    if card.remark:
        return f"{card.model} passes, but is {card.remark}"
    if reference is None or open_drop is None:
        return f"{card.model} scores {card.scores[main.key].value:.3f} in {main.title}"
    moved = card.change[main.key]
    told = f"{main.title} {moved.value:+z.3f} ±{moved.value - (moved.low or 0):.3f}"
    if (moved.low or 0) > 0:
        return f"{card.model} is better than {reference.model}: {told}"
    if round(open_drop, 3) == 0:
        return f"{card.model} is no worse than {reference.model}"
    how = "a little below" if (moved.high or 0) < 0 else "not clearly different from"
    return f"{card.model} is {how} {reference.model}: {told}, at worst {-open_drop:.3f}"


def comments(scorecard: Sequence[Card], specs: Sequence[ModelSpec]) -> Iterator[str]:
    """Of whole models: what no one verdict says."""
    judged = [card for card in scorecard if card.role == "student"]
    if any(card.role == "reference" for card in scorecard):
        trained = not all(spec.head and spec.head.exported for spec in specs)
        if trained and any(card.change for card in judged):
            yield "This compares these files, not the recipes that made them; --seeds does that."
        return
    if (ordered := ranking.order(judged)) and ordered[0].tied:
        yield _order(ordered, taught=False)
    for card in ordered[:1]:
        for other in (each for each in scorecard if each.role == "baseline"):
            yield from _against(card, other, own_start=False)


def _first(result: Result) -> Metric:
    return next(each for each in of_check(result.check).values() if each.name in result.scores)


def _order(ordered: Sequence[Card], *, taught: bool) -> str:
    first, main = ordered[0], ranking.main_score(ordered)
    tied = [card.model for card in ordered[1:] if card.tied]
    if [card for card in ordered if card.passed] == [first]:
        return f"Only {first.model} passes."
    if main is None and taught:
        return "There is no winner: these images are too few to rank different architectures."
    if main is None:
        return "There is no winner: ranking different architectures needs a teacher, or labels."
    if not tied:
        return f"{first.model} is the best by {main.title}."
    return (
        f"There is no clear winner: {first.model} has the best {main.title}, but these images "
        f"cannot separate it from {tied[0] if len(tied) == 1 else f'{len(tied)} others'}."
    )


def _verdict(card: Card, teacher: Card | None) -> str:
    problem = (card.problem or "").partition("\n")[0].rstrip(".")
    if card.verdict == "error":
        return f"{card.model} could not be graded: {problem}."
    if not card.passed:
        return f"{card.model} fails: {problem}."
    facts = []
    if main := _main(card):
        facts.append(f"scores {card.scores[main.key].value:.2f} in {main.title}")
        gain = of_check(main.check).get("gain")
        if gain and main.has_gain and gain.key in card.scores:
            way = f"{card.scores[gain.key].value:.0%} of the way from an untrained network"
            facts[0] += f" ({way} to the teacher)"
    if teacher and teacher.parameters and card.parameters:
        facts.append(f"has {card.parameters / teacher.parameters:.0%} of the teacher's parameters")
    if teacher and teacher.seconds_per_image and card.seconds_per_image:
        speed = teacher.seconds_per_image / card.seconds_per_image
        noise = (1 + card.timing_noise) * (1 + teacher.timing_noise)
        if (ratio := max(speed, 1 / speed)) > max(noise, _LEAST_SPEED_RATIO):
            facts.append(f"is {ratio:.1f} times {'faster' if speed > 1 else 'slower'}")
    return f"{card.model} passes. It {joined(facts)}." if facts else f"{card.model} passes."


def _main(card: Card) -> Metric | None:
    return of_score(card.main_score) if card.main_score else ranking.main_score([card])


def _against(card: Card, other: Card, *, own_start: bool) -> Iterator[str]:
    alike = ranking.one_architecture([card, other])
    shown = sorted(map(of_score, card.scores), key=lambda metric: metric.priority)
    leads = {
        metric.title: lead
        for metric in shown
        if metric.column and not metric.percent and (metric.any_architecture or alike)
        if (lead := ranking.lead(card, other, metric)) is not None
    }
    main = _main(card)
    decided = leads.get(main.title) if main else None
    tolerated = own_start and card.passed and decided == -1
    words = {
        1: "better {}",
        -1: "worse {}, though not by enough to fail" if tolerated else "worse {}",
        0: "these images show no difference in {}",
    }
    parts = [
        words[lead].format(joined(titles))
        for lead in sorted(words, key=lambda lead: lead != decided)
        if (titles := [title for title, found in leads.items() if found == lead])
    ]
    if parts:
        yield f"Against {'its starting weights' if own_start else other.model}: {'; '.join(parts)}."
