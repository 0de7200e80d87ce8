"""`sweep` and `compare`: the scorecard of several checkpoints or models, with their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from vitcheck.commands import scorer
from vitcheck.commands.grade import arguments, labels
from vitcheck.commands.scorer import Conditions
from vitcheck.data import SAMPLE_SIZE, datasets, probes
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError
from vitcheck.results import Report
from vitcheck.spec import StrPath, Suite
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
    spec = scorer.student(suite, model)
    if not scorer.scoring_checks(spec):
        raise UsageError(
            f"there is nothing to rank {model} by; give it a teacher, quality or knn check"
        )
    names = (f"./{name}" if name in suite.models else name for name in arguments.short_names(paths))
    students = [
        replace(spec, name=name, checkpoint=path, checkpoint_of=model)
        for name, path in dict(zip(names, paths, strict=True)).items()
    ]
    return scorer.score("sweep", suite, students, **conditions)


@datasets.reading_once()
def compare(
    a: str,
    b: str,
    *,
    images: Sequence[str] | None = None,
    teacher: str | None = None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int = SAMPLE_SIZE,
    ignore_index: int | None = None,
    size: int | str | Sequence[int] | None = None,
    **conditions: Unpack[Conditions],
) -> Report:
    """Score two models, each `SOURCE` or `SOURCE=CHECKPOINT`, and say how far they agree."""
    names = [a, b if b != a else f"{b} (again)"]
    models = {name: model_entry(source) for name, source in zip(names, (a, b), strict=True)}
    checks: dict[str, Any] = {"health": {}, "quality": {}}
    if teacher:
        checks["teacher"] = {"model": "teacher"}
        models["teacher"] = model_entry(teacher) | {"reference": True}
    else:
        # Neither is the other's standard, so their agreement is reported and gates nothing.
        models[names[1]]["checks"] = {"teacher": {"model": a, "report_only": True, "top_up": False}}
    given = images or SAMPLES
    only = given[0] if len(given) == 1 else None
    if data := labels.request(only, train, label, by, max_images, ignore_index):
        photos, labelled = labels.image_keys(data)
    else:
        each = (labels.request(text, max_images=max_images) for text in given)
        photos, labelled = [labels.image_entry(part) for part in each if part], {}
    keys = {"size": size, "images": photos, "checks": checks | labelled, "models": models}
    suite = make_suite({"name": "compare"} | keys)
    report = scorer.score("compare", suite, [suite.models[name] for name in names], **conditions)
    report = labels.with_findings(report, data)
    agreement = [
        f"Their patch features agree with a CKA of {result.metrics['cka']:.2f}, where 1 is the "
        "same features up to a rotation."
        for result in report.results
        if result.check == "teacher" and result.metrics and not teacher
    ]
    return report.model_copy(update={"conclusion": (*report.conclusion, *agreement)})
