"""When a training run has gone wrong: a collapse, or a sustained fall of its score."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.results import HistoryEntry, Score

FOLLOWED = ("knn_accuracy", "linear_accuracy", "miou", "image_fidelity", "teacher.content_cka")
"""A run is followed by the first of these that it has."""
PATIENCE = 2
MARGIN = 0.05
"""Stands in for the interval of a score that has none."""


def followed_score(entries: Sequence[HistoryEntry]) -> str | None:
    return next((name for name in FOLLOWED if any(name in e.scores for e in entries)), None)


def best(entries: Sequence[HistoryEntry]) -> HistoryEntry | None:
    """Of those that pass, the one with the highest score; the latest where there is no score."""
    name = followed_score(entries) or ""
    passed = [entry for entry in reversed(entries) if entry.verdict == "pass"]
    return max(passed, key=lambda e: e.scores.get(name, Score(value=0)).value, default=None)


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
    name = followed_score(entries) or ""
    scores = [entry.scores[name] for entry in entries if name in entry.scores]
    peak = max((score.value for score in scores[:-PATIENCE]), default=0)
    highs = [s.value + MARGIN if s.high is None else s.high for s in scores[-PATIENCE:]]
    if not highs or max(highs) >= peak:
        return None
    return (
        f"{name} has been below its best, {peak:.2f}, for {PATIENCE} checkpoints; it is now "
        f"{scores[-1].value:.2f}."
    )


def alarm(entries: Sequence[HistoryEntry]) -> str | None:
    return collapse(entries) or sustained_fall(entries)
