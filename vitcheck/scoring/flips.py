"""Which images one model on a scorecard gets wrong that another gets right, and the reverse."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.results import Answer, Card, Evidence, Flips, Result


def among(
    graded: Sequence[Card], results: tuple[Result, ...]
) -> tuple[tuple[Result, ...], list[str]]:
    """The last student's flips against the best of those before it, as a release's would be."""
    judged = {r.model: r for r in results if r.evidence and r.evidence.mistakes is not None}
    cards: list[Card] = [card for card in graded if card.model in judged]
    if len(cards) < 2:
        return results, []
    wrong = {
        card.model: {each.image: each for each in judged[card.model].evidence.mistakes or ()}  # type: ignore[union-attr]
        for card in cards
    }
    *earlier, last = wrong
    other = min(reversed(earlier), key=lambda model: len(wrong[model]))
    now, then = wrong[last], wrong[other]
    flips = Flips(
        against=other,
        broken=tuple(each for image, each in now.items() if image not in then),
        fixed=tuple(
            Answer(image=image, label=each.label, said=each.label, picture=each.picture)
            for image, each in then.items()
            if image not in now
        ),
    )
    if not (flips.broken or flips.fixed):
        return results, []
    evidence = Evidence.model_validate(dict(judged[last].evidence or ()) | {"flips": flips})
    results = tuple(
        result.model_copy(update={"evidence": evidence}) if result is judged[last] else result
        for result in results
    )
    return results, [f"In {last}, {flips}."]
