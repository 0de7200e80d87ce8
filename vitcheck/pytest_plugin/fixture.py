"""The `vitcheck` fixture: checks on a module that a test holds in memory."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pytest

from vitcheck import api
from vitcheck.data import probes
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError, VitcheckError, suggest
from vitcheck.files.names import file_name
from vitcheck.lazy import torch
from vitcheck.pytest_plugin import messages, options
from vitcheck.pytest_plugin.session import SuiteSession
from vitcheck.results import Report
from vitcheck.runner import Runner, plan
from vitcheck.spec import StrPath, Suite, Tolerance
from vitcheck.suite import load_suite, make_suite

Image = StrPath | Mapping[str, Any]


class ModuleChecker:
    def __init__(self, test: pytest.Item, suites: SuiteSession) -> None:
        self._test, self._suites = test, suites
        self._names: set[str] = set()
        self._calls = 0

    def check(
        self,
        module: torch.nn.Module,
        *,
        images: Image | Sequence[Image] | None = None,
        checks: Mapping[str, Any] | Sequence[str] | None = None,
        size: int | None = None,
        preprocess: Mapping[str, Any] | None = None,
        tolerance: Tolerance | None = None,
        name: str | None = None,
        suite: StrPath | None = None,
        model: str | None = None,
    ) -> Report:
        """Check `module`, and fail the test unless every check passes.

        The keys up to `name` mean what they do in a suite, with paths starting from the test's
        file. With `suite`, the module stands in for that file's `model` instead.
        """
        __tracebackhide__ = True
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"vitcheck checks a torch.nn.Module, not {type(module).__name__}")
        keys = {
            "images": images,
            "checks": checks,
            "size": size,
            "preprocess": preprocess,
            "tolerance": tolerance,
            "name": name,
        }
        inline = {key: _plain(value) for key, value in keys.items() if value is not None}
        if suite is not None and inline:
            raise TypeError(f"with suite=, the suite file decides; leave out {', '.join(inline)}")
        if suite is None and model is not None:
            raise TypeError("model= names a model of suite=; did you mean name=?")
        try:
            loaded, model = (
                self._inline(module, inline) if suite is None else self._from_file(suite, model)
            )
            report = self._run(loaded, model, module)
        except VitcheckError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self._keep(report)
        if report.results and all(result.status == "skip" for result in report.results):
            pytest.skip(messages.with_pytest_flags(report.results[0].message))
        if not report.ok:
            hints = messages.record_hints(report, loaded, model, self._test)
            pytest.fail(messages.of_report(report, hints), pytrace=False)
        return report

    __call__ = check

    def _inline(self, module: torch.nn.Module, keys: dict[str, Any]) -> tuple[Suite, str]:
        requested = keys.pop("name", "model")
        names = itertools.chain(
            [requested], (f"{requested}-{count}" for count in itertools.count(2))
        )
        name = next(name for name in names if name.casefold() not in self._names)
        self._names.add(name.casefold())
        path = self._test.path
        within = itertools.takewhile(
            lambda node: not isinstance(node, pytest.File), self._test.iter_parents()
        )
        test = ".".join(reversed([node.name for node in within]))
        kind = type(module)
        entry = {key: keys.pop(key) for key in ("preprocess", "tolerance") if key in keys}
        data: dict[str, Any] = {
            # A suite calls unused only the goldens that bear its name, so each call has its own.
            "name": f"{test}::{name}",
            "golden": f"golden/{file_name(path.stem)}/{file_name(test)}",
            "images": list(SAMPLES),
            "models": {name: {"source": f"python:{kind.__module__}:{kind.__name__}", **entry}},
        }
        return make_suite(data | keys, base=path.parent), name

    def _from_file(self, given: StrPath, model: str | None) -> tuple[Suite, str]:
        if model is None:
            raise TypeError("with suite=, name the model that the module stands in for: model=")
        path = probes.resolve(os.fspath(given), self._test.path.parent)
        if not path.exists():
            path = probes.resolve(os.fspath(given), self._test.config.rootpath)
        # Overriding the model's checkpoint spares the test any variable in its path.
        weights = options.checkpoints(self._test.config) | {model: path}
        suite = api.customise(load_suite(path, checkpoints=weights), self._suites.selection)
        self._suites.known += suite.models
        checked = [name for name, spec in suite.models.items() if not spec.reference]
        if model not in checked:
            raise UsageError(f"{path} checks no model {model!r}. {suggest(model, checked)}")
        return suite, model

    def _run(self, suite: Suite, model: str, module: torch.nn.Module) -> Report:
        spec = replace(
            suite.models[model],
            module=module,
            required=True,
            checkpoint=None,
            checkpoint_given=False,
        )
        # With no path, no report advises a command line, which could not hold the module.
        suite = replace(suite, path=None, models={**suite.models, model: spec})
        items = [
            item for item in plan(suite, recording=self._suites.recording) if item.model is spec
        ]
        with Runner([suite], items, self._suites.settings) as runner, self._suites.working(runner):
            return runner.run()

    def _keep(self, report: Report) -> None:
        """In the session's report, each call is a suite of its own, named after the test."""
        self._calls += 1
        ordinal = f"#{self._calls} " if self._calls > 1 else ""
        label = {"suite": f"{self._test.nodeid} {ordinal}".rstrip()}
        parts = {
            field: tuple(part.model_copy(update=label) for part in getattr(report, field))
            for field in ("results", "models", "panels")
        }
        self._suites.fixture_reports.append(report.model_copy(update=parts))
        for result in report.results:
            self._test.user_properties += messages.properties(result, f"{ordinal}{result.id}::")


def _plain(value: Any) -> Any:
    """Python's values as a suite file would hold them."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
