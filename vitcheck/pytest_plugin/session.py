"""One pytest process's suites, and the runner that its items share."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pytest

from vitcheck import api
from vitcheck.errors import GoldenError
from vitcheck.inference import devices
from vitcheck.pytest_plugin import options, process_reports
from vitcheck.pytest_plugin.workers import WorkerResources
from vitcheck.results import Report
from vitcheck.runner import PlannedCheck, Runner, Settings
from vitcheck.spec import Suite
from vitcheck.suite import load_suite


class SuiteSession:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.recording: bool = config.option.vitcheck_record
        self.selection: api.Selection = {
            "checkpoints": options.checkpoints(config),
            "require": config.option.vitcheck_require,
        }
        self.is_worker = hasattr(config, "workerinput")
        self.resources = WorkerResources()
        self.selected: list[PlannedCheck] = []
        self.planned: dict[Path, list[PlannedCheck]] = {}
        """All the items of each suite that was collected."""
        self.caveats: list[str] = []
        self.fixture_reports: list[Report] = []
        self.known: list[str] = []
        self.gaps: list[str] = []
        self._seconds = 0.0
        self._suites: dict[Path, Suite] = {}

    def load(self, path: Path) -> Suite:
        """A collected suite, with the weights that the options name."""
        if path.resolve() not in self._suites:
            suite = load_suite(path, checkpoints=self.selection["checkpoints"])
            api.prepare([*self._suites.values(), suite], {})  # refuses two suites of one name
            self._suites[path.resolve()] = api.customise(suite, self.selection)
            self.known += suite.models
        return self._suites[path.resolve()]

    @functools.cached_property
    def settings(self) -> Settings:
        given = self.config.option
        return Settings(
            mode="record" if self.recording else "run",
            device=given.vitcheck_device,
            precision=given.vitcheck_precision,
            batch_size=given.vitcheck_batch_size,
            strict=given.vitcheck_strict,
            force=given.vitcheck_force,
            pictures=bool(given.vitcheck_html),
            prune=given.vitcheck_prune,
        )

    @functools.cached_property
    def runner(self) -> Runner:
        runner = Runner(self._suites.values(), self.selected, self.settings)
        self.config.add_cleanup(runner.close)
        return runner

    @contextmanager
    def working(self, runner: Runner) -> Iterator[None]:
        """Give a runner this process's device and cores, and count its time."""
        started, gpus = time.monotonic(), devices.gpu_count() if self.is_worker else 0
        runner.settings = replace(
            self.settings, device=self.resources.device(self.settings.device, gpus)
        )
        try:
            with self.resources.cores():
                yield
        finally:
            self._seconds += time.monotonic() - started

    def report(self, *, ran: bool, skipped: bool) -> process_reports.ProcessReport:
        problems = []
        try:
            if not self.gaps:
                self.runner.find_unchecked()
        except GoldenError as error:
            problems.append(str(error))
        # The report names the thread count.
        with (self.resources if self.runner.models else WorkerResources()).cores():
            report = self.runner.report(
                caveats=self.caveats,
                deselected=self.runner.deselected(chain(*self.planned.values())),
                seconds=self._seconds,
            )
        return process_reports.ProcessReport(
            suites=report,
            fixtures=tuple(self.fixture_reports),
            order=tuple(self.runner.items),
            known=tuple(self.known),
            gaps=tuple(self.gaps),
            problems=tuple(problems),
            ran=ran,
            skipped=skipped,
        )
