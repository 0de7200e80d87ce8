"""`compare` and `sweep`: other models handed to the same runner, and one table of their scores."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, TypedDict, Unpack

from vitcheck.api import execute
from vitcheck.core.registry import CHECKS
from vitcheck.core.spec import Precision, StrPath, Suite
from vitcheck.data import probes
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError, suggest
from vitcheck.results import RankingRow, Report, Result
from vitcheck.runner import Progress, Settings
from vitcheck.suite import load_suite, make_suite, model_entry


class Conditions(TypedDict, total=False):
    device: str
    precision: Precision
    batch_size: int | None
    pictures: bool
    progress: Progress | None


def sweep(
    suite: Suite | StrPath,
    model: str,
    checkpoints: str | Sequence[StrPath],
    **conditions: Unpack[Conditions],
) -> Report:
    """Rank one model's checkpoints (a glob, or paths in order) by the scores of its checks."""
    if isinstance(checkpoints, str):
        pattern = os.path.expanduser(checkpoints)  # noqa: PTH111
        found = glob.glob(pattern, recursive=True)  # noqa: PTH207
        checkpoints = sorted(
            found,
            key=lambda name: [
                int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)
            ],
        )
        if not checkpoints:
            raise UsageError(f"{pattern!r} matches no checkpoint")
    paths = [probes.resolve(str(path), Path.cwd()) for path in checkpoints]
    if not isinstance(suite, Suite):
        suite = load_suite(suite, checkpoints={model: paths[0]})
    if model not in suite.models:
        raise UsageError(f"unknown model {model!r}. {suggest(model, suite.models)}")
    original = suite.models[model]
    checks = tuple(
        check for check in original.checks if check.kind == "absolute" or not check.per_image
    )
    if not any(CHECKS.load(check.name).ranks_by for check in checks):
        raise UsageError(
            f"there is nothing to rank {model} by; give it a teacher, quality or knn check"
        )
    models = {name: replace(spec, checks=(), required=False) for name, spec in suite.models.items()}
    root = Path(os.path.commonpath([path.parent for path in paths]))
    names = []
    for path in paths:
        name = path.relative_to(root).as_posix()
        names.append(f"./{name}" if name in suite.models else name)
        models[names[-1]] = replace(
            original,
            name=names[-1],
            checkpoint=path,
            checks=checks,
            required=True,
            checkpoint_given=False,
            golden_of=None,
        )
    report = execute(replace(suite, models=models, path=None), Settings("score", **conditions))
    return report.model_copy(update={"command": "sweep", "ranking": _rank(names, report.results)})


def compare(
    a: str,
    b: str,
    *,
    images: Sequence[str] | None = None,
    teacher: str | None = None,
    size: int | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score two models, each `SOURCE` or `SOURCE=CHECKPOINT`, and say how far they agree."""
    names = [a, b if b != a else f"{b} (again)"]
    shared: dict[str, Any] = {"health": {}, "quality": {}}
    models = {name: model_entry(source) for name, source in zip(names, (a, b), strict=True)}
    if teacher:
        shared["teacher"] = {"model": "teacher"}
        models["teacher"] = model_entry(teacher) | {"reference": True}
    else:
        # Neither is the other's standard, so their agreement is reported and gates nothing.
        models[names[1]]["checks"] = {"teacher": {"model": a, "min_content_cka": -1}}
    photos = list(images or SAMPLES)
    suite = make_suite(
        {"name": "compare", "size": size, "images": photos, "checks": shared, "models": models}
    )
    report = execute(suite, Settings("score", **conditions))
    return report.model_copy(update={"command": "compare", "ranking": _rank(names, report.results)})


def _rank(names: Sequence[str], results: Sequence[Result]) -> tuple[RankingRow, ...]:
    """Sound models first, then by the mean of the scores that all of them have."""
    own = {name: [result for result in results if result.model == name] for name in names}
    scores = {
        name: {
            f"{r.check}.{metric}": value
            for r in found
            for metric, value in r.metrics.items()
            if value is not None
        }
        for name, found in own.items()
    }
    checks = {result.check: CHECKS.load(result.check).ranks_by for result in results}
    # Where two checks give one metric, it comes from the check that gives the most.
    known = [f"{c}.{m}" for c in sorted(checks, key=lambda c: -len(checks[c])) for m in checks[c]]
    scored = [name for name in names if scores[name].keys() & known]
    columns: dict[str, str] = {}
    for column in known:
        if scored and all(column in scores[name] for name in scored):
            columns.setdefault(column.partition(".")[2], column)
    passed = {name: all(result.ok for result in found) for name, found in own.items()}
    order = sorted(
        scored if columns else (),
        key=lambda name: (not passed[name], -fmean(scores[name][c] for c in columns.values())),
    )
    return tuple(
        RankingRow(
            name=name,
            scores={c: scores[name].get(c) for c in columns.values()},
            passed=passed[name],
            place=order.index(name) + 1 if name in order else None,
        )
        for name in names
    )
