"""Gathering runners' verdicts into one `Report`."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from vitcheck.core import devices
from vitcheck.core.names import shortest
from vitcheck.core.spec import Suite
from vitcheck.lazy import torch
from vitcheck.results import Report
from vitcheck.runner.runner import Runner


def summarise(
    runners: Sequence[Runner],
    *,
    notes: Sequence[str] = (),
    filters: Sequence[str] = (),
    **fields: Any,
) -> Report:
    """`filters` are the flags that select the same items again, for the commands to run next."""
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
            runner.suite.name: (*_invocation(runner.suite), *filters)
            for runner in runners
            if runner.suite.path
        },
        **fields,
    )


def _invocation(suite: Suite) -> list[str]:
    """The arguments that load the same weights again."""
    words = [shortest(suite.path)] if suite.path else []
    for model in suite.models.values():
        if model.checkpoint and model.checkpoint_given:
            words += ["--checkpoint", f"{model.name}={shortest(model.checkpoint)}"]
    return words
