"""Each score of a history over time, as `templates/trends.html` draws it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vitcheck.results import HistoryEntry, Score
from vitcheck.scoring.metric import of_score

MOST_POINTS = 200


@dataclass(frozen=True)
class TrendPoint:
    entry: HistoryEntry
    score: Score
    baseline: float | None
    x: float
    """From 0 to 1."""
    changed: str
    """What differs from the point before, so that their scores cannot be compared."""

    @property
    def label(self) -> str:
        return self.entry.time[:10] if self.entry.step is None else f"step {self.entry.step}"


@dataclass(frozen=True)
class Trend:
    model: str
    title: str
    points: list[TrendPoint]
    low: float
    high: float

    def y(self, value: float) -> float:
        """From 0 at the top to 1."""
        return (self.high - value) / (self.high - self.low)


def trends(history: Sequence[HistoryEntry]) -> list[Trend]:
    models: dict[tuple[str, str], list[HistoryEntry]] = {}
    for entry in history:
        models.setdefault((entry.suite, entry.model), []).append(entry)
    return [
        _trend(model, name, entries[-MOST_POINTS:])
        for (_, model), entries in models.items()
        for name in dict.fromkeys(name for entry in entries[-MOST_POINTS:] for name in entry.scores)
        if not of_score(name).percent
    ]


def _trend(model: str, name: str, entries: Sequence[HistoryEntry]) -> Trend:
    points: list[TrendPoint] = []
    for index, entry in enumerate(entries):
        if score := entry.scores.get(name):
            last = points[-1].entry if points else entry
            differs = {
                "images": last.images_sha256 != entry.images_sha256,
                "teacher": last.teacher_sha256 != entry.teacher_sha256,
            }
            changed = " and ".join(what for what, other in differs.items() if other)
            points.append(
                TrendPoint(
                    entry, score, entry.baseline.get(name), (index + 0.5) / len(entries), changed
                )
            )
    values = [
        v
        for p in points
        for v in (p.score.low, p.score.value, p.score.high, p.baseline)
        if v is not None
    ]
    return Trend(model, of_score(name).title, points, min(values) - 0.01, max(values) + 0.01)
