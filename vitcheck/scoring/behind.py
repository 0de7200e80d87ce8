"""Of several heads on one scorecard, those that are clearly worse than the best."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.results import Card, Result
from vitcheck.scoring import change, change_summary, paired, ranking
from vitcheck.text import listed


def with_remarks(cards: Sequence[Card], results: Sequence[Result]) -> list[Card]:
    """Each keeps its verdict, which must not depend on what it was graded beside."""
    main, best = ranking.main_score(cards), ranking.best(cards)
    if not (main and main.own_head and best):
        return list(cards)
    of_model = {result.model: result for result in results if result.check == main.check}
    remarked = []
    for card in cards:
        lead = paired.between(card.scores.get(main.key), best.scores[main.key])
        moved = lead and change.Change(main, best.scores[main.key].value, lead)
        if moved and change.judge([moved], best.model, "limit").status == "fail":
            lost = listed(_lost_classes(of_model[card.model], of_model[best.model]), 3)
            remark = f"worse than {best.model}: {moved}" + (f"; it lost on {lost}" if lost else "")
            card = card.model_copy(update={"remark": remark})
        remarked.append(card)
    return remarked


def _lost_classes(own: Result, best: Result) -> list[str]:
    if hasattr(own.detail, "changes"):
        classes = own.detail.changes(best.detail, drawn=False).classes
        return [each.name for each in classes if change_summary.fell(each)]
    mine, theirs = (
        {each.name: each.value or 0 for each in result.evidence.classes} if result.evidence else {}
        for result in (own, best)
    )
    drops = {name: theirs.get(name, 0) - value for name, value in mine.items()}
    return sorted((name for name in drops if drops[name] > 0), key=drops.__getitem__, reverse=True)
