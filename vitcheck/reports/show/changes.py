"""What `review` prints: each changed golden, and how things stand afterwards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from vitcheck.reports import colours, groups, summary, words
from vitcheck.reports.show import rasters
from vitcheck.reports.terminal import drawing, failures, models
from vitcheck.reports.terminal.layout import STYLES, TerminalLayout, indent, paragraphs, show
from vitcheck.results import Panel, Report, Result

_INDENT = 6
_INPUT_WIDTH = 32


def print_change(
    change: Result, panel: Panel | None, number: int, total: int, console: Console
) -> None:
    """One golden with its diagnosis. With nothing to compare, it shows what would be stored."""
    screen = TerminalLayout.of(console)
    blocks = [failures.explain(groups.ResultGroup([change]), screen)]
    if panel and not (change.evidence and change.evidence.difference):
        image = rasters.decode(panel.jpeg)
        height = max(1, round(_INPUT_WIDTH * image.shape[0] / image.shape[1]))
        pictures = {"input": rasters.shrink(image, height, _INPUT_WIDTH)}
        (new,) = colours.maps([panel])
        if new is not None and not change.predictions:
            pictures["new"] = new
        drawn = {title: rasters.picture(rgb) for title, rgb in pictures.items()}
        blocks.append(indent(drawing.maps(drawn, screen.inset(_INDENT)), _INDENT))
    rule = f"-- {number} of {total} ".ljust(screen.width, "-")
    show([Text(), Text(rule, "dim"), *paragraphs(blocks), Text()], console)


def print_list(changes: Sequence[Result], console: Console) -> None:
    """A cause that several goldens share is said once."""
    screen = TerminalLayout.of(console)
    blocks = [
        failures.explain(g, screen, pictures=False, every=True) for g in groups.group(changes)
    ]
    if blocks:
        show(paragraphs(blocks), console)


def print_outcome(
    report: Report, changes: Sequence[Result], answers: Counter[str] | None, console: Console
) -> None:
    """What no answer could settle, then the count of each answer, and the verdict.

    `answers` is None where there was no terminal to ask at.
    """
    screen = TerminalLayout.of(console)
    offered = {change.id for change in changes}
    failing = [result for result in report.results if not result.ok]
    others = [result for result in failing if result.id not in offered]
    blocks = [failures.explain(group, screen) for group in groups.skips(report.results)]
    if others:
        blocks.append([Text("Review cannot accept these:", "bold")])
        blocks += [
            failures.explain(group, screen, pictures=False) for group in groups.group(others)
        ]
    notes = list(report.notes)
    if any(result.reason == "absolute_check_failed" for result in others):
        notes.append("--force is a flag of `vitcheck record`.")
    blocks.append(models.notes(notes, screen))
    if failing:
        verdict = f"{words.counted(len(failing), 'check')} left failing."
    else:
        verdict = "Nothing is left failing." if report.ok else "Nothing ran."
    if report.ok and (caveats := summary.caveats(report)):
        verdict = words.printable(f"{verdict} But {'; '.join(caveats)}.")
    style = f"bold {STYLES[summary.status(report)]}"
    blocks.append(screen.prose(_answers(len(changes), answers)) + screen.prose(verdict, style))
    lines = paragraphs(blocks)
    show([Text(), *lines] if changes else lines, console)


def _answers(total: int, answers: Counter[str] | None) -> str:
    if not total:
        return "No golden to review."
    if answers is None:
        return (
            f"{words.counted(total, 'golden')} to review. There is no terminal to ask at, so "
            "nothing was changed; `vitcheck record` accepts them all."
        )
    counts = {word: answers[word] for word in ("accepted", "rejected", "skipped")}
    counts["not reviewed"] = total - answers.total()
    tally = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    if not answers["accepted"]:
        return f"{tally}. Nothing was written."
    which = "Only the accepted" if answers["accepted"] < total else "The"
    return f"{tally}. {which} goldens were written."
