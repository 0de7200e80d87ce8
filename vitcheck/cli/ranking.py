"""`compare` and `sweep`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags
from vitcheck.cli.flags import DeviceFlags, ReportFlags
from vitcheck.errors import UsageError

Source = Annotated[str, Argument(help="A source, or SOURCE=CHECKPOINT.", show_default=False)]


def compare(
    a: Source,
    b: Source,
    *,
    images: Annotated[
        list[str] | None,
        Option(
            "--image",
            "--images",
            metavar="PATH",
            help="A file, glob or folder; by default six sample photos.",
        ),
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="SOURCE", help="Also score both against this model.")
    ] = None,
    size: flags.Size = None,
    on: DeviceFlags,
    output: ReportFlags,
) -> None:
    """Set two models side by side, with no suite."""
    keywords = {"images": images, "teacher": teacher, "size": size, **vars(on)}
    output.run_and_exit(vitcheck.compare, a, b, **keywords)


def sweep(
    suite: flags.OneSuite,
    checkpoints: Annotated[
        str,
        Option(
            "--checkpoints",
            metavar="NAME=GLOB",
            help="A model and its checkpoints. Quote the glob.",
            show_default=False,
        ),
    ],
    on: DeviceFlags,
    output: ReportFlags,
) -> None:
    """Rank a training run's checkpoints."""
    model, _, pattern = checkpoints.partition("=")
    if not model or not pattern:
        raise UsageError(
            f"--checkpoints takes NAME=GLOB, such as 'student=out/epochs/*.pt', not {checkpoints!r}"
        )
    output.run_and_exit(vitcheck.sweep, suite, model, pattern, **vars(on))
