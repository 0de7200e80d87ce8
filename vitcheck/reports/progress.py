"""What a run shows while it works: progress bars, and its log."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from vitcheck.reports.words import printable

SILENCE = 25.0
"""The most seconds between two plain lines of progress."""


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

    The bars leave nothing behind. Where `console` is no terminal, plain lines take their place.
    """
    if not console.is_interactive:
        with _progress_lines(console) as lines:
            yield lines
        return
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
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

    with progress:
        yield update


@contextmanager
def _progress_lines(console: Console) -> Iterator[Callable[[str, int, int], None]]:
    """A line for each model, and the latest state after any silence, for a CI log."""
    started, stopped = time.monotonic(), threading.Event()
    state, printed = ("starting", 0, 0), started

    def say() -> None:
        nonlocal printed
        printed, (label, done, total) = time.monotonic(), state
        count = f": {done}/{total}" if total else ""
        console.out(f"[{printed - started:3.0f} s] {printable(label)}{count}", highlight=False)

    def update(label: str, done: int, total: int) -> None:
        nonlocal state
        last, state = state[0], (label, done, total)
        if label != last:
            say()

    def keep_saying() -> None:
        while not stopped.wait(max(0, printed + SILENCE - time.monotonic())):
            if time.monotonic() >= printed + SILENCE:
                say()

    thread = threading.Thread(target=keep_saying, daemon=True)
    thread.start()
    try:
        yield update
    finally:
        stopped.set()
        thread.join()
