"""The hooks that follow a pytest session. They are registered only once something needs them."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from vitcheck import reports
from vitcheck.errors import UsageError, VitcheckError, suggest
from vitcheck.files import outputs
from vitcheck.inference import devices
from vitcheck.pytest_plugin import messages, nodes, options, process_reports
from vitcheck.pytest_plugin.session import SuiteSession
from vitcheck.pytest_plugin.workers import WorkerResources
from vitcheck.reports import summary, words
from vitcheck.runner.plan import unmatched
from vitcheck.signals import sigterm_as_interrupt


class SessionHooks:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.suites = SuiteSession(config)
        self._ran = self._skipped = False
        self._nodeids: set[str] = set()
        self._files: dict[Path, None] = {}
        self._workers: dict[str, process_reports.ProcessReport] = {}
        self._remarks: list[str] = []
        self._problems: list[str] = []
        self._headline = ""
        self._deselected: list[pytest.Item] = []
        if not (self.suites.is_worker or self._is_idle()):
            files = options.report_files(config).items()
            try:
                outputs.claim({f"--vitcheck-{k}": (outputs.REPORTS[k], path) for k, path in files})
            except UsageError as error:
                pytest.exit(str(error), returncode=2)  # as `vitcheck run` exits
        held = ExitStack()
        held.enter_context(sigterm_as_interrupt())
        config.add_cleanup(held.close)

    def _is_idle(self) -> bool:
        return bool(self.config.option.collectonly or self.config.getoption("setuponly", False))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # `--lf` starts on a file that had no failure, but never collects it.
        if isinstance(collector, nodes.SuiteFile):
            self._files[collector.path] = None

    def begin(self, session: pytest.Session, *, fixture_used: bool) -> None:
        """Take note of what is selected, and refuse wrong options before anything runs."""
        verdicts = [item for item in session.items if isinstance(item, nodes.CheckItem)]
        self.suites.selected = list(dict.fromkeys(verdict.item for verdict in verdicts))
        if verdicts and self.config.option.keyword:
            everything = (*session.items, *self._deselected)
            names = (n for i in everything for n in (*i.keywords, *i.listextrakeywords()))
            self.suites.caveats = unmatched(self.config.option.keyword, names)
        self._nodeids = {verdict.nodeid for verdict in verdicts}
        # A model that is held to another's goldens goes with it: they may be recorded in this run.
        groups: dict[pytest.Item, str] = {
            verdict: f"{verdict.item.suite.name}::{verdict.item.model.golden_owner}"
            for verdict in verdicts
        }
        jobs = len(set(groups.values())) + len(session.items) - len(verdicts)
        self.suites.resources = WorkerResources.of(self.config, jobs)
        names_models, device = options.named_models(self.config), self.config.option.vitcheck_device
        try:
            # A name may belong to a suite that a fixture has yet to read, or that is not valid.
            if (self._files or not fixture_used) and not session.testsfailed and names_models:
                self._verify_names(
                    [n for path in self._files for n in self.suites.load(path).models]
                )
            # A worker with no model needs no torch.
            if (
                (verdicts or fixture_used)
                and device != "auto"
                and not self.config.option.collectonly
            ):
                devices.choose(device)
        except VitcheckError as error:
            raise pytest.UsageError(str(error)) from None
        if groups and self.suites.is_worker:
            from vitcheck.pytest_plugin import scheduling

            scheduling.announce(self.config, groups)

    def _verify_names(self, known: list[str]) -> None:
        for name in options.named_models(self.config):
            if name not in known:
                raise UsageError(f"unknown model {name!r}. {suggest(name, known)}")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, nodes.CheckItem) and item.repeats:
            report.vitcheck_repeats = True  # type: ignore[attr-defined]  # xdist carries it over
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._ran |= report.when == "call" and (not report.skipped or hasattr(report, "wasxfail"))
        self._skipped |= report.skipped and report.nodeid in self._nodeids

    def receive(self, worker: str, part: dict[str, Any] | None, *, crashed: bool) -> None:
        if part:
            self._workers[worker] = process_reports.ProcessReport.model_validate(part)
        if crashed:
            self.suites.gaps.append(f"The worker {worker} crashed, and its results are lost.")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._is_idle() or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        if exitstatus not in (0, 1, 5) or session.shouldfail or session.shouldstop:
            self.suites.gaps.append("pytest stopped early, so some checks may not have run.")
        part = self.suites.report(ran=self._ran, skipped=self._skipped)
        if self.suites.is_worker:
            self.config.workeroutput["vitcheck"] = part.model_dump()  # type: ignore[attr-defined]
        else:
            self._write_reports(
                session, [part, *(self._workers[name] for name in sorted(self._workers))]
            )

    def _write_reports(
        self, session: pytest.Session, parts: list[process_reports.ProcessReport]
    ) -> None:
        report = process_reports.join(parts)
        self._remarks = list(
            process_reports.remarks(report, verbose=self.config.get_verbosity() > 0)
        )
        self._problems = list(dict.fromkeys(p for part in parts for p in part.problems))
        try:
            files = options.report_files(self.config)
            reports.write(report, **files)
            self._remarks += [f"Wrote {path}" for path in files.values()]
            if not any(part.gaps for part in parts):
                self._verify_names([name for part in parts for name in part.known])
        except UsageError as error:
            self._problems.append(str(error))
        status = pytest.ExitCode.USAGE_ERROR
        if report.results and summary.caveats(report):
            self._headline = messages.with_pytest_flags(summary.headline(report))
        unused = [r for r in report.results if r.reason == "unused_golden"]
        if unused and session.exitstatus == pytest.ExitCode.OK:  # no test stands for these
            self._problems.append("With --vitcheck-strict, an unused golden is a failure.")
            status = pytest.ExitCode.TESTS_FAILED
        for result in report.results:  # nor for these, which only running the model brings to light
            if (result.check, result.image, result.status) == ("outputs", None, "missing"):
                self._problems.append(
                    words.printable(
                        f"{result.model}: {result.finding}. Run pytest --vitcheck-record."
                    )
                )
                status = pytest.ExitCode.TESTS_FAILED
        if any(part.skipped for part in parts) and not any(part.ran for part in parts):
            self._problems.append("Nothing ran: every selected check was skipped.")
            status = pytest.ExitCode(2)  # as `vitcheck run` exits; scripts often excuse pytest's 5
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = status

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_fold_repeats(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        """A repeated cause keeps its line in the short summary, and gets no section of its own."""
        reports_of = terminalreporter.getreports

        def explained(name: str) -> list[Any]:
            return [each for each in reports_of(name) if not hasattr(each, "vitcheck_repeats")]

        with pytest.MonkeyPatch.context() as patch:
            if terminalreporter.hasopt("f"):
                patch.setattr(terminalreporter, "getreports", explained)
            yield

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._remarks or self._problems or self._headline:
            terminalreporter.section("vitcheck")
        for line in self._remarks:
            terminalreporter.line(line)
        for line in self._problems:
            terminalreporter.line(line, red=True)
        if self._headline:
            terminalreporter.line(self._headline, yellow=True)
