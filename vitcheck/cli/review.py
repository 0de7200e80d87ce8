"""`review`: the dialogue in which changed goldens are accepted or rejected."""

from __future__ import annotations

import sys
from collections import Counter
from typing import TYPE_CHECKING

import typer

from vitcheck.cli import flags

if TYPE_CHECKING:
    from rich.console import Console

    from vitcheck.commands.review import Review

_ANSWERS = ("accept", "reject", "skip", "model", "quit")


def review(
    suite: flags.OneSuite,
    checkpoint: flags.Checkpoints = None,
    k: flags.Keyword = None,
    device: flags.Device = "auto",
) -> None:
    """Accept or reject changed goldens one by one.

    Without an interactive terminal, as in CI, it lists them and changes nothing.
    """
    from vitcheck.commands.review import Review
    from vitcheck.reports.progress import progress_bars
    from vitcheck.reports.show import changes
    from vitcheck.reports.terminal import make_console

    console, bars = make_console(), make_console(stderr=True)
    asks = bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    checkpoints = flags.pairs("--checkpoint", checkpoint)
    with progress_bars(bars) as progress:
        found = Review(
            suite, device=device, pictures=asks, progress=progress, checkpoints=checkpoints, k=k
        )
    answers = _step_through(found, console) if asks else None
    if not asks:
        changes.print_list(found.changes, console)
    with progress_bars(bars) as progress:
        report = found.final_report(progress)
    changes.print_outcome(report, found.changes, answers, console)
    raise typer.Exit(report.exit_code)


def _step_through(found: Review, console: Console) -> Counter[str]:
    """Each acceptance is written at once, so that no way of leaving can lose one."""
    from vitcheck.reports.show import changes

    answers: Counter[str] = Counter()
    waiting = list(found.changes)
    try:
        while waiting:
            change, total = waiting[0], len(found.changes)
            panel = found.panels.get((change.model, change.image or ""))
            changes.print_change(change, panel, total - len(waiting) + 1, total, console)
            rest = [other for other in waiting if other.model == change.model]
            answer = _ask(len(rest))
            if answer == "quit":
                break
            settled = rest if answer == "model" else [change]
            if answer in ("accept", "model"):
                found.accept(settled)
            answers[{"reject": "rejected", "skip": "skipped"}.get(answer, "accepted")] += len(
                settled
            )
            del waiting[: len(settled)]  # a model's changes stand together
    except (KeyboardInterrupt, EOFError):
        console.print()
    return answers


def _ask(rest: int) -> str:
    prompt = f"[a]ccept, [r]eject, [s]kip, accept the rest of this [m]odel ({rest}), [q]uit? "
    while True:
        typed = input(prompt)
        for answer in _ANSWERS:
            if typed.strip().casefold() in (answer, answer[0]):
                return answer
