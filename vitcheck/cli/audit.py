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
            help="Plant only these: a name, a glob, or a kind such as faults, harmless or resize.",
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
    """Plant faults and harmless changes; report what the suite catches.

    Exits 1 on a miss or a false alarm. No golden is needed or touched.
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
