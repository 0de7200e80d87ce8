"""Whole models' verdicts, each with its reason and its causes, alike in every format."""

from __future__ import annotations

from dataclasses import dataclass

from vitcheck.results import GRAVEST_FIRST, Card, Report, Result, Status
from vitcheck.scoring import conclusion


@dataclass(frozen=True)
class ModelAnswer:
    card: Card
    results: list[Result]
    """The one that gave its verdict comes first."""
    text: str
    causes: list[str]

    @property
    def status(self) -> Status:
        """The status whose colour it takes."""
        return "stale" if self.card.passed and self.card.remark else self.results[0].status

    @property
    def badge(self) -> str:
        return (self.card.verdict or "").upper()


def of(report: Report) -> list[ModelAnswer]:
    """Those that did not pass come first."""
    found = [_answer(card, report) for card in report.graded]
    return sorted(found, key=lambda each: GRAVEST_FIRST.index(each.status))


def _answer(card: Card, report: Report) -> ModelAnswer:
    own = conclusion.deciding_first(card, report.results)
    # A pass needs one line, but a model alone or by its slices has more to tell.
    alone = len(report.graded) == 1 and not report.reference
    told = [result for result in own if alone or not result.ok or result.slices]
    also = [f"Also, {result.finding}." for result in own[1:] if not result.ok]
    causes = dict.fromkeys([*also, *(cause for result in told for cause in result.causes)])
    text = conclusion.answer(card, report.scorecard, report.results)
    return ModelAnswer(card, own, text, [*causes])
