"""`sweep --watch`: judging checkpoints while a training job writes them."""

from __future__ import annotations

import glob
import hashlib
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from vitcheck.commands.training.evaluator import Evaluator
from vitcheck.core import storage
from vitcheck.core.names import shortest
from vitcheck.errors import UsageError
from vitcheck.reports import history
from vitcheck.results import HistoryEntry, Report
from vitcheck.scoring import ranking

FileState = tuple[tuple[int, int], ...]
"""The size and modification time of each of a checkpoint's files."""

ATTEMPTS = 3
"""A writer may pause, so a file counts as damaged only once it has failed to load this often."""


@dataclass
class Watcher:
    """It only ever reads the job's files, and loads a private copy of each."""

    evaluator: Evaluator
    pattern: str
    history_file: Path | None = None
    keep_best: Path | None = None
    entries: list[HistoryEntry] = field(default_factory=list)
    """The judged checkpoints in order, those of an earlier watcher included."""

    def __post_init__(self) -> None:
        self.pattern = str(Path(self.pattern).expanduser().absolute())
        if self.keep_best and self.keep_best.absolute().match(self.pattern):
            raise UsageError(f"{self.keep_best} would itself be watched; name another place")
        self._key = hashlib.sha256(
            repr((self.pattern, self.evaluator.spec, self.evaluator.suite.models)).encode()
        ).hexdigest()[:16]
        # Without a history of the user's, a restart finds its place in the cache.
        self.file = self.history_file or storage.cache_folder() / "watch" / f"{self._key}.jsonl"
        for entry in history.read(self.file):
            if entry.watch == self._key:
                self.entries = [entry] if entry.new_run else [*self.entries, entry]
        # An error may have been the network's or the disk's, so it is tried again.
        self.entries = [entry for entry in self.entries if entry.verdict != "error"]
        self.found_any = False
        """Whether the entries are borne out by a file that was there during this watch."""
        self._seen: dict[Path, FileState] = {}
        self._settled: dict[Path, FileState] = {}
        self._attempts: dict[tuple[Path, FileState], int] = {}

    def follow(self, interval: float, timeout: float | None) -> Iterator[Report]:
        """A report for each new checkpoint, until training ends or `timeout` passes without one."""
        last = time.monotonic()
        while True:
            ended = self._training_has_ended()
            for report in self.poll():
                yield report
                last = time.monotonic()
            idle = self._seen == {path: self._settled.get(path) for path in self._seen}
            if idle and (ended or (timeout is not None and time.monotonic() - last > timeout)):
                return
            time.sleep(interval)

    def poll(self) -> Iterator[Report]:
        """Judge the files that have not changed since the last poll."""
        before, pattern = self._seen, self.pattern
        if (Path(pattern) / "checkpoints").is_dir():  # lightly-train's output folder
            pattern = str(Path(glob.escape(pattern), "checkpoints", "*.ckpt"))
        elif Path(pattern).is_dir():  # its first checkpoint is still to come
            return
        found = {Path(name): _state(Path(name)) for name in glob.glob(pattern, recursive=True)}  # noqa: PTH207
        self._seen = {path: state for path, state in found.items() if state}
        ready = {
            path: state
            for path, state in self._seen.items()
            if state == before.get(path) and state != self._settled.get(path)
        }
        for path in _in_training_order(ready):
            with _private_copy(path) as copy:
                unchanged = _state(path) == ready[path]
                if copy and unchanged and (report := self._judge(path, ready[path], copy)):
                    yield report

    def _judge(self, path: Path, state: FileState, copy: Path) -> Report | None:
        digest, name = history.sha256(copy), shortest(path)
        known = any(entry.checkpoint_sha256 == digest for entry in self.entries)
        if known or self._is_second_name(name, copy):
            self._settled[path], self.found_any = state, True
            self._keep_if_best(copy, digest)
            return None
        report = self.evaluator.evaluate(copy)
        attempts = self._attempts[path, state] = self._attempts.get((path, state), 0) + 1
        if attempts < ATTEMPTS and any(r.reason == "model_error" for r in report.results):
            return None
        self._settled[path] = state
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
        self.entries, self.found_any = [entry] if new_run else [*self.entries, entry], True
        self._keep_if_best(copy, digest)
        history.append(self.file, [entry])
        return report.model_copy(update={"history": tuple(self.entries)})

    def _keep_if_best(self, copy: Path, digest: str | None) -> None:
        best = ranking.best(self.entries)
        if self.keep_best and best and best.checkpoint_sha256 == digest:
            _replace_with(copy, self.keep_best)

    def _begins_new_run(self, step: int | None) -> bool:
        """Whether training has started again in the same place, so the old rows do not count."""
        last = self.entries[-1] if self.entries else None
        if last is None or history.sha256(Path(last.checkpoint or "")) == last.checkpoint_sha256:
            return False
        if step is None or last.step is None:
            return not self.found_any
        return step <= last.step

    def _is_second_name(self, name: str, copy: Path) -> bool:
        """Lightning saves one step twice, as `epoch=...ckpt` and as `last.ckpt`."""
        from vitcheck.models.checkpoints.steps import recorded_step

        last = self.entries[-1] if self.entries else None
        if last is None or last.checkpoint == name or last.step is None:
            return False
        return (
            "last" in Path(name).stem + Path(last.checkpoint or "").stem
            and recorded_step(copy) == last.step
        )

    def _training_has_ended(self) -> bool:
        """By lightly-train's log, which a resumed run appends to."""
        place = Path(self.pattern)
        logs = (folder / "train.log" for folder in (place, *place.parents[:2]))
        text = next((log.read_bytes() for log in logs if log.is_file()), b"")
        return text.rfind(b"] Training completed.") > text.rfind(b"] Args: {")


def _state(path: Path) -> FileState:
    """Empty for what has just been deleted or holds nothing yet."""
    try:
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        found = tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files))
    except FileNotFoundError:
        return ()
    return found if any(size for size, _ in found) else ()


def _in_training_order(files: dict[Path, FileState]) -> list[Path]:
    """By step where each has one, since copying a run's folder shuffles the modification times."""
    from vitcheck.models.checkpoints.steps import recorded_step

    by_age = sorted(files, key=lambda path: max(time for _, time in files[path]))
    steps = {}
    for path in by_age if len(by_age) > 1 else ():
        with _private_copy(path) as copy:
            if copy is None or (step := recorded_step(copy)) is None:
                return by_age
            steps[path] = (step, "last" in path.stem)
    return sorted(by_age, key=lambda path: steps.get(path, (0, False)))


def _copier(path: Path) -> Callable[[Path, Path], object]:
    return shutil.copytree if path.is_dir() else shutil.copyfile


@contextmanager
def _private_copy(path: Path) -> Iterator[Path | None]:
    """Weights are memory-mapped, and overwriting a mapped file would kill this process.

    What lies beside the file, such as the run's normalisation, is copied too.
    """
    with TemporaryDirectory(prefix="vitcheck-") as folder:
        copy = Path(folder, path.parent.name, path.name)
        copy.parent.mkdir()
        try:
            _copier(path)(path, copy)
            for settings in path.parent.glob("*.json"):
                if settings != path:
                    shutil.copyfile(settings, copy.with_name(settings.name))
            last = path.parent.parent / "checkpoints" / "last.ckpt"
            if path.parent.name == "exported_models" and last.is_file():
                Path(folder, "checkpoints").mkdir()
                shutil.copyfile(last, Path(folder, "checkpoints", last.name))
        except (FileNotFoundError, shutil.Error):  # the job has deleted it
            yield None
        else:
            yield copy


def _replace_with(source: Path, target: Path) -> None:
    if source.is_dir():
        raise UsageError("--keep-best copies single files, and this checkpoint is a folder")
    partial = target.with_name(target.name + storage.PARTIAL)
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, partial)
    partial.replace(target)
