"""The `vitcheck` command. Each command imports what it needs when it runs, so `--help` is quick."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import vitcheck
from vitcheck.cli import audit, flags, ranking, review, run, show, suites
from vitcheck.errors import VitcheckError, describe
from vitcheck.signals import sigterm_as_interrupt

_JOBS: dict[str, tuple[Callable[..., None], ...]] = {
    "Judge a backbone, a release or an export": (ranking.grade, ranking.compare),
    "Follow a training run": (ranking.sweep,),
    "Gate CI on a suite": (suites.init, run.record, run.run, review.review, run.merge),
    "Check the suite itself": (suites.validate, audit.audit, suites.schema),
    "Explore models": (show.show, show.models, show.labels),
}


class _CommandsByJob(TyperGroup):
    """Typer groups commands only with rich markup, which would read `[...]` in a help text."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, commands in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl(
                    (name.ljust(width), self.commands[name].get_short_help_str(200))
                    for name in (command.__name__ for command in commands)
                )


app = typer.Typer(
    name="vitcheck",
    cls=_CommandsByJob,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in chain(*_JOBS.values()):
    app.command()(flags.expanded(command))


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"vitcheck {vitcheck.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Test vision models: how good one is, whether it is worse than another, and why.

    A suite is a YAML file that names models, images and checks. A golden is a model's recorded
    output, which later runs must match. A source names a model, as in hf:facebook/dinov2-small.

    Exit status: 0 passed; 1 a check failed, or a golden is missing or stale; 2 something could
    not be read, the images cannot tell, or nothing ran.
    """


def invoke(arguments: list[str] | None = None) -> None:
    """Run one command, and end with `SystemExit`."""
    try:
        with sigterm_as_interrupt():
            app(arguments, prog_name="vitcheck")
    except Exception as error:
        if os.environ.get("VITCHECK_DEBUG"):
            raise
        # Python's own status for a crash is 1, which here would read as a failed check.
        hint = (
            "" if isinstance(error, VitcheckError | OSError) else " (VITCHECK_DEBUG=1 shows where)"
        )
        typer.echo(f"error: {describe(error)}{hint}", err=True)
        sys.exit(2)


def main() -> None:
    # Importing torch and transformers makes a million lasting objects. Scanning them again and
    # again for garbage, and once more at exit, takes longer than a small suite's own work.
    gc.set_threshold(200_000, 20, 50)
    # glibc returns a pass's memory to the system and faults it in again for the next, which adds
    # a fifth to a YOLO's time. Once it has freed one block this large, it keeps twice as much.
    bytes(31 << 20)
    try:
        invoke()
    finally:
        gc.freeze()
