"""Names and failures as pytest shows them, with pytest's own options in the advice."""

from __future__ import annotations

import io
import re
import shlex
from collections.abc import Sequence
from urllib.parse import quote

import pytest
from rich.console import Console

from vitcheck.reports import advice, summary, terminal, words
from vitcheck.results import Report, Result
from vitcheck.spec import Suite

# pytest reads `[` as parameters and `::` as a separator. The `%` keeps two names distinct.
_RESERVED = re.compile(r"[\[\]\x00-\x1f\x7f]|::+|^:|:\Z|%(?=[0-9A-F]{2})")


def node_name(name: str) -> str:
    """A user's name as part of a node id that the command line can select."""
    return _RESERVED.sub(lambda match: quote(match[0]), name)


def with_pytest_flags(text: str) -> str:
    """The runner's messages name the command line's flags."""
    text = re.sub(r"(?<![\w/-])--(force|prune|strict|checkpoint)\b", r"--vitcheck-\1", text)
    return text.replace("`vitcheck record", "`pytest --vitcheck-record")


def record_hints(
    report: Report, suite: Suite, model: str, node: pytest.Item | pytest.Collector
) -> list[str]:
    """The commands that record `model` at `node`, where the command line would offer any."""
    path, names = node.path, node.nodeid.partition("::")[2]
    if suite.path and (original := suite.models[model].golden_of):
        path, names = suite.path, node_name(original)
    here = node.config.invocation_params.dir
    path = path.relative_to(here) if path.is_relative_to(here) else path
    command = ["pytest", f"{path.as_posix()}::{names}", "--vitcheck-record"]
    command += [
        f"--vitcheck-checkpoint={pair}"
        for pair in node.config.option.vitcheck_checkpoint
        if pair.partition("=")[0] in suite.models
    ]
    report = report.model_copy(update={"invocations": {suite.name: ()}})
    hints = []
    for step in advice.next_steps(report, pictures=False):
        if step.arguments[0] == "record":
            force = " --vitcheck-force" if "--force" in step.arguments else ""
            hints.append(f"{step.when}: {shlex.join(command)}{force}")
    return hints


def of_result(result: Result, notes: Sequence[str], hints: Sequence[str]) -> str:
    lead = "" if result.status == "fail" else f"{result.status}: "
    remarks = [words.printable(f"Note: {note}") for note in notes]
    closing = "\n".join([*remarks, *(hints if result.kind != "absolute" else ())])
    return f"{lead}{with_pytest_flags(terminal.plain(result))}\n\n{closing}".rstrip()


def of_repeat(result: Result, explained: Result) -> str:
    """One line, for a failure whose cause another has told in full."""
    lead = "" if result.status == "fail" else f"{result.status}: "
    finding = with_pytest_flags(" ".join(words.lines(result.finding)))
    return f"{lead}{finding} (as {words.printable(explained.id)})"


def of_report(report: Report, hints: Sequence[str]) -> str:
    """The first line stands alone in pytest's short summary."""
    page = io.StringIO()
    console = Console(file=page, width=100, color_system=None, markup=False, emoji=False)
    terminal.print_report(report, console)
    headline = f"vitcheck: {summary.tally(report) or 'no check applies to this model'}"
    return "\n".join([headline, "", with_pytest_flags(page.getvalue().rstrip()), *hints])


def properties(result: Result, prefix: str = "") -> list[tuple[str, object]]:
    """Metrics and limits for `--junitxml`, written as `vitcheck run --junit` writes them."""
    figures = {**result.metrics, **result.thresholds}
    return [(prefix + name, "null" if value is None else value) for name, value in figures.items()]
