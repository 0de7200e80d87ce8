"""From a suite's results to a scorecard: a row for each model, and their order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, TypedDict, Unpack

from vitcheck.api import execute
from vitcheck.commands.grade.profile import ModelProfiler
from vitcheck.core.registry import CHECKS
from vitcheck.core.spec import Precision, Suite
from vitcheck.errors import SuiteError
from vitcheck.metrics import paired
from vitcheck.results import SCORES, RankingRow, Report, Result, Score, ScorecardRow
from vitcheck.runner import Progress, Settings

Role = Literal["student", "teacher", "baseline", "untrained"]

RANKED_BY = ("knn_accuracy", "linear_accuracy", "miou", "image_fidelity")
"""Models are ranked by the first that all have. None of these favours a coarse or a fine grid."""


class Conditions(TypedDict, total=False):
    device: str
    precision: Precision
    batch_size: int | None
    pictures: bool
    progress: Progress | None


class ScoredModels:
    """A report's models, with their scores and the order that those give."""

    @classmethod
    def run(
        cls, suite: Suite, roles: Mapping[str, Role], **conditions: Unpack[Conditions]
    ) -> ScoredModels:
        shown = next(c.probes for model in suite.models.values() for c in model.checks)
        untrained = next((name for name, role in roles.items() if role == "untrained"), None)
        pictures = conditions.get("pictures", False)
        profiler = ModelProfiler(suite.name, shown, pictures=pictures, untrained=untrained)
        return cls(
            suite,
            roles,
            execute(suite, Settings("score", opener=profiler.open, **conditions)),
            profiler,
        )

    def __init__(
        self,
        suite: Suite,
        roles: Mapping[str, Role],
        report: Report,
        profiler: ModelProfiler | None = None,
    ) -> None:
        self.suite, self.report = suite, report
        self.profiler = profiler or ModelProfiler(suite.name, (), pictures=False)
        self.results: dict[str, list[Result]] = {name: [] for name in roles}
        for result in (*self.report.results, *self.report.reference_results):
            self.results.setdefault(result.model, []).append(result)
        self.roles = roles
        self.students = [name for name, role in roles.items() if role == "student"]
        self.has_teacher = "teacher" in roles.values()
        self.rows = {name: self._row(name, role) for name, role in roles.items()}

    def result(self, model: str, check: str) -> Result | None:
        return next((r for r in self.results[model] if r.check == check), None)

    def _row(self, name: str, role: Role) -> ScorecardRow:
        scores, limits = {}, {}
        for score, (check, metric) in SCORES.items():
            if role == "teacher":  # its students' checks have scored it on the same split
                results = (self.result(student, check) for student in self.students)
                theirs = next((r for r in results if r and r.metrics.get(metric) is not None), None)
                if theirs and score != "mean_patch_fidelity":
                    scores[score] = Score.of(theirs, f"teacher_{metric}") or Score(
                        value=1, low=1, high=1
                    )
                continue
            result = (
                self.result(name, check)
                if self.has_teacher or (check != "teacher" and metric != "retention")
                else None
            )
            if result and (found := Score.of(result, metric)):
                scores[score] = found
                if role == "student" and (limit := result.thresholds.get(f"min_{metric}")):
                    limits[score] = limit
        passed = all(result.ok for result in self.results[name])
        return ScorecardRow(
            model=name,
            role=role,
            verdict=None if role != "student" else "pass" if passed else "fail",
            parameters=next((m.parameters for m in self.report.models if m.name == name), None),
            file_bytes=self.profiler.file_bytes.get(name),
            seconds_per_image=self.profiler.seconds.get(name),
            scores=scores,
            limits=limits,
        )

    def _per_image(self, model: str, score: str) -> dict[str, float]:
        check, metric = SCORES.get(score) or score.split(".")
        result = self.result(model, check)
        return result.per_image.get(metric, {}) if result else {}

    def lead(self, first: str, second: str, score: str) -> int | None:
        """1 if `first` is better by a paired test, -1 if worse, 0 if the images cannot tell."""
        change = paired.by_image(self._per_image(first, score), self._per_image(second, score))
        if change is None:
            return None
        return 0 if abs(change.mean) <= change.reach + 1e-6 else 1 if change.mean > 0 else -1

    def same_architecture(self, names: Sequence[str]) -> bool:
        specs = [self.suite.models[name] for name in names]
        return all(
            (s.source, s.args, s.size) == (specs[0].source, specs[0].args, specs[0].size)
            for s in specs
        )

    @functools.cached_property
    def ranked_by(self) -> str | None:
        """With too few images for fidelity, one architecture's checkpoints can still be ordered."""
        candidates = [
            score for score in RANKED_BY if self.has_teacher or SCORES[score][0] != "teacher"
        ]
        if self.has_teacher and self.same_architecture(self.students):
            candidates.append("teacher.content_cka")
        scored = [
            name for name in self.students if any(self._per_image(name, s) for s in candidates)
        ]
        return next(
            (s for s in candidates if scored and all(self._per_image(n, s) for n in scored)), None
        )

    @functools.cached_property
    def columns(self) -> list[str]:
        """Every metric that the students' checks rank by, and that all the scored ones have."""
        checks = dict.fromkeys(r.check for name in self.students for r in self.results[name])
        known = [f"{check}.{metric}" for check in checks for metric in CHECKS.load(check).ranks_by]
        scored = [n for n in self.students if any(self._value(n, c) is not None for c in known)]
        return [c for c in known if scored and all(self._value(n, c) is not None for n in scored)]

    @functools.cached_property
    def order(self) -> list[str]:
        """The students that could be scored: those that pass first, then by their score.

        Without `ranked_by`, the columns' mean orders one architecture's checkpoints.
        """
        by = [self.ranked_by] if self.ranked_by else self.columns
        values = {name: [self._value(name, score) for score in by] for name in self.students}
        return sorted(
            (name for name, found in values.items() if found and None not in found),
            key=lambda name: (self.rows[name].verdict != "pass", -sum(filter(None, values[name]))),
        )

    @functools.cached_property
    def best(self) -> list[str]:
        """The first in `order`, and all that no paired test sets below it."""
        return [
            name
            for name in self.order
            if self.rows[name].verdict == self.rows[self.order[0]].verdict
            and not (self.ranked_by and self.lead(self.order[0], name, self.ranked_by))
        ]

    def _value(self, model: str, score: str) -> float | None:
        check, metric = SCORES.get(score) or score.split(".")
        result = self.result(model, check)
        return result.metrics.get(metric) if result else None

    def ranking(self) -> tuple[RankingRow, ...]:
        """The students in the order given."""
        comparable = self.ranked_by or len(self.best) == 1 or self.same_architecture(self.students)
        return tuple(
            RankingRow(
                name=name,
                scores={column: self._value(name, column) for column in self.columns},
                passed=self.rows[name].verdict == "pass",
                place=self.order.index(name) + 1 if comparable and name in self.order else None,
                tied=len(self.best) > 1 and name in self.best,
            )
            for name in self.students
        )

    def to_report(
        self, command: str, conclusion: Sequence[str], *, ranked: bool, notes: Sequence[str] = ()
    ) -> Report:
        unscored = [
            f"{name} could not be scored: {self.results[name][0].finding}"
            for name, row in self.rows.items()
            if row.role == "baseline"
            and self.results[name]
            and not any(r.metrics for r in self.results[name])
        ]
        order = list(self.rows)
        shown = [panel for panel in self.profiler.panels if panel.model in order]
        return self.report.model_copy(
            update={
                "command": command,
                "scorecard": tuple(
                    row for row in self.rows.values() if row.role != "untrained" or row.scores
                ),
                "ranking": self.ranking() if ranked else (),
                "conclusion": tuple(conclusion),
                "panels": tuple(sorted(shown, key=lambda panel: order.index(panel.model))),
                "notes": (*self.report.notes, *notes, *unscored),
            }
        )


def with_labels_if_usable(
    score: Callable[[bool], ScoredModels], labelled: Collection[str]
) -> ScoredModels:
    """`score(True)` adds the `labelled` checks. Subfolders need not be meant as classes."""
    try:
        scored = score(True)
        errors = [r for r in scored.report.results if r.status == "error"]
        if not errors or any(result.check not in labelled for result in errors):
            return scored
        why = errors[0].finding
    except SuiteError as error:
        why = error.problems[0]
    scored = score(False)
    update = {
        "caveats": (*scored.report.caveats, "the subfolders were not used as labels"),
        "notes": (*scored.report.notes, f"The subfolders were not used as labels: {why}"),
    }
    scored.report = scored.report.model_copy(update=update)
    return scored
