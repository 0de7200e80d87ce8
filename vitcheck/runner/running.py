"""The checks that one model's pass is feeding."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vitcheck.checks.base.check import Check, NotApplicableError
from vitcheck.data.duplicates import CopyFilter
from vitcheck.data.images import View
from vitcheck.errors import ImageError, describe
from vitcheck.features.teacher import TeacherFeatures
from vitcheck.gates.gate import Gate
from vitcheck.runner.collector import ResultCollector
from vitcheck.runner.plan import PlannedCheck
from vitcheck.spec import Probe
from vitcheck.tasks.base.task import Task


@dataclass
class RunningCheck:
    check: Check[Any] | Task[Any]
    collector: ResultCollector
    items: list[PlannedCheck]
    views: Sequence[View]
    probes: dict[Path, list[Probe]]
    teacher: TeacherFeatures | None
    copies: CopyFilter | None
    gate: Gate | None
    """Of a task."""
    unread: list[ImageError] = field(default_factory=list)
    fed: bool = False


class RunningChecks:
    """One may end while they are iterated over."""

    def __init__(self) -> None:
        self._checks: list[RunningCheck] = []
        self.notes: list[str] = []
        """What they had to say of the model."""

    def __iter__(self) -> Iterator[RunningCheck]:
        return iter(self._checks)

    def append(self, running: RunningCheck) -> None:
        self._checks.append(running)

    @contextmanager
    def guard(self, collector: ResultCollector, items: list[PlannedCheck]) -> Iterator[None]:
        """One check's error ends that check alone."""
        try:
            yield
        except NotApplicableError as why:
            self.notes += why.args
            self.drop(collector, items)
        except Exception as error:
            if os.environ.get("VITCHECK_DEBUG"):
                raise
            collector.add_all(items, "error", "check_error", describe(error))
            self._end(items)

    def drop(self, collector: ResultCollector, items: list[PlannedCheck]) -> None:
        for item in items:
            collector.pending.pop(item.key, None)
        self._end(items)

    def _end(self, items: list[PlannedCheck]) -> None:
        self._checks = [running for running in self._checks if running.items is not items]
