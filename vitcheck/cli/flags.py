"""The flags that several commands share, and how a report leaves the program."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer
from typer import Argument, Option

from vitcheck.errors import UsageError

if TYPE_CHECKING:
    from vitcheck.api import Selection
    from vitcheck.results import Report
    from vitcheck.runner.runner import Progress

Suites = Annotated[
    list[Path], Argument(metavar="SUITE...", help="Suite files.", show_default=False)
]
OneSuite = Annotated[Path, Argument(metavar="SUITE", help="A suite file.", show_default=False)]
Checkpoints = Annotated[
    list[str] | None,
    Option("--checkpoint", metavar="NAME=PATH", help="Weights for a model, which must then load."),
]
Require = Annotated[
    list[str] | None, Option("--require", metavar="NAME", help="An optional model that must load.")
]
Keyword = Annotated[
    str | None, Option("-k", metavar="EXPR", help="pytest's -k, over model::check::image.")
]
Kinds = Annotated[
    list[str] | None, Option("--kind", metavar="KINDS", help="Any of golden,absolute,ratchet.")
]
Device = Annotated[
    str, Option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
]
Precision = Annotated[
    Literal["fp32", "bf16", "fp16"],
    Option("--precision", help="A lower one widens the default limits."),
]
BatchSize = Annotated[
    int | None,
    Option("--batch-size", metavar="N", min=1, help="By default from the device and the size."),
]
Strict = Annotated[bool, Option("--strict", help="Any skip is a failure.")]
Shard = Annotated[
    str | None, Option("--shard", metavar="I/N", help="Run part I of N, split by model.")
]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Write the results as JSON.")]
Junit = Annotated[Path | None, Option("--junit", metavar="FILE", help="Write JUnit XML.")]
Html = Annotated[
    Path | None, Option("--html", metavar="FILE", help="Write one self-contained page.")
]
Markdown = Annotated[
    Path | None, Option("--markdown", metavar="FILE", help="Write a summary for a pull request.")
]
Verbose = Annotated[bool, Option("--verbose", "-v", help="List every result with its metrics.")]


def pairs(flag: str, values: Sequence[str] | None) -> dict[str, str]:
    """`NAME=VALUE` arguments. A value may hold `=`, as Lightning's `epoch=3.ckpt` does."""
    found: dict[str, str] = {}
    for text in values or ():
        name, _, value = text.partition("=")
        if not name or not value:
            raise UsageError(f"{flag} takes a model's name and a path, as NAME=PATH, not {text!r}")
        if found.setdefault(name, value) != value:
            raise UsageError(
                f"{flag} names {name!r} twice; `vitcheck sweep` ranks several checkpoints"
            )
    return found


def selection(
    checkpoint: list[str] | None,
    require: list[str] | None,
    k: str | None,
    kind: list[str] | None = None,
    shard: str | None = None,
) -> Selection:
    part = re.fullmatch(r"(\d+)/(\d+)", shard or "")
    if shard is not None and not part:
        raise UsageError(f"--shard takes I/N, such as 1/4, not {shard!r}")
    return {
        "checkpoints": pairs("--checkpoint", checkpoint),
        "require": require,
        "k": k,
        "kinds": [word.strip() for words in kind or () for word in words.split(",")],
        "shard": (int(part[1]), int(part[2])) if part else None,
    }


def conclude(
    work: Callable[[Progress], Report], *, verbose: bool = False, **files: Path | None
) -> NoReturn:
    """Do the work under progress bars, write and print its report, and exit with its status."""
    from vitcheck import reports
    from vitcheck.reports import terminal
    from vitcheck.reports.progress import progress_bars
    from vitcheck.results import Interrupted

    try:
        with progress_bars(terminal.make_console(stderr=True)) as progress:
            report = work(progress)
    except Interrupted as stop:
        report = stop.report
    try:
        reports.write(report, **files)  # first, so that a closed pipe cannot cost the files
    finally:
        terminal.print_report(report, terminal.make_console(), verbose=verbose)
    raise typer.Exit(report.exit_code)
