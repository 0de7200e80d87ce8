"""From one model's measured tasks to its verdict, and to the result that is to carry it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

from vitcheck.gates.gate import Gate
from vitcheck.results import Card, Score
from vitcheck.scoring import cards, verdict
from vitcheck.scoring.references import References
from vitcheck.scoring.verdict import Verdict


def card_of(model: str, gates: Collection[Gate]) -> Card:
    scores: dict[str, Score] = {}
    figures: dict[str, float] = {}
    for gate in gates:
        if measured := gate.measured:
            scores |= cards.keyed(gate.task.spec.name, measured.scores, measured.figures)
            figures |= measured.figures
    return Card(model=model, scores=scores, figures=figures)


def as_student(gates: Collection[Gate], card: Card, references: References) -> dict[Gate, Verdict]:
    """One verdict on all its scores, which the main score's task carries."""
    by_name = {gate.task.spec.name: gate for gate in gates}
    # A teacher that is only compared with has no scores of its own.
    teacher = references.teacher or Card(model="teacher", role="teacher")
    beside = References(**vars(references) | {"teacher": teacher})
    found = verdict.judge(card, beside, {name: gate.limits for name, gate in by_name.items()})
    return {by_name[found.main.check if found.main else "teacher"]: found}


def task_by_task(model: str, references: Mapping[Gate, References]) -> dict[Gate, Verdict]:
    """With no `teacher` check, a task's teacher only serves its floors, if it could be scored."""
    found = {}
    for gate, beside in references.items():
        unscored = {role: card for role, card in vars(beside).items() if card and card.problem}
        held_to = References(**{"start": beside.start, "original": beside.original} | unscored)
        limits = {gate.task.spec.name: gate.limits}
        found[gate] = verdict.judge(card_of(model, [gate]), held_to, limits)
    return found


def shown_trained_by(
    card: Card, references: References, verdicts: Mapping[Gate, Verdict]
) -> Literal["labels", "fidelity"] | None:
    if verdict.labels_show_trained(card, references):
        return "labels"
    passed = any(each.main and each.finding.status == "pass" for each in verdicts.values())
    return "fidelity" if passed and references.untrained else None
