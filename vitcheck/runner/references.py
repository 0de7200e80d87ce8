"""The models that a check sets its model beside, and that are therefore scored first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from vitcheck.checks.health import HealthCheck, HealthOptions
from vitcheck.data import images
from vitcheck.results import Card, Result, Role
from vitcheck.runner.inputs import ModelKey, Scored
from vitcheck.runner.plan import PlannedCheck
from vitcheck.scoring import cards
from vitcheck.scoring.references import References
from vitcheck.spec import CheckSpec, ModelSpec, Probe
from vitcheck.tasks.base.task import Measurement, Reference, Task

_TEACHERS_HEALTH = {
    "max_outlier_share": 1,
    "min_coherence": -1,
    "max_colour_cka": 1,
    "min_head_variation": 0,
}
"""A teacher is refused only where it is untrained, collapsed, not finite or not repeatable."""


_ROLES: dict[Reference, Role] = {"teacher": "teacher", "untrained": "untrained"}


def teacher_check(model: ModelSpec) -> CheckSpec | None:
    """The `teacher` check that makes a model a student, with a verdict from its main score."""
    found = next((check for check in model.checks if check.name == "teacher"), None)
    return found if found and not (model.reference or found.options.report_only) else None


def original_of(item: PlannedCheck) -> str | None:
    """The model whose own predictions this check holds its model's to."""
    model, kind = item.model, item.check.implementation
    if model.untrained or not any(metric.own_head for metric in kind.metrics):
        return None
    # An exact copy of a classifier keeps to its original's stored baseline.
    live = kind.reads_predictions or model.tolerance != "exact"
    return model.original or (model.golden_of if live else None)


def _is_export(spec: ModelSpec) -> bool:
    if spec.prefix == "ultralytics":
        from vitcheck.models.sources._ultralytics_export import runtime_of

        return runtime_of(Path(spec.target).name) is not None
    return spec.prefix == "onnx" and spec.module is None


class ReferencePlan:
    """For some planned checks: each model that they need, and each way in which it is scored."""

    def __init__(
        self, items: Iterable[PlannedCheck], scored: Mapping[tuple[ModelKey, Hashable], Scored]
    ) -> None:
        self.scored = scored
        self.needed: dict[ModelKey, dict[Hashable, PlannedCheck]] = {}
        self._untrained: dict[tuple[str, str], str] = {}
        """The name of each architecture's untrained network."""
        waiting = [item for item in items if not item.check.problem]
        for item in waiting:
            for role, model in self.models_of(item).items():
                check = item.check
                bare = replace(
                    check,
                    options=check.options.model_copy(update=dict.fromkeys(check.options.floors())),
                    kind="absolute",
                    teacher=None if role == "teacher" else check.teacher,
                )
                waiting += self._add(replace(item, model=model, check=bare))
            if health := self._teachers_health(item):
                self._add(health)

    def _add(self, item: PlannedCheck) -> list[PlannedCheck]:
        own = self.needed.setdefault((item.suite.name, item.model.name), {})
        return [item] if own.setdefault(item.check.scoring, item) is item else []

    def models_of(self, item: PlannedCheck) -> dict[Reference, ModelSpec]:
        check, kind, models = item.check, item.check.implementation, item.suite.models
        found: dict[Reference, ModelSpec] = {}
        if kind.scores_teacher and check.teacher:
            found["teacher"] = replace(models[check.teacher], started_from=None, checks=())
        if not (issubclass(kind, Task) and kind.ranks_by):
            return found
        if original := original_of(item):
            found["original"] = replace(models[original], started_from=None)
        if item.model.started_from and check.name != "agreement":
            found["start"] = replace(models[item.model.started_from], started_from=None)
        labelled = any(metric.labelled for metric in kind.metrics)
        gated = teacher_check(item.model) and (labelled or check.name == "teacher")
        gated = gated and not kind.reads_predictions  # random weights find nothing
        if not item.model.untrained and (gated or "teacher" in found):
            found["untrained"] = self._untrained_twin(item)
        return found

    def _untrained_twin(self, item: PlannedCheck) -> ModelSpec:
        """An export's weights cannot be drawn again, so its teacher's architecture stands in."""
        spec, models = item.model, item.suite.models
        if _is_export(spec) and (name := min(spec.teachers, default=None)):
            spec = models[name]
        architecture = repr((spec.source, spec.args, spec.shape, spec.preprocess, spec.labels))
        if (key := (item.suite.name, architecture)) not in self._untrained:
            others = [name for (suite, _), name in self._untrained.items() if suite == key[0]]
            name = f"untrained {spec.name}" if others else "untrained"
            while name in models:
                name += " (again)"
            self._untrained[key] = name
        return replace(
            spec,
            name=self._untrained[key],
            untrained=True,
            reference=True,
            checks=(),
            golden_of=None,
            started_from=None,
            original=None,
            checkpoint_of=None,
        )

    def _teachers_health(self, item: PlannedCheck) -> PlannedCheck | None:
        """On the sample photos, where a sound model cannot look collapsed."""
        if item.check.name != "teacher" or not teacher_check(item.model):
            return None
        teacher = item.suite.models[item.check.options.model]
        if teacher.health is None:
            return None
        options = HealthOptions.model_validate(_TEACHERS_HEALTH | dict(teacher.health))
        probes = tuple(Probe(name, images.sample_path(name)) for name in images.PHOTOS)
        if max(teacher.preprocess.get("bands") or [0]) > 2:  # which no photo has
            probes = item.check.probes[: len(probes)]
        check = CheckSpec(
            "health", options, "absolute", False, None, probes, implementation=HealthCheck
        )
        return replace(item, model=teacher, check=check)

    def unscored(self, key: ModelKey) -> dict[Hashable, PlannedCheck]:
        """The checks that other models still need this one to be scored by."""
        needed = self.needed.get(key, {}).items()
        return {scoring: item for scoring, item in needed if (key, scoring) not in self.scored}

    def _found(self, item: PlannedCheck) -> Iterator[tuple[Reference, Scored]]:
        for role, model in self.models_of(item).items():
            if scored := self.scored.get(((item.suite.name, model.name), item.check.scoring)):
                yield role, scored

    def measurements(self, item: PlannedCheck) -> dict[Reference, Measurement]:
        return {role: each.measurement for role, each in self._found(item) if each.measurement}

    def cards(self, items: Iterable[PlannedCheck]) -> References:
        """The references of one model's tasks, each with its scores on those."""
        results: dict[Reference, list[Result]] = defaultdict(list)
        for item in items:
            for role, scored in self._found(item):
                # Two exports have no untrained network, and a teacher may be optional.
                if scored.result.reason != "unsupported" and not (
                    role == "teacher" and scored.result.reason in ("unavailable", "model_error")
                ):
                    results[role].append(scored.result)
            if health := self._teachers_health(item):
                key = (health.suite.name, health.model.name), health.check.scoring
                results["teacher"] += [self.scored[key].result] if key in self.scored else []
        found: dict[str, Card] = {
            role: cards.card(own[0].model, own, None, _ROLES.get(role, "baseline"))
            for role, own in results.items()
            if own
        }
        return References(**found)
