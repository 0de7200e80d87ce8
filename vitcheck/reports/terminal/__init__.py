"""The terminal report."""

from __future__ import annotations

import io
import sys
from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from vitcheck.reports import advice, glossary, groups, summary, words
from vitcheck.reports.scorecard import columns
from vitcheck.reports.terminal import failures, models, tables
from vitcheck.reports.terminal.layout import (
    STYLES,
    TerminalLayout,
    indent,
    name,
    pad,
    paragraphs,
    show,
)
from vitcheck.results import Report, Result

__all__ = ["make_console", "plain", "print_report"]

_MOST_DRAWN = 3  # for each model; more would push the verdict's reasons off the screen


def make_console(stderr: bool = False) -> Console:
    """A console that prints strings as they are, with no markup, emoji or highlighting."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        # A name may hold a letter that a cp1252 or ASCII stream lacks.
        stream.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_report(report: Report, console: Console, *, verbose: bool = False) -> None:
    """Print a whole report. `verbose` adds every result with its metrics."""
    show(paragraphs(_blocks(report, TerminalLayout.of(console), verbose)), console)


def plain(result: Result) -> str:
    """A result as ASCII drawings and unwrapped sentences, for pytest and JUnit."""
    said = [line for text in (words.finding(result), *result.causes) for line in words.lines(text)]
    terms = failures.definitions([result])
    if conditions := result.conditions_meaning:
        terms.append((result.conditions or "", f"{conditions.capitalize()}."))
    blocks = [
        [Text(line) for line in said],
        [name(f"{term}: {text}") for term, text in terms],
        *failures.evidence(groups.ResultGroup([result]), TerminalLayout()),
    ]
    return "\n".join(line.plain.rstrip() for line in paragraphs(blocks))


def _blocks(report: Report, screen: TerminalLayout, verbose: bool) -> Iterator[list[Text]]:
    if report.scorecard:
        from vitcheck.reports.scorecard import terminal  # which draws with this package

        yield from terminal.blocks(report, screen, verbose)
    else:
        for section in summary.sections(report):
            yield from _section(section, screen, verbose)
    yield [
        line
        for step in advice.next_steps(report)
        for line in (Text(f"{step.when}:", "dim"), name(f"  {step.command}", "cyan"))
    ]
    style = "bold yellow" if report.ok or report.interrupted else "bold red"
    style = "bold green" if summary.status(report) == "pass" else style
    of_models = columns.model_notes(report) if report.scorecard and not verbose else []
    yield [
        *models.notes([*of_models, *report.notes], screen),
        *models.notes(summary.caveats(report), screen, "BUT" if report.ok else "NOTE"),
        *screen.prose("; ".join(summary.facts(report)), "dim"),
        # Not wrapped, so that it is the last line at any width.
        Text.assemble((f"{summary.verdict(report)}: ", style), name(summary.reason(report))),
    ]


def _section(
    section: summary.SuiteSection, screen: TerminalLayout, verbose: bool
) -> Iterator[list[Text]]:
    yield [Text.assemble(("Suite ", "dim"), name(section.name, "bold"))]
    yield tables.check_table(section, screen) + [
        line
        for tolerance in section.tolerances
        for line in screen.prose(tolerance, "dim", lead=Text("Tolerance: ", "dim"))
    ]
    yield models.describe(section, screen)
    defined: set[failures.Definition] = set()
    if verbose:
        yield [line for result in section.results for line in _metrics(result, screen)]
        terms = glossary.entries((r.check, m) for r in section.results for m in words.readings(r))
        defined.update(terms)
        yield failures.legend(terms, screen)
    elif glossary.judged(section.scored):
        yield screen.prose("--verbose says what each score means.", "dim")
    for group in groups.skips(section.results):
        yield failures.explain(group, screen, pictures=False)
    drawn: Counter[str] = Counter()
    for group in groups.problems(section.results):
        model = group.worst.model
        drawn[model] += bool(group.worst.evidence)
        pictures = verbose or drawn[model] <= _MOST_DRAWN
        yield failures.explain(group, screen, pictures=pictures, every=verbose, defined=defined)


def _metrics(result: Result, screen: TerminalLayout) -> list[Text]:
    heading = Text.assemble(pad(Text(result.status, STYLES[result.status]), 8), name(result.id))
    if result.change:
        heading.append(f"  {result.change}", "dim")
    return [heading, *indent(screen.inset(8).prose(words.metrics(result), "dim"), 8)]
