"""`audit`."""

from __future__ import annotations

from typing import Annotated

import typer
from typer import Option

import vitcheck
from vitcheck.cli import flags


def audit(
    suite: flags.OneSuite,
    change: Annotated[
        list[str] | None,
        Option(
            "--change",
            metavar="NAME",
            help="Try only these changes: a name, a glob, or a group such as faults, harmless or "
            "resize.",
        ),
    ] = None,
    without: Annotated[
        list[str] | None, Option("--without", metavar="NAME", help="Leave these changes out.")
    ] = None,
    checkpoint: flags.Checkpoints = None,
    require: flags.Require = None,
    k: flags.Keyword = None,
    device: flags.Device = "auto",
    json: flags.Json = None,
    html: flags.Html = None,
) -> None:
    """Break the models on purpose, and report what the suite catches.

    It also makes harmless changes, which must pass. Exit status 1 means that a fault was missed or
    a harmless change failed. Your weights and goldens are not modified, and no golden is needed.
    """
    from vitcheck.reports import audit as reports
    from vitcheck.reports.progress import progress_bars
    from vitcheck.reports.terminal import make_console

    checkpoints = flags.pairs("--checkpoint", checkpoint)
    with progress_bars(make_console(stderr=True)) as progress:
        found = vitcheck.audit(
            suite,
            changes=change,
            without=without,
            checkpoints=checkpoints,
            require=require,
            k=k,
            device=device,
            progress=progress,
        )
    try:
        reports.write(found, json=json, html=html)  # first, so that a closed pipe cannot cost them
    finally:
        reports.print_audit(found, make_console())
    raise typer.Exit(found.exit_code)
