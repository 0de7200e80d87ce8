"""What a run shows while it works: progress bars, and its log."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from vitcheck.reports.words import printable


@contextmanager
def logged(console: Console, *, enabled: bool) -> Iterator[None]:
    """Print what vitcheck logs, such as which files it loads."""
    log, handler = logging.getLogger("vitcheck"), logging.Handler()
    handler.emit = lambda record: console.out(printable(record.getMessage()), style="dim")  # type: ignore[method-assign]
    level = log.level
    if enabled:
        log.addHandler(handler)
        log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress_bars(console: Console) -> Iterator[Callable[[str, int, int], None]]:
    """Yield `update(label, done, total)`; a total of 0 means still loading.

    The bars leave nothing behind, and write nothing unless `console` is a terminal.
    """
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_interactive,
        # What a user's factory prints belongs on stdout even when the bars are on stderr.
        redirect_stdout=not console.stderr,
    )
    tasks: dict[str, TaskID] = {}

    def update(label: str, done: int, total: int) -> None:
        if label not in tasks:
            # Models run one at a time, and a sweep has more of them than a screen has lines.
            for earlier in list(tasks)[:-4]:
                progress.remove_task(tasks.pop(earlier))
            tasks[label] = progress.add_task(printable(label), total=None, count="loading")
        count = f"{done}/{total}" if total else "loading"
        progress.update(tasks[label], completed=done, total=total or None, count=count)

    # Older rich prints a blank line when disabled bars stop.
    with nullcontext() if progress.disable else progress:
        yield update
