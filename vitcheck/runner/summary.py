"""Gathering runners' verdicts into one `Report`."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vitcheck import devices
from vitcheck.lazy import torch
from vitcheck.results import Report
from vitcheck.runner.session import Runner


def summarise(runners: Sequence[Runner], *, notes: Sequence[str] = (), **fields: Any) -> Report:
    environment = {
        "vitcheck": version("vitcheck"),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    remarks = list(notes)
    for runner in runners:
        if runner.models:
            precision = runner.settings.precision
            environment |= {
                "device": devices.label(runner.device),
                "precision": precision,
                "threads": str(torch.get_num_threads()),
            }
            environment |= runner.libraries
            if devices.is_slow(runner.device, precision):
                remarks.append(devices.slow_warning(precision))
    return Report(
        results=tuple(result for runner in runners for result in runner.results),
        models=tuple(info for runner in runners for info in runner.models.values()),
        panels=tuple(panel for runner in runners for panel in runner.panels),
        environment=environment,
        notes=tuple(dict.fromkeys(remarks)),
        invocations={
            runner.suite.name: _invocation(runner) for runner in runners if runner.suite.path
        },
        **fields,
    )


def _invocation(runner: Runner) -> tuple[str, ...]:
    """The arguments that load the same weights again. A lower precision is left out, so that a
    suggested `record` never stores a golden that is less exact than it could be."""
    words = [_shortest(runner.suite.path)]
    for model in runner.suite.models.values():
        if model.checkpoint_given:
            words += ["--checkpoint", f"{model.name}={_shortest(model.checkpoint)}"]
    return tuple(words)


def _shortest(path: Path | None) -> str:
    assert path is not None
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()
