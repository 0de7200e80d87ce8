"""One pytest session's suites and runners. It is registered only once something needs it."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from vitcheck import api, reports
from vitcheck.core import devices
from vitcheck.core.spec import Suite
from vitcheck.errors import GoldenError, UsageError, VitcheckError, suggest
from vitcheck.lazy import torch
from vitcheck.pytest_plugin import nodes, options, process_reports
from vitcheck.pytest_plugin.workers import WorkerResources
from vitcheck.results import Report
from vitcheck.runner import PlannedCheck, Runner, Settings
from vitcheck.runner.summary import summarise
from vitcheck.suite import load_suite


class PluginState:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.recording: bool = config.option.vitcheck_record
        self.selection: api.Selection = {
            "checkpoints": options.checkpoints(config),
            "require": config.option.vitcheck_require,
        }
        self.fixture_reports: list[Report] = []
        self.known: list[str] = []
        self.gaps: list[str] = []
        self._ran = self._skipped = False
        self._nodeids: set[str] = set()
        self._is_worker = hasattr(config, "workerinput")
        self._seat = WorkerResources()
        self._seconds = 0.0
        self._files: dict[Path, None] = {}
        self._suites: dict[Path, Suite] = {}
        self._selected: list[PlannedCheck] = []
        self._runners: dict[str, Runner] = {}
        self._shares: dict[str, process_reports.ProcessReport] = {}
        self._remarks: list[str] = []
        self._problems: list[str] = []

    def load(self, path: Path) -> Suite:
        """A collected suite, with the weights that the options name."""
        if path.resolve() not in self._suites:
            suite = load_suite(path, checkpoints=self.selection["checkpoints"])
            api.prepare([*self._suites.values(), suite], {})  # refuses two suites of one name
            self._suites[path.resolve()] = api.customise(suite, self.selection)
            self.known += suite.models
        return self._suites[path.resolve()]

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # `--lf` starts on a file that had no failure, but never collects it.
        if isinstance(collector, nodes.SuiteFile):
            self._files[collector.path] = None

    def begin(self, session: pytest.Session, *, fixture_used: bool) -> None:
        """Take note of what is selected, and refuse wrong options before anything runs."""
        verdicts = [item for item in session.items if isinstance(item, nodes.CheckItem)]
        self._selected = list(dict.fromkeys(verdict.item for verdict in verdicts))
        self._nodeids = {verdict.nodeid for verdict in verdicts}
        # A model that is held to another's goldens goes with it: they may be recorded in this run.
        groups: dict[pytest.Item, str] = {
            verdict: f"{verdict.item.suite.name}::{verdict.item.model.golden_owner}"
            for verdict in verdicts
        }
        jobs = len(set(groups.values())) + len(session.items) - len(verdicts)
        self._seat = WorkerResources.of(self.config, jobs)
        try:
            # With no suite collected, a name may belong to one that a fixture has yet to read.
            if (self._files or not fixture_used) and options.named_models(self.config):
                self._verify_names_early(session)
            if (verdicts or fixture_used) and not self.config.option.collectonly:
                self._verify_device()
        except VitcheckError as error:
            raise pytest.UsageError(str(error)) from None
        if groups and self._is_worker:
            from vitcheck.pytest_plugin import scheduling

            scheduling.announce(self.config, groups)

    def _verify_names_early(self, session: pytest.Session) -> None:
        if not session.testsfailed:  # the name may be in the suite that could not be read
            self._verify_names([name for path in self._files for name in self.load(path).models])

    def _verify_names(self, known: list[str]) -> None:
        for name in options.named_models(self.config):
            if name not in known:
                raise UsageError(f"unknown model {name!r}. {suggest(name, known)}")

    def _verify_device(self) -> None:
        if self.config.option.vitcheck_device != "auto":  # a worker with no model needs no torch
            devices.choose(self.config.option.vitcheck_device)

    @functools.cached_property
    def settings(self) -> Settings:
        given = self.config.option
        device = given.vitcheck_device
        return Settings(
            mode="record" if self.recording else "run",
            device=self._seat.device(device, torch.cuda.device_count() if self._is_worker else 0),
            precision=given.vitcheck_precision,
            batch_size=given.vitcheck_batch_size,
            strict=given.vitcheck_strict,
            force=given.vitcheck_force,
            pictures=bool(given.vitcheck_html),
        )

    def runner(self, suite: Suite) -> Runner:
        if suite.name not in self._runners:
            items = [item for item in self._selected if item.suite is suite]
            self._runners[suite.name] = Runner(suite, items, self.settings)
            self.config.add_cleanup(self._runners[suite.name].close)
        return self._runners[suite.name]

    @contextmanager
    def working(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            with self._seat.cores():
                yield
        finally:
            self._seconds += time.monotonic() - started

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ran |= report.when == "call" and (not report.skipped or hasattr(report, "wasxfail"))
        self._skipped |= report.skipped and report.nodeid in self._nodeids

    def receive(self, worker: str, share: dict[str, Any] | None, *, crashed: bool) -> None:
        if share:
            self._shares[worker] = process_reports.ProcessReport.model_validate(share)
        if crashed:
            self.gaps.append(f"The worker {worker} crashed, and its results are lost.")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        idle = self.config.option.collectonly or self.config.getoption("setuponly", False)
        if idle or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        if exitstatus not in (0, 1, 5) or session.shouldfail or session.shouldstop:
            self.gaps.append("pytest stopped early, so some checks may not have run.")
        share = self._share()
        if self._is_worker:
            self.config.workeroutput["vitcheck"] = share.model_dump()  # type: ignore[attr-defined]
        else:
            self._conclude(session, [share, *(self._shares[name] for name in sorted(self._shares))])

    def _share(self) -> process_reports.ProcessReport:
        notes, problems = [], []
        for suite in () if self.gaps else self._suites.values():
            try:
                notes += api.tend_unused(suite, prune=self.config.option.vitcheck_prune)
            except GoldenError as error:
                problems.append(str(error))
        runners = list(self._runners.values())
        with (
            self._seat if runners else WorkerResources()
        ).cores():  # the report names the thread count
            report = summarise(
                runners,
                notes=notes,
                command="record" if self.recording else "run",
                seconds=self._seconds,
            )
        return process_reports.ProcessReport(
            suites=report,
            fixtures=tuple(self.fixture_reports),
            order=tuple(dict.fromkeys((i.suite.name, i.model.name) for i in self._selected)),
            known=tuple(self.known),
            gaps=tuple(self.gaps),
            problems=tuple(problems),
            ran=self._ran,
            skipped=self._skipped,
        )

    def _conclude(
        self, session: pytest.Session, shares: list[process_reports.ProcessReport]
    ) -> None:
        report = process_reports.join(shares)
        self._remarks = list(
            process_reports.remarks(report, verbose=self.config.get_verbosity() > 0)
        )
        self._problems = list(dict.fromkeys(p for share in shares for p in share.problems))
        try:
            files = options.report_files(self.config)
            reports.write(report, **files)
            self._remarks += [f"Wrote {path}" for path in files.values()]
            if not any(share.gaps for share in shares):
                self._verify_names([name for share in shares for name in share.known])
        except UsageError as error:
            self._problems.append(str(error))
        status = pytest.ExitCode.USAGE_ERROR
        if any(share.skipped for share in shares) and not any(share.ran for share in shares):
            self._problems.append("Nothing ran: every selected check was skipped.")
            status = pytest.ExitCode(2)  # as `vitcheck run` exits; scripts often excuse pytest's 5
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = status

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._remarks or self._problems:
            terminalreporter.section("vitcheck")
        for line in self._remarks:
            terminalreporter.line(line)
        for line in self._problems:
            terminalreporter.line(line, red=True)
