"""`grade`, `compare` and `sweep`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags
from vitcheck.cli.flags import DeviceFlags, HistoryFlags, ReportFlags
from vitcheck.cli.watch import WatchFlags
from vitcheck.errors import UsageError

Source = Annotated[str, Argument(help="A source, or SOURCE=CHECKPOINT.", show_default=False)]


def grade(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="A lightly-train output folder, a SOURCE, or SOURCE=CHECKPOINT. Quote a glob.",
            show_default=False,
        ),
    ],
    *,
    images: Annotated[
        str,
        Option(
            metavar="FOLDER",
            help="Images not trained on: plain, in class folders, or as images/ and masks/.",
            show_default=False,
        ),
    ],
    teacher: Annotated[
        str | None, Option(metavar="SOURCE", help="By default the one that the run recorded.")
    ] = None,
    train: Annotated[
        str | None,
        Option(metavar="FOLDER", help="Labelled images for k-NN and the probes to learn from."),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        Option(metavar="SOURCE", help="Another model to score beside the students."),
    ] = None,
    start: Annotated[
        str | None,
        Option(
            metavar="SOURCE", help="The starting weights; by default those that the run recorded."
        ),
    ] = None,
    ignore_index: Annotated[
        int | None, Option(metavar="N", help="The masks' value for unlabelled pixels.")
    ] = None,
    size: flags.Size = None,
    save_suite: Annotated[
        Path | None, Option(metavar="FILE", help="Write the suite that gives the same verdict.")
    ] = None,
    on: DeviceFlags,
    output: ReportFlags,
    kept: HistoryFlags,
) -> None:
    """Say how good a distilled checkpoint is, and whether to ship it."""
    output.run_and_exit(
        kept.keeping(vitcheck.grade),
        models,
        images=images,
        teacher=teacher,
        train=train,
        baselines=baseline or (),
        start=start,
        ignore_index=ignore_index,
        size=size,
        save_suite=save_suite,
        **vars(on),
    )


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
    kept: HistoryFlags,
    watch: WatchFlags,
) -> None:
    """Rank a training run's checkpoints, or judge each as it is written."""
    model, _, pattern = checkpoints.partition("=")
    if not model or not pattern:
        raise UsageError(
            f"--checkpoints takes NAME=GLOB, such as 'student=out/epochs/*.pt', not {checkpoints!r}"
        )
    if watch.watch:
        watch.run_and_exit(suite, model, pattern, on, output, kept)
    output.run_and_exit(kept.keeping(vitcheck.sweep), suite, model, pattern, **vars(on))
