"""`sweep --watch`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Option

from vitcheck import reports
from vitcheck.cli.flags import DeviceFlags, FlagGroup, HistoryFlags, ReportFlags
from vitcheck.errors import UsageError


@dataclass
class WatchFlags(FlagGroup):
    watch: Annotated[
        bool, Option("--watch", help="Check each checkpoint as a running job writes it.")
    ] = False
    keep_best: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --watch: keep a copy of the best checkpoint here."),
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
        from vitcheck.reports import history
        from vitcheck.reports.terminal import make_console
        from vitcheck.reports.terminal.watch import WatchTable
        from vitcheck.reports.words import counted, printable
        from vitcheck.scoring import ranking

        if other := [name for name, path in output.files.items() if path and name != "html"]:
            raise UsageError(
                f"--{other[0]} describes one finished run; with --watch, use --history"
            )
        console = make_console()
        table = WatchTable(console)
        with Evaluator(suite, model, **vars(on)) as evaluator:
            watcher = Watcher(evaluator, pattern, kept.history, self.keep_best)
            console.out(printable(f"Watching {watcher.pattern}. Ctrl-C ends it."), style="dim")
            for entry in watcher.entries:
                table.add(entry)
            with suppress(KeyboardInterrupt):
                for report in watcher.follow(self.interval, self.timeout):
                    if kept.tensorboard:
                        write_tensorboard(
                            kept.tensorboard, watcher.entries[-1:], watcher.entries[:-1]
                        )
                    reports.write(report, **output.files)
                    table.add(watcher.entries[-1])
                    if self.stop_on_decline and decline.alarm(watcher.entries):
                        break
        entries = watcher.entries
        if not watcher.found_any:
            raise UsageError(f"no checkpoint appeared at {watcher.pattern}")
        alarm, best = decline.alarm(entries), ranking.best(entries)
        passed = sum(entry.verdict == "pass" for entry in entries)
        said = f"{passed} of {counted(len(entries), 'checkpoint')} passed."
        if best:
            at = "" if best.step is None else f" at step {best.step}"
            main = ranking.main_score(entries)
            which = f"best by {main.title}" if main else "first"
            said += f" Of those, the {which} is {best.checkpoint}{at}."
            said += f" But {best.caveat}." if best.caveat else ""
            if self.keep_best:
                kept_it = history.sha256(self.keep_best) == best.checkpoint_sha256
                said += (
                    f" A copy is in {self.keep_best}."
                    if kept_it
                    else " It is gone, and no copy was kept."
                )
        if alarm:
            said = f"The run has declined: {alarm} {said}"
        failed = best is None or bool(alarm and self.stop_on_decline)
        console.out(printable(said), style="bold red" if failed or alarm else "bold")
        raise typer.Exit(2 if all(entry.verdict == "error" for entry in entries) else int(failed))
