"""Which files in a lightly-train output folder hold its current run's weights, in order."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from torch import Tensor

from vitcheck.models.checkpoints.files import read
from vitcheck.models.checkpoints.formats import CheckpointFormat, sniff
from vitcheck.models.checkpoints.lightly_log import RunLog
from vitcheck.models.checkpoints.unpickle import entries, unpickle

EXPORT = "exported_models/exported_last.pt"
_BEST_EXPORT = "exported_models/exported_best.pt"


@dataclass(frozen=True)
class RunFiles:
    current: tuple[Path, ...]
    """In training order, each state of the weights once. A finished run ends in its export."""
    foreign: tuple[Path, ...] = ()
    """Written by another run."""
    unplaced: tuple[Path, ...] = ()
    """Of this run, with no known place in its order, or in a folder that is gone."""


@dataclass(frozen=True)
class _Checkpoint:
    file: Path
    step: int | None
    date: datetime | None


def run_files(folder: Path, log: RunLog | None) -> RunFiles:
    """Raises `CheckpointError` if one of them is damaged."""
    exports = [folder / name for name in (_BEST_EXPORT, EXPORT) if (folder / name).is_file()]
    foreign = [file for file in exports if log and log.since and not log.exported(file.name)]
    exports = [file for file in exports if file not in foreign]
    if log and log.calls[-1].task:  # its .ckpt files repeat its exports
        if len(exports) == 2 and _holds(*exports):
            del exports[0]
        return RunFiles(tuple(exports), tuple(foreign))

    saver = log and log.calls[-1].callbacks.model_checkpoint
    own = folder / "checkpoints"
    place = log.calls[-1].find(saver.dirpath) if log and saver and saver.dirpath else own
    unplaced = [] if place == own or place.is_dir() else [place]
    by_step: dict[int, _Checkpoint] = {}
    # Of two files of one step, the one whose name gives the epoch is kept.
    files = sorted(own.rglob("*.ckpt") if unplaced else place.rglob("*.ckpt"))
    for checkpoint in map(_open, sorted(files, key=lambda file: file.stem.startswith("last"))):
        if log and _is_foreign(checkpoint, log, shared=not place.is_relative_to(folder)):
            foreign.append(checkpoint.file)
        elif checkpoint.step is None:
            unplaced.append(checkpoint.file)
        else:
            by_step.setdefault(checkpoint.step, checkpoint)
    ordered = [by_step[step] for step in sorted(by_step)]
    current = [checkpoint.file for checkpoint in ordered]

    if (export := folder / EXPORT) in exports:
        exported = log and log.exported(export.name)
        if ordered and _holds(ordered[-1].file, export):
            if not log or log.calls[-1].ended:  # it is the file to ship
                current[-1] = export
        elif ordered and exported and ordered[-1].date and exported < ordered[-1].date:
            if not any(_holds(file, export) for file in current[:-1]):
                unplaced.append(export)
        else:
            current.append(export)
    return RunFiles(tuple(current), tuple(foreign), tuple(unplaced))


def written(file: Path) -> datetime | None:
    """When lightly-train saved a .ckpt, by the clock of its log."""
    return _open(file).date


def _open(file: Path) -> _Checkpoint:
    contents = entries(unpickle(file, zipped=sniff(file) is CheckpointFormat.TORCH_ZIP))
    step, date = contents.get("global_step"), entries(contents.get("lightly_train")).get("date")
    return _Checkpoint(
        file,
        step if isinstance(step, int) else None,
        datetime.fromisoformat(date).replace(tzinfo=None) if isinstance(date, str) else None,
    )


def _is_foreign(checkpoint: _Checkpoint, log: RunLog, *, shared: bool) -> bool:
    """`shared`: it lies outside the output folder, where other runs may write too."""
    if checkpoint.date is None:
        return False
    first, ended = log.calls[0], log.calls[-1].ended
    since = first.began if shared and not first.resumed else log.since
    later = shared and ended is not None and checkpoint.date > ended
    return later or (since is not None and checkpoint.date < since)


def _holds(checkpoint: Path, export: Path) -> bool:
    """Whether both have the same weights, whatever they call them.

    One may hold more, as a detector holds more than the backbone that was trained.
    """
    fewer, more = sorted((_weights(checkpoint), _weights(export)), key=len)
    return all(any(_equal(tensor, other) for other in more) for tensor in fewer)


def _weights(file: Path) -> list[Tensor]:
    contents = read(file)
    return [contents.tensors[name] for name in contents.exported or contents.tensors]


def _equal(a: Tensor, b: Tensor) -> bool:
    """An export may be in half precision, and a run that diverged has NaN in both."""
    if a.shape != b.shape:
        return False
    coarser = min(a.dtype, b.dtype, key=lambda dtype: dtype.itemsize)
    parts = ((a.flatten()[:8], b.flatten()[:8]), (a, b))  # most differ at once
    return all(x.to(coarser).nan_to_num().equal(y.to(coarser).nan_to_num()) for x, y in parts)
