"""The flags that several commands share, and how a report leaves the program."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, get_args

import typer
from typer import Argument, Option

from vitcheck import reports
from vitcheck.errors import UsageError
from vitcheck.files import outputs, scratch
from vitcheck.files.names import pairs as pairs

if TYPE_CHECKING:
    from vitcheck.results import Report

Suites = Annotated[
    list[Path],
    Argument(
        metavar="SUITE...",
        help="YAML files that name models, images and checks.",
        show_default=False,
    ),
]
OneSuite = Annotated[
    Path,
    Argument(
        metavar="SUITE",
        help="A YAML file that names models, images and checks.",
        show_default=False,
    ),
]
Checkpoints = Annotated[
    list[str] | None,
    Option(
        "--checkpoint",
        metavar="NAME=PATH",
        help="Load the suite's model NAME from this checkpoint. It is an error if that fails.",
    ),
]
Require = Annotated[
    list[str] | None,
    Option(
        "--require",
        metavar="NAME",
        help="Treat this optional model as required: an error, not a skip, if it cannot load.",
    ),
]
Keyword = Annotated[
    str | None,
    Option(
        "-k",
        metavar="EXPR",
        help="Select by name, as in pytest: 'student and not pca'. A name is model::check::image.",
    ),
]
Device = Annotated[
    str, Option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
]


def _file_flag(name: str) -> Any:
    return Annotated[
        Path | None,
        Option(
            f"--{name}",
            metavar="FILE",
            help=f"{reports.FORMATS[name][0].upper()}{reports.FORMATS[name][1:]}.",
        ),
        outputs.REPORTS[name],
    ]


Json = Annotated[
    Path | None,
    Option("--json", metavar="FILE", help="Write the results as JSON."),
    outputs.REPORTS["json"],
]
Html = Annotated[
    Path | None,
    Option("--html", metavar="FILE", help="Write a self-contained HTML page, with pictures."),
    outputs.REPORTS["html"],
]
Size = Annotated[
    str | None,
    Option(
        metavar="PX|HxW",
        help="The models' input size, such as 224 or 252x336. By default each model's own.",
    ),
]


class FlagGroup:
    """Flags that several commands share. A command takes the group as one parameter."""


@dataclass
class SelectionFlags(FlagGroup):
    checkpoint: Checkpoints = None
    require: Require = None
    k: Keyword = None
    kind: Annotated[
        list[str] | None,
        Option(
            "--kind",
            metavar="KINDS",
            help="Run only these kinds of check, separated by commas: golden (outputs must match "
            "the recorded ones), absolute (fixed limits), ratchet (scores must not fall below the "
            "recorded ones).",
        ),
    ] = None
    shard: Annotated[
        str | None,
        Option(
            "--shard",
            metavar="I/N",
            help="Run part I of N, split by model; `merge` joins the parts.",
        ),
    ] = None
    strict: Annotated[
        bool,
        Option(
            "--strict",
            help="Fail on a skipped check, or on a golden that the suite no longer uses.",
        ),
    ] = False

    def arguments(self) -> dict[str, Any]:
        part = re.fullmatch(r"(\d+)/(\d+)", self.shard or "")
        if self.shard is not None and not part:
            raise UsageError(f"--shard takes I/N, such as 1/4, not {self.shard!r}")
        return {
            "checkpoints": pairs("--checkpoint", self.checkpoint),
            "require": self.require,
            "k": self.k,
            "kinds": [word.strip() for words in self.kind or () for word in words.split(",")],
            "shard": (int(part[1]), int(part[2])) if part else None,
            "strict": self.strict,
        }


@dataclass
class DeviceFlags(FlagGroup):
    device: Device = "auto"
    precision: Annotated[
        Literal["fp32", "bf16", "fp16"],
        Option(
            "--precision",
            help="The precision that models run in. bf16 and fp16 get wider default limits.",
        ),
    ] = "fp32"
    batch_size: Annotated[
        int | None,
        Option(
            "--batch-size",
            metavar="N",
            min=1,
            help="Images in one forward pass. By default chosen from the device and the input "
            "size.",
        ),
    ] = None


class _ScoresNotKeptError(Exception):
    """The work is done, and its report is still to be written and shown."""

    def __init__(self, report: Report, failures: list[str]) -> None:
        self.report, self.failures = report, failures


@dataclass
class HistoryFlags(FlagGroup):
    history: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Append the scores to this file; --html then draws them over time."
        ),
        outputs.HISTORY,
    ] = None
    tensorboard: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write the scores for TensorBoard."),
        outputs.EVENTS_FOLDER,
    ] = None

    def keeping(self, work: Callable[..., Report]) -> Callable[..., Report]:
        """`work`, with its scores written where the flags say."""
        if not (self.history or self.tensorboard):
            return work
        from vitcheck.commands.training.tensorboard import write_tensorboard
        from vitcheck.reports import history

        earlier = history.read(self.history) if self.history else []

        def keep(*arguments: Any, **keywords: Any) -> Report:
            report = work(*arguments, **keywords)
            new = history.entries(report)
            failures = []
            if self.history:
                try:
                    history.append(self.history, new)
                except UsageError as error:
                    failures.append(str(error))
                models = {(entry.suite, entry.model) for entry in new}
                own = [entry for entry in earlier if (entry.suite, entry.model) in models]
                report = report.model_copy(update={"history": (*own, *new)})
            if self.tensorboard:
                try:
                    write_tensorboard(self.tensorboard, new, earlier)
                except UsageError as error:
                    failures.append(str(error))
            if failures:
                raise _ScoresNotKeptError(report, failures)
            return report

        return keep


class ReportFlags(FlagGroup):
    """A flag for each format of report, and `--verbose`."""

    def __init__(
        self,
        verbose: Annotated[
            bool,
            Option(
                "--verbose",
                "-v",
                help="List every result and what its metrics mean, and say what is loaded from "
                "where.",
            ),
        ] = False,
        **files: Path | None,
    ) -> None:
        self.verbose, self.files = verbose, files

    def run_and_exit(
        self, work: Callable[..., Report], *arguments: Any, **keywords: Any
    ) -> NoReturn:
        """Do the work under progress bars, write and print its report, and exit with its status."""
        from vitcheck.reports import terminal
        from vitcheck.reports.progress import logged, progress_bars
        from vitcheck.results import Interrupted

        stderr = terminal.make_console(stderr=True)
        keywords["pictures"] = bool(self.files["html"] or keywords.get("pictures"))
        failures: list[str] = []
        try:
            with progress_bars(stderr) as progress, logged(stderr, enabled=self.verbose):
                report = work(*arguments, progress=progress, **keywords)
        except Interrupted as stop:
            report = stop.report
        except _ScoresNotKeptError as error:
            report, failures = error.report, error.failures
        try:
            reports.write(report, **self.files)  # first: a closed pipe must not cost the files
        except UsageError as error:
            failures.append(str(error))
        finally:
            terminal.print_report(report, terminal.make_console(), verbose=self.verbose)
        if failures:
            raise UsageError("\n".join(failures))
        raise typer.Exit(report.exit_code)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    found = list(inspect.signature(function, eval_str=True).parameters.values())
    if function is ReportFlags:
        found[1:] = [
            found[0].replace(name=name, default=None, annotation=_file_flag(name))
            for name in reports.FORMATS
        ]
    return [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in found]


def _claim_outputs(parameters: Sequence[Parameter], given: dict[str, Any]) -> None:
    """A flag that writes has its `OutputKind` last in its annotation, or a function for it."""
    claimed = {}
    inputs: list[object] = []
    for parameter in parameters:
        value, (*_, kind) = given[parameter.name], get_args(parameter.annotation)
        if value and (isinstance(kind, outputs.OutputKind) or callable(kind)):
            path = given[parameter.name] = value.expanduser()  # no shell does, in --html=~/a.html
            flag = f"--{parameter.name.replace('_', '-')}"
            claimed[flag] = kind(path) if callable(kind) else kind, path
        else:
            inputs += value if isinstance(value, list | tuple) else [value]
    outputs.claim(claimed, [each for each in inputs if isinstance(each, Path)])


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command for typer, with each group of flags among its parameters spelled out."""
    own = _parameters(command)
    groups = {
        p: _parameters(p.annotation)
        for p in own
        if isinstance(p.annotation, type) and issubclass(p.annotation, FlagGroup)
    }

    def call(**given: Any) -> None:
        _claim_outputs(flat, given)
        scratch.remove_leftovers()
        for group, members in groups.items():
            given[group.name] = group.annotation(**{p.name: given.pop(p.name) for p in members})
        command(**given)

    flat = [member for parameter in own for member in groups.get(parameter, [parameter])]
    call.__name__, call.__doc__ = command.__name__, command.__doc__
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    return call
