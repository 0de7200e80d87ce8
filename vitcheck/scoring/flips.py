"""Which images one model on a scorecard gets wrong that another gets right, and the reverse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vitcheck.results import Answer, Card, ClassScore, Evidence, Flips, Result


def _mistakes(result: Result) -> dict[str, Answer]:
    answers = result.evidence.mistakes if result.evidence else None
    return {each.image: each for each in answers or ()}


def between(new: Result, old: Result) -> Flips:
    """Of two classifiers on the same images."""
    now, then = _mistakes(new), _mistakes(old)
    return Flips(
        against=old.model,
        broken=tuple(each for image, each in now.items() if image not in then),
        fixed=tuple(
            Answer(image=image, label=each.label, said=each.label, picture=each.picture)
            for image, each in then.items()
            if image not in now
        ),
    )


def beside(new: Evidence, old: Mapping[str, float | None], flips: Flips | None) -> Evidence:
    """A classifier's evidence, with a reference's score for each class."""
    classes = [
        ClassScore(name=x.name, value=x.value, reference=old.get(x.name)) for x in new.classes
    ]
    return Evidence.model_validate(dict(new) | {"classes": classes, "flips": flips})


def among(
    graded: Sequence[Card], results: tuple[Result, ...]
) -> tuple[tuple[Result, ...], list[str]]:
    """The last student's flips against the best of those before it, as a release's would be."""
    judged = {r.model: r for r in results if r.evidence and r.evidence.mistakes is not None}
    cards: list[Card] = [card for card in graded if card.model in judged]
    if len(cards) < 2:
        return results, []
    *earlier, last = (card.model for card in cards)
    other = min(reversed(earlier), key=lambda model: len(_mistakes(judged[model])))
    flips = between(judged[last], judged[other])
    if not (flips.broken or flips.fixed):
        return results, []
    evidence = Evidence.model_validate(dict(judged[last].evidence or ()) | {"flips": flips})
    results = tuple(
        result.model_copy(update={"evidence": evidence}) if result is judged[last] else result
        for result in results
    )
    return results, [f"In {last}, {flips}."]
