"""`run`, `record` and `merge`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags
from vitcheck.cli.flags import DeviceFlags, HistoryFlags, ReportFlags, SelectionFlags


def run(
    suites: flags.Suites,
    chosen: SelectionFlags,
    on: DeviceFlags,
    output: ReportFlags,
    kept: HistoryFlags,
) -> None:
    """Run the checks of suites. It never changes a golden."""
    # A shard's JSON may become a page in `merge`, so it carries the pictures.
    pictures = chosen.shard and output.files["json"]
    output.run_and_exit(
        kept.keeping(vitcheck.run), suites, pictures=pictures, **chosen.arguments(), **vars(on)
    )


def record(
    suites: flags.Suites,
    *,
    force: Annotated[
        bool,
        Option(
            "--force",
            help="Also rewrite goldens that pass, accept scores below the recorded ones, and "
            "record a model that fails a check with fixed limits, such as health.",
        ),
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove goldens that the suite no longer uses.")
    ] = False,
    chosen: SelectionFlags,
    on: DeviceFlags,
    output: ReportFlags,
) -> None:
    """Store the models' outputs and scores for `run` to compare with.

    It writes the goldens that are missing or no longer match, and says what changed.
    """
    keywords = chosen.arguments() | vars(on)
    output.run_and_exit(vitcheck.record, suites, force=force, prune=prune, **keywords)


def merge(
    files: Annotated[
        list[Path],
        Argument(metavar="JSON...", help="The --json file of each shard.", show_default=False),
    ],
    output: ReportFlags,
) -> None:
    """Join the results of `run --shard` jobs into one report."""
    from vitcheck.commands.merge import merge_shards
    from vitcheck.reports.json import read

    output.run_and_exit(lambda **_: merge_shards([read(file) for file in files]))
