"""Every model's score on the classes where they differ most."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from vitcheck.results import Card, Report, Result
from vitcheck.scoring.metric import of_score

MOST_CLASSES = 8
MARKED = 0.1
"""A score this far below the best model's stands out."""


@dataclass(frozen=True)
class ClassTable:
    title: str
    rows: list[tuple[Card, dict[str, float]]]
    marked_under: dict[str, float]
    """By class, the widest spread first."""
    classes: int
    """How many there are in all."""


def _by_class(result: Result) -> dict[str, float]:
    if (evidence := result.evidence) and evidence.changes:
        return {each.name: each.new.value for each in evidence.changes.classes}
    scored = evidence.classes if evidence else ()
    return {each.name: each.value for each in scored if each.value is not None}


def _title(result: Result) -> str:
    if result.evidence and result.evidence.changes:
        return "AP" if result.evidence.changes.kind == "boxes" else "IoU"
    return "Recall" if result.check == "accuracy" else f"The score of {result.check}"


def of(report: Report) -> ClassTable | None:
    """Beside a reference, each model has a table of its own."""
    scored = [result for result in report.results if _by_class(result)]
    if report.reference or not report.graded[1:] or not scored:
        return None
    main = of_score(report.main_score).check if report.main_score else ""
    first = min(scored, key=lambda result: result.check != main)
    every = (*report.reference_results, *report.results)
    values = {result.model: _by_class(result) for result in every if result.check == first.check}
    rows = [(card, values[card.model]) for card in report.scorecard if values.get(card.model)]
    graded = [own for card, own in rows if card.role == "student"]

    def scores(name: str) -> Iterable[float]:
        return (own[name] for own in graded if name in own)

    names = {name: None for own in graded for name in own}
    widest = sorted(names, key=lambda name: min(scores(name)) - max(scores(name)))
    marked = {name: max(scores(name)) - MARKED for name in widest[:MOST_CLASSES]}
    return ClassTable(_title(first), rows, marked, len(names))
