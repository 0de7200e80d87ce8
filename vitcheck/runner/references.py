"""The models that a check sets its model beside, and that are therefore scored first."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from vitcheck.checks.base.check import Reference
from vitcheck.runner.inputs import ModelKey
from vitcheck.runner.plan import PlannedCheck


def of(item: PlannedCheck) -> dict[Reference, ModelKey]:
    kind, names = item.check.implementation, dict[Reference, str]()
    if kind.scores_teacher and item.check.teacher:
        names["teacher"] = item.check.teacher
    if kind.ranks_by and item.model.started_from and not kind.per_image:
        names["start"] = item.model.started_from
    return {role: (item.suite.name, name) for role, name in names.items()}


def needed(items: Iterable[PlannedCheck]) -> dict[ModelKey, dict[Hashable, PlannedCheck]]:
    """For each such model, each way in which it must be scored: once, and with no floors."""
    found: dict[ModelKey, dict[Hashable, PlannedCheck]] = {}
    waiting = [item for item in items if not item.check.problem]
    for item in waiting:
        for role, key in of(item).items():
            check = item.check
            if check.scoring in found.setdefault(key, {}):
                continue
            bare = replace(
                check,
                options=check.options.model_copy(update=dict.fromkeys(check.options.floors())),
                kind="absolute",
                teacher=None if role == "teacher" else check.teacher,
            )
            model = replace(item.suite.models[key[1]], started_from=None)
            found[key][check.scoring] = replace(item, model=model, check=bare)
            waiting.append(found[key][check.scoring])
    return found
