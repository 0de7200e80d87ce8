"""When a training run has gone wrong: a collapse, or a sustained fall of its score."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.results import HistoryEntry
from vitcheck.scoring import ranking

PATIENCE = 2


def collapse(entries: Sequence[HistoryEntry]) -> str | None:
    """Why the last entry counts as a collapse, if it does.

    Random weights give much the same output for every image too, so a network that is still
    untrained has collapsed only if it once had not.
    """
    last = entries[-1]
    was_sound = any(not entry.collapse and entry.verdict != "error" for entry in entries[:-1])
    return last.collapse if was_sound or not last.untrained else None


def sustained_fall(entries: Sequence[HistoryEntry]) -> str | None:
    """Whether each of the last few scores has its whole interval below the best before them."""
    main = ranking.main_score(entries)
    scores = [entry.scores[main.key] for entry in entries if main and main.key in entry.scores]
    if main is None or len(scores) <= PATIENCE:
        return None
    peak = max((score.value for score in scores[:-PATIENCE]), key=lambda value: main.sign * value)
    for score in scores[-PATIENCE:]:
        at_best = score.high if main.higher_is_better else score.low
        if at_best is None:
            at_best = score.value + main.sign * main.margin
        if main.sign * at_best >= main.sign * peak:
            return None
    return (
        f"{main.title} has been worse than its best, {peak:.2f}, for {PATIENCE} checkpoints; it is "
        f"now {scores[-1].value:.2f}."
    )


def alarm(entries: Sequence[HistoryEntry]) -> str | None:
    return collapse(entries) or sustained_fall(entries)
