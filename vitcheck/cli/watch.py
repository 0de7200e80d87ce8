"""`sweep --watch`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from vitcheck import reports
from vitcheck.cli.flags import DeviceFlags, FlagGroup, HistoryFlags, ReportFlags
from vitcheck.errors import UsageError
from vitcheck.files import outputs

if TYPE_CHECKING:
    from vitcheck.results import HistoryEntry


@dataclass
class WatchFlags(FlagGroup):
    watch: Annotated[
        bool, Option("--watch", help="Check each checkpoint as a running job writes it.")
    ] = False
    keep_best: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --watch: keep a copy of the best checkpoint here."),
        outputs.BEST_CHECKPOINT,
    ] = None
    stop_on_decline: Annotated[
        bool,
        Option(
            "--stop-on-decline",
            help="With --watch: exit with status 1 when the features collapse, or the score stays "
            "below its best.",
        ),
    ] = False
    interval: Annotated[
        float,
        Option(
            metavar="SECONDS", min=0.01, help="With --watch: how often to look for new checkpoints."
        ),
    ] = 5
    timeout: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            min=0,
            help="With --watch: end after this long without a new checkpoint.",
        ),
    ] = None

    def __post_init__(self) -> None:
        if not self.watch and (self.keep_best or self.stop_on_decline or self.timeout is not None):
            raise UsageError("--keep-best, --stop-on-decline and --timeout need --watch")

    def run_and_exit(
        self,
        suite: Path,
        model: str,
        pattern: str,
        on: DeviceFlags,
        output: ReportFlags,
        kept: HistoryFlags,
    ) -> NoReturn:
        from vitcheck.commands.training import decline
        from vitcheck.commands.training.evaluator import Evaluator
        from vitcheck.commands.training.tensorboard import write_tensorboard
        from vitcheck.commands.training.watch import Watcher
        from vitcheck.reports.terminal import make_console
        from vitcheck.reports.terminal.watch import WatchTable
        from vitcheck.reports.words import counted, printable
        from vitcheck.results import exit_status

        if other := [name for name, path in output.files.items() if path and name != "html"]:
            raise UsageError(
                f"--{other[0]} describes one finished run; with --watch, use --history"
            )
        console = make_console()
        table, interrupted = WatchTable(console), False
        with Evaluator(suite, model, **vars(on)) as evaluator:
            watcher = Watcher(evaluator, pattern, kept.history, self.keep_best, _print_error)
            console.out(printable(f"Watching {watcher.job.pattern}. Ctrl-C ends it."), style="dim")
            try:
                for entry in watcher.entries:
                    table.add(entry)
                for report in watcher.follow(self.interval, self.timeout):
                    *earlier, entry = watcher.entries
                    if kept.tensorboard:
                        with watcher.reporting_write_errors():
                            write_tensorboard(kept.tensorboard, [entry], earlier)
                    with watcher.reporting_write_errors():
                        reports.write(report, **output.files)
                    table.add(entry)
                    if self.stop_on_decline and decline.alarm(watcher.entries):
                        break
            except KeyboardInterrupt:
                interrupted = True
        entries, waiting = watcher.entries if watcher.found_any else [], len(watcher.waiting())
        if not entries and not (interrupted and waiting):
            raise UsageError(f"no checkpoint appeared at {watcher.job.pattern}")
        alarm = decline.alarm(entries) if entries else None
        said = [f"The run has declined: {alarm}"] if alarm else []
        if waiting:
            ended = "Interrupted" if interrupted else "Stopped"
            said.append(f"{ended} with {counted(waiting, 'checkpoint')} not judged.")
        if entries:
            said += _closing_sentences(entries, watcher.kept.path if watcher.kept else None)
        if interrupted and waiting:
            status = 130
        elif watcher.failed:
            status = 2
        else:
            status = exit_status([entry.verdict for entry in entries], any_will_do=True)
            status = 1 if alarm and self.stop_on_decline else status
        if watcher.failed:
            said.append("Not every file could be written: see the errors above.")
        console.out(printable(" ".join(said)), style="bold red" if status or alarm else "bold")
        raise typer.Exit(status)


def _print_error(message: str) -> None:
    typer.echo(f"error: {message}", err=True)


def _closing_sentences(entries: Sequence[HistoryEntry], kept: Path | None) -> Iterator[str]:
    from vitcheck.reports import history
    from vitcheck.reports.words import counted
    from vitcheck.scoring import ranking

    yield f"{sum(e.passed for e in entries)} of {counted(len(entries), 'checkpoint')} passed."
    if best := ranking.best(entries):
        main = ranking.main_score(entries)
        which = f"best by {main.title}" if main else "first"
        yield f"Of those, the {which} is {_named(best)}."
        if best.caveat:
            yield f"But {best.caveat}."
    if kept is None:
        return
    digest = history.sha256(kept)
    held = next((entry for entry in entries if entry.checkpoint_sha256 == digest), None)
    if digest is None:
        yield "No copy was kept."
    elif held is None:
        yield f"{kept} is left as it was: it holds none of these."
    else:
        yield f"A copy is in {kept}." if held is best else f"{kept} holds {_named(held)}."


def _named(entry: HistoryEntry) -> str:
    return f"{entry.checkpoint}" + ("" if entry.step is None else f" at step {entry.step}")
