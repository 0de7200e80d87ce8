"""What a failure says under pytest, with pytest's own options in its advice."""

from __future__ import annotations

import io
import re
import shlex
from collections.abc import Sequence

import pytest
from rich.console import Console

from vitcheck.reports import advice, summary, terminal, words
from vitcheck.results import Report, Result
from vitcheck.spec import Suite


def respell(text: str) -> str:
    """The runner's messages name the command line's flags."""
    text = re.sub(r"(?<![\w/-])--(force|prune|strict|checkpoint)\b", r"--vitcheck-\1", text)
    return text.replace("`vitcheck record", "`pytest --vitcheck-record")


def record_hints(
    results: Sequence[Result], suite: Suite, node: pytest.Item | pytest.Collector
) -> list[str]:
    """The commands that would record `node`'s goldens, where the command line would offer any."""
    config = node.config
    report = Report(
        command="record" if config.option.vitcheck_record else "run",
        results=tuple(results),
        invocations={result.suite: () for result in results},
    )
    here = config.invocation_params.dir
    path = node.path.relative_to(here) if node.path.is_relative_to(here) else node.path
    command = [
        "pytest",
        f"{path.as_posix()}::{node.nodeid.partition('::')[2]}",
        "--vitcheck-record",
        *(
            f"--vitcheck-checkpoint={pair}"
            for pair in config.option.vitcheck_checkpoint
            if pair.partition("=")[0] in suite.models
        ),
    ]
    return [
        f"{step.when}: {shlex.join(command)}"
        + " --vitcheck-force" * step.command.endswith(" --force")
        for step in advice.next_steps(report, pictures=False)
        if step.command.startswith("vitcheck record")
    ]


def of_result(result: Result, notes: Sequence[str], hints: Sequence[str]) -> str:
    lead = "" if result.status == "fail" else f"{result.status}: "
    remarks = [words.printable(f"Note: {note}") for note in notes]
    closing = "\n".join([*remarks, *(hints if result.kind != "absolute" else ())])
    return f"{lead}{respell(terminal.plain(result))}\n\n{closing}".rstrip()


def of_report(report: Report, hints: Sequence[str]) -> str:
    """The first line stands alone in pytest's short summary."""
    page = io.StringIO()
    console = Console(file=page, width=100, color_system=None, markup=False, emoji=False)
    terminal.print_report(report, console)
    headline = f"vitcheck: {summary.tally(report) or 'no check applies to this model'}"
    return "\n".join([headline, "", respell(page.getvalue().rstrip()), *hints])


def properties(result: Result, prefix: str = "") -> list[tuple[str, object]]:
    """Metrics and limits for `--junitxml`, written as `vitcheck run --junit` writes them."""
    figures = {**result.metrics, **result.thresholds}
    return [(prefix + name, "null" if value is None else value) for name, value in figures.items()]
