"""`sweep` and `compare`: the scorecard of several checkpoints or models, with their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vitcheck.commands.grade import arguments
from vitcheck.commands.grade.conclusion import conclude
from vitcheck.commands.grade.scorecard import Conditions, Role, ScoredModels, with_labels_if_usable
from vitcheck.core.spec import CheckSpec, StrPath, Suite
from vitcheck.data import probes
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError, suggest
from vitcheck.results import Report
from vitcheck.suite import load_suite, make_suite, model_entry


def sweep(
    suite: Suite | StrPath,
    model: str,
    checkpoints: str | Sequence[StrPath],
    **conditions: Unpack[Conditions],
) -> Report:
    """Rank one model's checkpoints (a glob, or paths in order) by the scores of its checks."""
    if isinstance(checkpoints, str):
        checkpoints = arguments.matching_checkpoints(checkpoints)
    paths = [probes.resolve(str(path), Path.cwd()) for path in checkpoints]
    if not isinstance(suite, Suite):
        suite = load_suite(suite, checkpoints={model: paths[0]})
    scored = ScoredModels.run(
        *_sweep_suite(suite, model, dict(zip(arguments.short_names(paths), paths, strict=True))),
        **conditions,
    )
    return scored.to_report("sweep", conclude(scored), ranked=True)


def scoring_checks(suite: Suite, model: str) -> tuple[CheckSpec, ...]:
    """The checks of a model that can judge new weights, which differ from every golden."""
    if model not in suite.models:
        raise UsageError(f"unknown model {model!r}. {suggest(model, suite.models)}")
    checks = tuple(c for c in suite.models[model].checks if c.kind == "absolute" or not c.per_image)
    if not checks:
        raise UsageError(f"{model} has only golden checks; give it health, teacher, quality or knn")
    return checks


def _sweep_suite(
    suite: Suite, model: str, checkpoints: dict[str, Path]
) -> tuple[Suite, dict[str, Role]]:
    """The suite in which each checkpoint, by its name, takes the model's place."""
    checks, original = scoring_checks(suite, model), suite.models[model]
    if not any(check.implementation.ranks_by for check in checks):
        raise UsageError(
            f"there is nothing to rank {model} by; give it a teacher, quality or knn check"
        )
    models = {name: replace(spec, checks=(), required=False) for name, spec in suite.models.items()}
    teacher = next((check.teacher for check in checks if check.teacher), None)
    roles: dict[str, Role] = {teacher: "teacher"} if teacher else {}
    for name, path in checkpoints.items():
        name = f"./{name}" if name in suite.models else name
        roles[name] = "student"
        models[name] = replace(
            original,
            name=name,
            checkpoint=path,
            checks=checks,
            required=True,
            checkpoint_given=False,
            golden_of=None,
            checkpoint_of=model,
        )
    if original.started_from:
        roles[original.started_from] = "baseline"
    return replace(suite, models=models, path=None), roles


def compare(
    a: str,
    b: str,
    *,
    images: Sequence[str] | None = None,
    teacher: str | None = None,
    size: int | str | Sequence[int] | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score two models, each `SOURCE` or `SOURCE=CHECKPOINT`, and say how far they agree."""
    names = [a, b if b != a else f"{b} (again)"]
    models = {name: model_entry(source) for name, source in zip(names, (a, b), strict=True)}
    roles: dict[str, Role] = {"teacher": "teacher"} if teacher else {}
    roles |= dict.fromkeys(names, "student")
    checks: dict[str, Any] = {"health": {}, "quality": {}}
    if teacher:
        checks["teacher"] = {"model": "teacher"}
        models["teacher"] = model_entry(teacher) | {"reference": True}
    else:
        # Neither is the other's standard, so their agreement is reported and gates nothing.
        models[names[1]]["checks"] = {
            "teacher": {"model": a, "min_content_cka": -1, "min_image_fidelity": 0}
        }
    data = {
        "name": "compare",
        "size": size,
        "images": list(images or SAMPLES),
        "checks": checks,
        "models": models,
    }
    suite = make_suite(data)
    photos, labelled = (
        arguments.image_keys(images[0], retention=False)
        if images and len(images) == 1
        else ("", {})
    )

    def score(labels: bool) -> ScoredModels:
        more = {"images": photos, "checks": checks | labelled}
        return ScoredModels.run(make_suite(data | more) if labels else suite, roles, **conditions)

    scored = with_labels_if_usable(score, labelled) if labelled else score(False)
    sentences = conclude(scored)
    if not teacher and (result := scored.result(names[1], "teacher")) and result.metrics:
        sentences.append(
            f"Their patch features agree with a CKA of {result.metrics['cka']:.2f}, where 1 is the "
            f"same features up to a rotation."
        )
    return scored.to_report("compare", sentences, ranked=True)
