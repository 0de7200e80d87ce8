"""A history as `templates/trends.html` shows it: the last change, the runs, and each score."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from vitcheck.reports.scorecard import columns
from vitcheck.results import HistoryEntry, Score, Status
from vitcheck.scoring.metric import Metric, of_score

MOST_POINTS = 200
_PAST = {"pass": "passed", "fail": "failed", "error": "could not be judged"}


@dataclass(frozen=True)
class Run:
    entry: HistoryEntry
    number: int
    """Among its model's runs, from 1."""
    changed: str
    """What differs from the run before, so that their scores cannot be compared."""

    @property
    def time(self) -> str:
        return self.entry.time[:16].replace("T", " ")


@dataclass(frozen=True)
class TrendPoint:
    run: Run
    score: Score
    baseline: float | None
    floor: float | None
    x: float
    """From 0 to 1."""
    changed: str
    """What differs from the point before."""
    status: Status
    """Of this score alone; `skip` where nothing held it."""


@dataclass(frozen=True)
class Trend:
    metric: Metric
    points: list[TrendPoint]
    low: float
    high: float

    def y(self, value: float) -> float:
        """From 0 at the top to 1."""
        return (self.high - value) / (self.high - self.low)

    @property
    def ends(self) -> list[str]:
        """The axis's two labels: steps where those rise from run to run, else the runs' numbers."""
        runs = [point.run for point in self.points]
        steps = [run.entry.step for run in runs if run.entry.step is not None]
        if len(steps) == len(runs) and all(a < b for a, b in itertools.pairwise(steps)):
            return [f"step {steps[0]}", f"step {steps[-1]}"]
        return [f"run {runs[0].number}", f"run {runs[-1].number}"]


@dataclass(frozen=True)
class ModelHistory:
    model: str
    runs: list[Run]
    """The oldest first."""

    @functools.cached_property
    def shown(self) -> dict[str, Metric]:
        """The scores that decide, and the others that a floor or a baseline held."""
        entries = [run.entry for run in self.runs]
        held = {key for entry in entries for key in (*entry.limits, *entry.baseline)}
        shown = {
            key: each
            for key, each in self._measured.items()
            if key in held and (each.column or each.ranks or any(key in e.limits for e in entries))
        }
        return columns.deciding(entries[-1:]) | shown or columns.deciding(entries)

    @functools.cached_property
    def _measured(self) -> dict[str, Metric]:
        keys = dict.fromkeys(key for run in self.runs for key in run.entry.scores)
        return {key: of_score(key) for key in keys}

    @property
    def trends(self) -> list[Trend]:
        """A share of the teacher's score repeats that score's chart, unless it has a floor."""
        return [
            _trend(metric, self.runs)
            for key, metric in self._measured.items()
            if not metric.percent or any(key in run.entry.limits for run in self.runs)
        ]

    @property
    def last_change(self) -> str:
        *earlier, now = self.runs
        verdict = f"Run {now.number} {_PAST[now.entry.verdict]}"
        if not earlier:
            return f"{verdict}. There is no earlier run to compare it with."
        before = earlier[-1]
        if before.entry.verdict != now.entry.verdict:
            verdict += f", where run {before.number} {_PAST[before.entry.verdict]}"
        if now.changed:
            return f"{verdict}. Its {now.changed} changed, so the scores cannot be compared."
        moves = [
            _move(metric, before.entry.scores[key].value, now.entry.scores[key].value)
            for key, metric in self.shown.items()
            if key in before.entry.scores and key in now.entry.scores
        ]
        return f"{verdict}. Since the run before, {'; '.join(moves)}." if moves else f"{verdict}."

    @property
    def largest_fall(self) -> str | None:
        """Of any score that is shown, from one run to the next that can be compared with it."""
        falls = [
            (metric.sign * (old.value - new.value), before, now, metric)
            for before, now in itertools.pairwise(self.runs)
            for key, metric in self.shown.items()
            if not (now.changed or metric.percent)
            if (old := before.entry.scores.get(key)) and (new := now.entry.scores.get(key))
        ]
        if len(self.runs) < 3 or not falls:  # of two runs, `last_change` has told it
            return None
        if round((worst := max(falls, key=lambda fall: fall[0]))[0], 3) <= 0:
            return None
        _, before, now, metric = worst
        move = _move(metric, *(run.entry.scores[metric.key].value for run in (before, now)))
        where = f" ({now.entry.checkpoint})" if now.entry.checkpoint else ""
        return f"The largest fall came with run {now.number}{where}: {move}."


def histories(history: Sequence[HistoryEntry]) -> list[ModelHistory]:
    models: dict[tuple[str, str], list[Run]] = {}
    for entry in history:
        runs = models.setdefault((entry.suite, entry.model), [])
        runs.append(Run(entry, len(runs) + 1, _changed(runs[-1].entry, entry) if runs else ""))
    return [ModelHistory(model, runs[-MOST_POINTS:]) for (_, model), runs in models.items()]


def figure(value: float, metric: Metric) -> str:
    return f"{value:.0%}" if metric.percent else f"{value:.3f}"


def _move(metric: Metric, before: float, now: float) -> str:
    first, second = figure(before, metric), figure(now, metric)
    if first == second:
        return f"{metric.title} stayed at {second}"
    by = "" if metric.percent else f" by {abs(round(now, 3) - round(before, 3)):.3f},"
    return f"{metric.title} {'rose' if now > before else 'fell'}{by} from {first} to {second}"


def _changed(before: HistoryEntry, now: HistoryEntry) -> str:
    """A model that did not load has no digests, which is no change."""
    digests = {
        "images": (before.images_sha256, now.images_sha256),
        "teacher": (before.teacher_sha256, now.teacher_sha256),
    }
    scored = before.scores and now.scores
    return " and ".join(what for what, (old, new) in digests.items() if scored and old != new)


def _status(entry: HistoryEntry, metric: Metric) -> Status:
    floor, change = entry.limits.get(metric.key), entry.change.get(metric.key)
    if floor is not None and metric.sign * (entry.scores[metric.key].value - floor) < 0:
        return "fail"
    if change and metric.key in entry.baseline and entry.verdict == "fail":
        ends = (change.low, change.high) if change.low and change.high else (0, 0)
        if all(metric.sign * end < 0 for end in ends):
            return "fail"
    return "skip" if floor is None and metric.key not in entry.baseline else "pass"


def _trend(metric: Metric, runs: Sequence[Run]) -> Trend:
    points: list[TrendPoint] = []
    for index, run in enumerate(runs):
        entry = run.entry
        if score := entry.scores.get(metric.key):
            baseline, floor = entry.baseline.get(metric.key), entry.limits.get(metric.key)
            changed = _changed(points[-1].run.entry, entry) if points else ""
            x = (index + 0.5) / len(runs)
            points.append(
                TrendPoint(run, score, baseline, floor, x, changed, _status(entry, metric))
            )
    values = [
        value
        for p in points
        for value in (p.score.low, p.score.value, p.score.high, p.baseline, p.floor)
        if value is not None
    ]
    return Trend(metric, points, min(values) - 0.01, max(values) + 0.01)
