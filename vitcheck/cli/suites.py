"""`validate`, `schema` and `init`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import vitcheck
from vitcheck.cli import flags
from vitcheck.cli.ranking import Label
from vitcheck.errors import SuiteError
from vitcheck.files import outputs


def validate(suites: flags.Suites, checkpoint: flags.Checkpoints = None) -> None:
    """Find mistakes in suite files, without loading any model."""
    from vitcheck.api import verify_names

    checkpoints, valid = flags.pairs("--checkpoint", checkpoint), []
    for path in suites:
        try:
            suite = vitcheck.load_suite(path, checkpoints=checkpoints)
        except SuiteError as error:
            typer.echo(f"error: {error}", err=True)
            continue
        valid.append(suite)
        checks = [check for model in suite.models.values() for check in model.checks]
        images = {probe.path for check in checks for probe in check.probes}
        names = ", ".join(dict.fromkeys(check.name for check in checks))
        typer.echo(
            f"{path}: valid (models: {len(suite.models)}; images: {len(images)}; checks: {names})"
        )
        for problem in dict.fromkeys(check.problem for check in checks if check.problem):
            typer.echo(f"note: {problem} (its model is optional)")
    if len(valid) < len(suites):
        raise typer.Exit(2)
    verify_names(valid, {"checkpoints": checkpoints})


def schema() -> None:
    """Print the JSON Schema of a suite file."""
    from vitcheck.suite import json_schema

    typer.echo(json.dumps(json_schema(), indent=2))


def init(
    source: Annotated[
        str | None,
        Argument(
            help="The model, such as best.pt, lightly:dinov3/vits16 or SOURCE=CHECKPOINT.",
            show_default=False,
        ),
    ] = None,
    teacher: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Write a suite for checkpoints distilled from this model."),
    ] = None,
    images: Annotated[
        str | None,
        Option(metavar="PATH", help="Your photos or your data set, in place of the samples."),
    ] = None,
    label: Label = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to write it. By default suites/model.yaml, or with --teacher "
            "suites/student.yaml.",
        ),
        outputs.STARTER_SUITE,
    ] = None,
) -> None:
    """Write a starter suite."""
    from vitcheck.commands import init

    path = output or Path("suites", "student.yaml" if teacher else "model.yaml")
    needs_checkpoint = init.init(path, source, teacher, images, label)
    arguments = shlex.quote(path.as_posix())
    if needs_checkpoint:
        arguments += " --checkpoint student=PATH"
    typer.echo(f"Wrote {path}. Next:")
    for command in ("record", "run"):
        typer.echo(f"  vitcheck {command} {arguments}")
