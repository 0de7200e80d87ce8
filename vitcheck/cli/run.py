"""`run`, `record` and `merge`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags


def run(
    suites: flags.Suites,
    checkpoint: flags.Checkpoints = None,
    require: flags.Require = None,
    k: flags.Keyword = None,
    kind: flags.Kinds = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    batch_size: flags.BatchSize = None,
    strict: flags.Strict = False,
    shard: flags.Shard = None,
    json: flags.Json = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    verbose: flags.Verbose = False,
) -> None:
    """Check suites. Never writes a golden."""
    chosen = flags.selection(checkpoint, require, k, kind, shard)
    # A shard's JSON may become a page in `merge`, so it carries the pictures.
    pictures = bool(html or (shard and json))
    flags.conclude(
        lambda progress: vitcheck.run(
            suites,
            device=device,
            precision=precision,
            batch_size=batch_size,
            strict=strict,
            pictures=pictures,
            progress=progress,
            **chosen,
        ),
        verbose=verbose,
        json=json,
        junit=junit,
        html=html,
        markdown=markdown,
    )


def record(
    suites: flags.Suites,
    force: Annotated[
        bool,
        Option(
            "--force",
            help=(
                "Also rewrite passing goldens, lower ratchets, and accept a model that fails an "
                "absolute check."
            ),
        ),
    ] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove goldens that the suite no longer uses.")
    ] = False,
    checkpoint: flags.Checkpoints = None,
    require: flags.Require = None,
    k: flags.Keyword = None,
    kind: flags.Kinds = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    batch_size: flags.BatchSize = None,
    strict: flags.Strict = False,
    shard: flags.Shard = None,
    json: flags.Json = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    verbose: flags.Verbose = False,
) -> None:
    """Write goldens, and say what changed."""
    chosen = flags.selection(checkpoint, require, k, kind, shard)
    flags.conclude(
        lambda progress: vitcheck.record(
            suites,
            force=force,
            prune=prune,
            device=device,
            precision=precision,
            batch_size=batch_size,
            strict=strict,
            pictures=bool(html),
            progress=progress,
            **chosen,
        ),
        verbose=verbose,
        json=json,
        junit=junit,
        html=html,
        markdown=markdown,
    )


def merge(
    files: Annotated[
        list[Path],
        Argument(metavar="JSON...", help="The --json file of each shard.", show_default=False),
    ],
    json: flags.Json = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    verbose: flags.Verbose = False,
) -> None:
    """Join the results of shards into one report."""
    from vitcheck.commands.merge import merge_shards
    from vitcheck.reports.json import read

    flags.conclude(
        lambda _: merge_shards([read(file) for file in files]),
        verbose=verbose,
        json=json,
        junit=junit,
        html=html,
        markdown=markdown,
    )
