"""The one rule for which score ranks models, which of two is better, and which is the best."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from vitcheck.results import Card
from vitcheck.scoring import paired
from vitcheck.scoring.metric import Metric, of_score

C = TypeVar("C", bound=Card)


def one_architecture(cards: Sequence[Card]) -> bool:
    return len({card.architecture for card in cards} - {None}) < 2


def ranking_scores(cards: Sequence[Card]) -> list[Metric]:
    """Those that can compare all the cards that were scored. The first is the main score."""
    found = map(of_score, dict.fromkeys(key for card in cards for key in card.scores))
    usable = [m for m in found if m.ranks and (m.any_architecture or one_architecture(cards))]
    scored = [card for card in cards if any(metric.key in card.scores for metric in usable)]
    shared = [m for m in usable if all(m.key in card.scores for card in scored)]
    # Each architecture has its own untrained network; a score must have told for all of them.
    told = max((of_score(card.main_score).priority for card in cards if card.main_score), default=0)
    return sorted(shared, key=lambda metric: (metric.priority < told, metric.priority))


def main_score(cards: Sequence[Card]) -> Metric | None:
    return next(iter(ranking_scores(cards)), None)


def lead(first: Card, second: Card, metric: Metric) -> int | None:
    """1 if `first` is better by a paired test, -1 if worse, 0 if the images cannot tell."""
    own, other = first.scores.get(metric.key), second.scores.get(metric.key)
    ahead, behind = paired.lead(own, other, metric.sign), paired.lead(other, own, metric.sign)
    return ahead.exceeds() - behind.exceeds() if ahead and behind else None


def order(cards: Sequence[C]) -> list[C]:
    """Those that pass first, then by the main score. A tie goes to the next score, then the first.

    A card that lacks the main score is left out.
    """
    by = ranking_scores(cards)
    return sorted(
        (card for card in cards if all(metric.key in card.scores for metric in by)),
        key=lambda c: (not c.passed, [-metric.sign * c.scores[metric.key].value for metric in by]),
    )


def best(cards: Sequence[C]) -> C | None:
    """The one to ship, if any passes."""
    return next((card for card in order(cards) if card.passed), None)


def placed(cards: Sequence[Card]) -> list[Card]:
    """The cards as given, each with its `place`, and `tied` where the images name no winner."""
    main, ordered = main_score(cards), order(cards)
    leaders = [
        card.model
        for card in ordered
        if card.verdict == ordered[0].verdict and not (main and lead(ordered[0], card, main))
    ]
    comparable = main is not None or len(leaders) == 1
    places = {card.model: place for place, card in enumerate(ordered, 1) if comparable}
    tied = leaders if len(leaders) > 1 else []
    return [
        card.model_copy(update={"place": places.get(card.model), "tied": card.model in tied})
        for card in cards
    ]
