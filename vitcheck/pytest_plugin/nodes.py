"""A suite file as pytest's tree: file, model, check, image."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from vitcheck.errors import VitcheckError
from vitcheck.pytest_internals import skip_at_item
from vitcheck.pytest_plugin import messages
from vitcheck.pytest_plugin.messages import node_name
from vitcheck.pytest_plugin.session import SuiteSession
from vitcheck.reports import groups
from vitcheck.results import Report, Result
from vitcheck.runner import PlannedCheck, plan
from vitcheck.runner.collector import Key
from vitcheck.text import counted


class SuiteFile(pytest.File):
    def __init__(self, *, suites: SuiteSession, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.suites = suites

    def collect(self) -> Iterator[ModelNode]:
        try:
            items = plan(self.suites.load(self.path), recording=self.suites.recording)
        except VitcheckError as error:
            self.suites.gaps.append(f"The suite {self.path.name} could not be read.")
            raise self.CollectError(str(error)) from None
        self.suites.planned[self.path] = items
        for name, own in itertools.groupby(items, lambda item: item.model.name):
            yield ModelNode.from_parent(
                self, name=node_name(name), suites=self.suites, items=list(own)
            )


class ModelNode(pytest.Collector):
    """The first of its items to run computes the verdicts of all that are selected."""

    def __init__(
        self, *, suites: SuiteSession, items: Sequence[PlannedCheck], **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self.suites, self.items = suites, items
        self.suite, self.model = items[0].suite, items[0].model.name
        self._explained: dict[str, Result] = {}

    def collect(self) -> Iterator[CheckNode | CheckItem]:
        for name, group in itertools.groupby(self.items, lambda item: item.check.name):
            own = list(group)
            if own[0].probe:
                yield CheckNode.from_parent(self, name=node_name(name), owner=self, items=own)
            else:
                yield CheckItem.from_parent(self, name=node_name(name), owner=self, item=own[0])

    @functools.cached_property
    def verdicts(self) -> dict[Key, Result]:
        with self.suites.working(self.suites.runner), warnings.catch_warnings():
            # Under `-W error`, a library's warning would give a verdict that the CLI does not.
            warnings.filters = [rule for rule in warnings.filters if rule[0] != "error"]
            return self.suites.runner.check(self.suite.name, self.model)

    @functools.cached_property
    def causes(self) -> dict[Key, groups.ResultGroup]:
        """For each problem, all those that share its cause."""
        found = groups.problems(self.verdicts.values())
        return {(result.check, result.image): group for group in found for result in group.results}

    def explain(self, result: Result) -> str | Result:
        """The whole message if this is the first to run with its cause, else that first one."""
        group = self.causes[result.check, result.image]
        first = self._explained.setdefault(group.worst.id, result)
        if first is not result:
            return first
        more = len(group.results) - 1
        shared = [f"the same cause fails {counted(more, 'more check')}, which the summary lists."]
        return messages.of_result(result, [*self.notes, *(shared if more else ())], self.hints)

    @functools.cached_property
    def hints(self) -> list[str]:
        report = Report(
            command="record" if self.suites.recording else "run",
            results=tuple(self.verdicts.values()),
            models=tuple(self.suites.runner.models.values()),
        )
        return messages.record_hints(report, self.suite, self.model, self)

    @property
    def notes(self) -> Sequence[str]:
        loaded = self.suites.runner.models.get((self.suite.name, self.model))
        return loaded.notes if loaded else ()


class CheckNode(pytest.Collector):
    def __init__(
        self, *, owner: ModelNode, items: Sequence[PlannedCheck], **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self.owner, self.items = owner, items

    def collect(self) -> Iterator[CheckItem]:
        for item in self.items:
            assert item.probe is not None
            name = node_name(item.probe.id)
            yield CheckItem.from_parent(self, name=name, owner=self.owner, item=item)


class CheckItem(pytest.Item):
    repeats = False
    """It failed for a cause that an earlier item has explained."""

    def __init__(self, *, owner: ModelNode, item: PlannedCheck, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.owner, self.item = owner, item
        self.extra_keyword_matches.add(item.id)  # so that `-k model::check` works as in the CLI

    def runtest(self) -> None:
        result = self.owner.verdicts.get(self.item.key)
        if result:
            self.user_properties += messages.properties(result)
        if result is None or result.status == "skip":
            reason = (
                messages.with_pytest_flags(result.message)
                if result
                else f"{self.item.check.name} is not applicable to {self.item.model.name}"
            )
            raise skip_at_item(reason)
        if result.status != "pass":
            told = self.owner.explain(result)
            if isinstance(told, Result):
                self.repeats = True
                told = messages.of_repeat(result, told)
            pytest.fail(told, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        # Were this the end of the node id, `-v` would print each of its dots as `::`.
        return self.path, 0, " / ".join(filter(None, (self.item.model.name, *self.item.key)))
