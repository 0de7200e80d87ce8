"""`compare` and `sweep`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags
from vitcheck.errors import UsageError

Source = Annotated[str, Argument(help="A source, or SOURCE=CHECKPOINT.", show_default=False)]


def compare(
    a: Source,
    b: Source,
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
    size: Annotated[int | None, Option(metavar="PX", help="The side that the models see.")] = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    batch_size: flags.BatchSize = None,
    json: flags.Json = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    verbose: flags.Verbose = False,
) -> None:
    """Set two models side by side, with no suite."""
    flags.conclude(
        lambda progress: vitcheck.compare(
            a,
            b,
            images=images,
            teacher=teacher,
            size=size,
            device=device,
            precision=precision,
            batch_size=batch_size,
            pictures=bool(html),
            progress=progress,
        ),
        verbose=verbose,
        json=json,
        html=html,
        markdown=markdown,
    )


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
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    batch_size: flags.BatchSize = None,
    json: flags.Json = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    verbose: flags.Verbose = False,
) -> None:
    """Rank a training run's checkpoints."""
    model, _, pattern = checkpoints.partition("=")
    if not model or not pattern:
        raise UsageError(
            f"--checkpoints takes NAME=GLOB, such as 'student=out/epochs/*.pt', not {checkpoints!r}"
        )
    flags.conclude(
        lambda progress: vitcheck.sweep(
            suite,
            model,
            pattern,
            device=device,
            precision=precision,
            batch_size=batch_size,
            pictures=bool(html),
            progress=progress,
        ),
        verbose=verbose,
        json=json,
        junit=junit,
        html=html,
        markdown=markdown,
    )
