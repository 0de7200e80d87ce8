"""`sweep --watch`: judging checkpoints while a training job writes them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from vitcheck.commands.training.evaluator import Evaluator
from vitcheck.commands.training.job import (
    FileState,
    TrainingJob,
    in_training_order,
    private_copy,
    state_of,
    written_at,
)
from vitcheck.commands.training.keep_best import KeptCheckpoint
from vitcheck.errors import UsageError
from vitcheck.files import outputs
from vitcheck.files.names import shortest
from vitcheck.models.checkpoints.steps import recorded_step
from vitcheck.reports import history
from vitcheck.results import HistoryEntry, Report

ATTEMPTS = 3
"""A writer may pause, so a file counts as damaged only once it has failed to load this often."""


class Watcher:
    """A file that it cannot write does not end the watch: `on_failure` is told why."""

    def __init__(
        self,
        evaluator: Evaluator,
        pattern: str,
        history_file: Path | None = None,
        keep_best: Path | None = None,
        on_failure: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.evaluator, self.job = evaluator, TrainingJob(pattern)
        self._history_file, self._on_failure = history_file, on_failure
        self.failed = False
        """Whether something that the user asked for was not written."""
        self._seen: dict[Path, FileState] = {}
        self._attempts: dict[tuple[Path, FileState], int] = {}
        self._resume()
        self.kept = KeptCheckpoint(keep_best, evaluator, self.job) if keep_best else None

    def _resume(self) -> None:
        """Take over the verdicts that were reached on this run, under the same conditions."""
        self._began = self.job.began()
        identity = repr((self.job.pattern, self._began, self.evaluator.conditions_sha256))
        self._key = hashlib.sha256(identity.encode()).hexdigest()[:16]
        # Without a history of the user's, a restart finds its place in the cache.
        self._file = self._history_file or outputs.watch_log(self._key)
        entries: list[HistoryEntry] = []
        with nullcontext() if self._history_file else suppress(UsageError):
            for entry in history.read(self._file):
                if entry.watch == self._key:
                    entries = [entry] if entry.new_run else [*entries, entry]
        # An error may have been the network's or the disk's, so it is tried again.
        self.entries = [entry for entry in entries if entry.verdict != "error"]
        """The judged checkpoints in order, those of an earlier watcher included."""
        self.found_any = False
        """Whether the entries are borne out by a file that was there during this watch."""
        self._judged: dict[Path, FileState] = {}

    def follow(self, interval: float, timeout: float | None) -> Iterator[Report]:
        """A report for each new checkpoint, until training ends or `timeout` passes without one."""
        last = time.monotonic()
        while True:
            ended = self.job.has_ended()
            for report in self.poll():
                yield report
                last = time.monotonic()
            over = ended or (timeout is not None and time.monotonic() - last > timeout)
            if over and not self.waiting():
                return
            time.sleep(interval)

    def waiting(self) -> list[Path]:
        """The checkpoints that are there now, and have not been judged."""
        found = self.job.checkpoints()
        return [path for path, state in found.items() if state != self._judged.get(path)]

    def poll(self) -> Iterator[Report]:
        """Judge the files that have not changed since the last poll."""
        before, self._seen = self._seen, self.job.checkpoints()
        if self.job.began() != self._began:
            self._resume()
        ready = {
            path: state
            for path, state in self._seen.items()
            if state == before.get(path) and state != self._judged.get(path)
        }
        for path in in_training_order(ready):
            with private_copy(path) as copy:
                unchanged = state_of(path) == ready[path]
                report = self._judge(path, ready[path], copy) if copy and unchanged else None
            if report:
                yield report

    @contextmanager
    def reporting_write_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.failed = True
            self._on_failure(str(error))

    def _judge(self, path: Path, state: FileState, copy: Path) -> Report | None:
        if self._began and written_at(copy, state) < self._began:
            self._judged[path] = state
            return None
        digest, name = history.sha256(copy), shortest(path)
        known = next((entry for entry in self.entries if entry.checkpoint_sha256 == digest), None)
        if known:
            self._offer(copy, known)
        if known or self._repeats_last_step(name, copy):
            self._judged[path], self.found_any = state, True
            return None
        report = self.evaluator.evaluate(copy)
        attempts = self._attempts[path, state] = self._attempts.get((path, state), 0) + 1
        if attempts < ATTEMPTS and any(r.reason == "model_error" for r in report.results):
            return None
        (entry,) = history.entries(report)
        new_run = self._begins_new_run(entry.step)
        entry = entry.model_copy(
            update={
                "checkpoint": name,
                "checkpoint_sha256": digest,
                "problem": entry.problem and entry.problem.replace(str(copy), name),
                "watch": self._key,
                "new_run": new_run,
            }
        )
        self._offer(copy, entry)
        with self.reporting_write_errors() if self._history_file else suppress(UsageError):
            history.append(self._file, [entry])
        self.entries = [entry] if new_run else [*self.entries, entry]
        self._judged[path], self.found_any = state, True
        return report.model_copy(update={"history": tuple(self.entries)})

    def _offer(self, copy: Path, entry: HistoryEntry) -> None:
        if self.kept:
            with self.reporting_write_errors():
                self.kept.offer(copy, entry)

    def _begins_new_run(self, step: int | None) -> bool:
        """Whether training has started again in the same place, so the old rows do not count."""
        last = self.entries[-1] if self.entries else None
        if last is None or history.sha256(Path(last.checkpoint or "")) == last.checkpoint_sha256:
            return False
        if step is None or last.step is None:
            return not self.found_any
        return step <= last.step

    def _repeats_last_step(self, name: str, copy: Path) -> bool:
        """Lightning saves one step twice, as `epoch=...ckpt` and as `last.ckpt`."""
        last = self.entries[-1] if self.entries else None
        if last is None or last.checkpoint == name or last.step is None:
            return False
        return (
            "last" in Path(name).stem + Path(last.checkpoint or "").stem
            and recorded_step(copy) == last.step
        )
