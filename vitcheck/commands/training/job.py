"""The files of a training job that may still be running. They are only ever read."""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from vitcheck.commands.grade import lightly_run
from vitcheck.errors import CheckpointError
from vitcheck.files.scratch import scratch_folder
from vitcheck.files.storage import WriteError
from vitcheck.models.checkpoints import lightly_folder
from vitcheck.models.checkpoints.formats import CheckpointFormat, sniff
from vitcheck.models.checkpoints.steps import recorded_step

FileState = tuple[tuple[int, int], ...]
"""The size and modification time of each of a checkpoint's files."""


class TrainingJob:
    """`pattern` is a glob of its checkpoints, or lightly-train's output folder."""

    def __init__(self, pattern: str) -> None:
        self.pattern = str(Path(pattern).expanduser().absolute())

    def checkpoints(self) -> dict[Path, FileState]:
        if self._is_starting():
            return {}
        pattern = self.pattern
        if Path(pattern).is_dir():
            pattern = str(Path(glob.escape(pattern), "checkpoints", "*.ckpt"))
        found = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
        return {path: now for path in found if (now := state_of(path))}

    def has_ended(self) -> bool:
        return b"] Training completed." in self._last_call()

    def _is_starting(self) -> bool:
        """Its log does not say yet whether it goes on from the files that are there."""
        log = self._last_call()
        return bool(log) and b"] Resolved configuration:" not in log and not self.has_ended()

    def began(self) -> float | None:
        """When this run began, if an earlier one left its files in the same folder."""
        folder = self._output_folder()
        return lightly_run.earlier_runs_before(folder) if folder else None

    def may_write(self, path: Path) -> bool:
        """Whether a file could be the job's: it is watched, or is of the same kind and place."""
        place, path = Path(os.path.realpath(self.pattern)), Path(os.path.realpath(path))
        patterns = [place, place / "checkpoints/*", place / "exported_models/*"]
        if place.suffix or glob.has_magic(place.name):
            patterns.append(place.with_name(f"*{place.suffix}"))
        if place.parent.name == "checkpoints":
            patterns.append(place.parents[1] / "exported_models/*")
        beside = {(file.resolve().parent, file.suffix) for file in self.checkpoints()}
        return (path.parent, path.suffix) in beside or any(
            fnmatch(str(path), str(each).replace(f"**{os.sep}", "*"))
            if "**" in each.parts
            else path.match(str(each))
            for each in patterns
        )

    def _last_call(self) -> bytes:
        """The part of lightly-train's log since it was last started or resumed."""
        folder = self._output_folder()
        log = (folder / "train.log").read_bytes() if folder else b""
        _, start, rest = log.rpartition(b"] Args: {")
        return rest if start else b""

    def _output_folder(self) -> Path | None:
        place = Path(self.pattern)
        return next((f for f in (place, *place.parents[:2]) if (f / "train.log").is_file()), None)


def state_of(path: Path) -> FileState:
    """Empty for what has just been deleted or holds nothing yet."""
    try:
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        found = tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files))
    except FileNotFoundError:
        return ()
    return found if any(size for size, _ in found) else ()


def written_at(copy: Path, state: FileState) -> float:
    """By the clock of lightly-train's log where the file says, since copying a run resets times."""
    with suppress(CheckpointError, OSError, ValueError):
        zipped = copy.is_file() and sniff(copy) is CheckpointFormat.TORCH_ZIP
        if zipped and (date := lightly_folder.written(copy)):
            return date.timestamp()
    return max(time for _, time in state) / 1e9


def in_training_order(files: dict[Path, FileState]) -> list[Path]:
    """By step where each has one, since copying a run's folder shuffles the modification times."""
    by_age = sorted(files, key=lambda path: max(time for _, time in files[path]))
    steps = {}
    for path in by_age if len(by_age) > 1 else ():
        with private_copy(path) as copy:
            if copy is None or (step := recorded_step(copy)) is None:
                return by_age
            steps[path] = (step, "last" in path.stem)
    return sorted(by_age, key=lambda path: steps.get(path, (0, False)))


@contextmanager
def private_copy(path: Path, *, in_place_of: Path | None = None) -> Iterator[Path | None]:
    """Weights are memory-mapped, and overwriting a mapped file would kill this process.

    What lies beside the file, or beside `in_place_of`, such as the run's normalisation, is copied
    too. It gives None for a file that the job deletes or rewrites meanwhile.
    """
    before, place = state_of(path), in_place_of or path
    with scratch_folder() as folder:
        copy = folder / place.parent.name / place.name
        try:
            copy.parent.mkdir(exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy)
            else:
                shutil.copyfile(path, copy)
            for settings in place.parent.glob("*.json"):
                if settings != place and settings.is_file():
                    shutil.copyfile(settings, copy.with_name(settings.name))
            last = place.parent.parent / "checkpoints" / "last.ckpt"
            if place.parent.name == "exported_models" and last.is_file():
                (folder / "checkpoints").mkdir()
                shutil.copyfile(last, folder / "checkpoints" / last.name)
        except FileNotFoundError:
            before = ()
        except OSError as error:
            if state_of(path) == before:
                raise WriteError(f"a copy of {path}", folder.parents[1], error) from error
        yield copy if before and state_of(path) == before else None
