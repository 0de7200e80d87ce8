"""`sweep`: the scorecard of one model's checkpoints, with their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from vitcheck.commands import scorer
from vitcheck.commands.grade import arguments
from vitcheck.commands.scorer import Conditions
from vitcheck.data import probes
from vitcheck.errors import UsageError
from vitcheck.results import Report
from vitcheck.spec import StrPath, Suite
from vitcheck.suite import load_suite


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
