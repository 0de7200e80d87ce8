"""Reads what a lightly-train output folder recorded, without running anything in it.

Each call of `pretrain` appends its settings to train.log as JSON, with every default filled in.
The checkpoints hold no settings; they give their step and the time when they were written.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from torch import Tensor

from vitcheck.models.checkpoints.files import read
from vitcheck.models.checkpoints.formats import CheckpointFormat, sniff
from vitcheck.models.checkpoints.unpickle import entries, unpickle

_CALL = re.compile(r"^(?=\[[^]\n]+\]\[INFO\] Args: \{$)", re.MULTILINE)
_SETTINGS = re.compile(r"\]\[INFO\] Resolved configuration:\n(\{$.*?^\})", re.MULTILINE | re.DOTALL)
_OUT = re.compile(r"\]\[INFO\] Using output directory '(.*)'\.$", re.MULTILINE)
_EXPORT = "exported_models/exported_last.pt"
# These arguments choose weights, not an architecture. Some would unpickle a file if passed on.
_WEIGHT_ARGS = {
    "checkpoint_path",
    "pretrained",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
    "weights",
}


@dataclass(frozen=True)
class RecordedModel:
    """A model, under the names of a suite's keys. No `checkpoint` means the published weights."""

    source: str
    args: Mapping[str, Any] = field(default_factory=dict)
    weights: str | None = None
    """torchvision's name for a set of published weights."""
    checkpoint: Path | None = None
    """It may no longer exist."""


@dataclass(frozen=True)
class LightlyRun:
    """None stands for what the run did not record, such as a model passed as an `nn.Module`."""

    checkpoints: tuple[Path, ...]
    """In training order, each state of the weights once. A finished run ends in its export."""
    method: str | None = None
    student: RecordedModel | None = None
    """The architecture that `checkpoints` fit."""
    teacher: RecordedModel | None = None
    """Also None where `method` is no distillation."""
    start: RecordedModel | Literal["untrained"] | None = None
    image_size: tuple[int, int] | None = None
    """Height and width."""
    data: tuple[Path, ...] = ()
    """The folders and files that it trained on. They may no longer exist."""


class _MethodArgs(BaseModel):
    teacher: str = ""
    teacher_args: dict[str, Any] | None = None
    teacher_weights: str | None = None


class _TransformArgs(BaseModel):
    image_size: tuple[int, int] | None = None
    num_channels: int = 3


class _CheckpointArgs(BaseModel):
    dirpath: str | None = None


class _Callbacks(BaseModel):
    model_checkpoint: _CheckpointArgs | None = None


class _Call(BaseModel):
    """One call of `pretrain` that got as far as training: its settings, and its part of the log."""

    log: str
    folder: Path
    """Where the output folder is now."""
    original_folder: Path
    out: str
    data: str | list[str] = []
    model: str
    model_args: dict[str, Any] | None = None
    method: str
    method_args: _MethodArgs
    transform_args: _TransformArgs
    callbacks: _Callbacks
    checkpoint: str | None = None

    @property
    def time(self) -> datetime:
        """When it began, by the training machine's clock and zone."""
        return datetime.fromisoformat(self.log[1:24])

    @property
    def resumed(self) -> bool:
        return "] Restoring states from" in self.log

    def find(self, recorded: str) -> Path:
        """Where a recorded path is now. It may be relative, or have moved with the folder."""
        out, then = Path(self.out), self.original_folder
        # The working directory was not recorded, but a relative `out` gives it away.
        known = out.parts and not out.is_absolute() and then.parts[-len(out.parts) :] == out.parts
        cwd = then.parents[len(out.parts) - 1] if known else Path.cwd()
        path = Path(os.path.normpath(cwd / recorded))
        now = self.folder
        for old, new in zip((then, *then.parents), (now, *now.parents), strict=False):
            if path.is_relative_to(old):
                moved = new / path.relative_to(old)
                return moved if old == then or (moved.exists() and not path.exists()) else path
        return path


def is_run(path: Path) -> bool:
    """Whether `path` looks like lightly-train's output folder."""
    return any((path / name).is_file() for name in ("train.log", "checkpoints/last.ckpt", _EXPORT))


def read_run(folder: Path) -> LightlyRun:
    """Raises `CheckpointError` if one of the run's checkpoints is damaged."""
    folder = folder.resolve()
    calls = _read_calls(folder)
    if not calls:
        return LightlyRun(_checkpoints(folder / "checkpoints", folder / _EXPORT, "", finished=True))

    begin = _beginning(calls)
    first, last = calls[begin], calls[-1]
    since = first.time.isoformat() if begin else ""
    exported = not begin or any("] Exporting model to" in call.log for call in calls[begin:])
    saver = last.callbacks.model_checkpoint
    return LightlyRun(
        checkpoints=_checkpoints(
            last.find(saver.dirpath) if saver and saver.dirpath else folder / "checkpoints",
            folder / _EXPORT if exported else None,
            since,
            finished="] Training completed." in last.log,
        ),
        method=last.method,
        student=_architecture(last, last.model, last.model_args or {}),
        teacher=_teacher(last),
        start=None if first.resumed else _start(first),
        image_size=last.transform_args.image_size,
        data=tuple(map(last.find, [last.data] if isinstance(last.data, str) else last.data)),
    )


def earlier_runs_before(folder: Path) -> float | None:
    """When the current run began, as a timestamp, if it overwrote another in `folder`.

    lightly-train deletes nothing, so a file written before then is an earlier run's.
    """
    calls = _read_calls(folder.resolve())
    begin = _beginning(calls)
    return calls[begin].time.timestamp() if begin else None


def _beginning(calls: list[_Call]) -> int:
    """The weights began with the last call that restored nothing. It overwrote any before it."""
    return max((n for n, call in enumerate(calls) if not call.resumed), default=0)


def _read_calls(folder: Path) -> list[_Call]:
    file = folder / "train.log"
    calls = []
    for log in _CALL.split(file.read_text("utf-8", errors="replace") if file.is_file() else ""):
        if (settings := _SETTINGS.search(log)) and (out := _OUT.search(log)):
            place = {"log": log, "folder": folder, "original_folder": out[1]}
            try:
                calls.append(_Call.model_validate(json.loads(settings[1]) | place))
            except (json.JSONDecodeError, ValidationError):
                calls.clear()  # the calls before it may describe weights that it replaced
    return calls


def _architecture(call: _Call, name: str, given: Mapping[str, Any]) -> RecordedModel | None:
    package, _, model = name.partition("/")
    # A module is recorded by its class alone, and timm's `hf-hub:` names have no source here.
    if not model or ":" in model:
        return None
    args = {key: value for key, value in given.items() if key not in _WEIGHT_ARGS}
    if call.transform_args.num_channels != 3:
        args.setdefault("in_chans", call.transform_args.num_channels)
    if package == "timm":
        if model.startswith(("vit", "eva", "deit")):
            args.setdefault("dynamic_img_size", True)  # as lightly-train builds them
        return RecordedModel(f"timm:{model}", args)
    if package == "ultralytics":
        local = call.find(model)
        return RecordedModel(f"ultralytics:{local if local.is_file() else model}")
    if package == "torchvision":
        weights = given.get("weights") or ("IMAGENET1K_V1" if given.get("pretrained") else "")
        return RecordedModel(f"torchvision:{model}", args, str(weights).split(".")[-1] or None)
    return RecordedModel(f"lightly:{package.replace('dinov2_vit', 'dinov2')}/{model}", args)


def _as_built(
    call: _Call, name: str, given: Mapping[str, Any]
) -> RecordedModel | Literal["untrained"] | None:
    """The weights that lightly-train gives a model of this name and these arguments."""
    model = _architecture(call, name, given)
    if model is None:
        return None
    if model.source.startswith("torchvision:"):
        return model if model.weights else "untrained"
    if model.source.startswith("ultralytics:"):
        return model if name.endswith(".pt") else "untrained"
    if model.source.startswith("timm:"):
        if file := given.get("checkpoint_path"):
            return replace(model, checkpoint=call.find(str(file)))
        if not given.get("pretrained"):
            return "untrained"
        if given.get("pretrained_cfg") or given.get("pretrained_cfg_overlay"):
            return None
        # A head of another size was random, and takes no part in the features.
        headless = {"num_classes": 0} if "num_classes" in given else {}
        return replace(model, args={**model.args, **headless})
    if not model.source.startswith(("lightly:dinov2/", "lightly:dinov3/")):
        return None
    if file := given.get("weights"):
        return None if "://" in str(file) else replace(model, checkpoint=call.find(str(file)))
    untrained = "weights" in given or "notpretrained" in name or "/_" in name  # "/_": test models
    return "untrained" if untrained else model


def _start(call: _Call) -> RecordedModel | Literal["untrained"] | None:
    args = call.model_args or {}
    model = _architecture(call, call.model, args)
    if model and call.checkpoint:
        start: RecordedModel | Literal["untrained"] | None
        start = replace(model, checkpoint=call.find(call.checkpoint))
    else:
        start = _as_built(call, call.model, args)
    overwritten = (call.folder / "checkpoints/last.ckpt", call.folder / _EXPORT)
    return None if isinstance(start, RecordedModel) and start.checkpoint in overwritten else start


def _teacher(call: _Call) -> RecordedModel | None:
    if not call.method.startswith("distillation"):
        return None
    name, args = call.method_args.teacher, call.method_args.teacher_args or {}
    if file := call.method_args.teacher_weights:
        model = _architecture(call, name, args)
        return model and replace(model, checkpoint=call.find(file))
    built = _as_built(call, name, args)
    return None if built == "untrained" else built  # random weights cannot be made again


def _checkpoints(
    folder: Path, export: Path | None, since: str, *, finished: bool
) -> tuple[Path, ...]:
    """Leaves out the files written before `since`, a local time in ISO format."""
    by_step: dict[int, Path] = {}
    # Of two files of one step, the one whose name gives the epoch is kept.
    for file in sorted(folder.rglob("*.ckpt"), key=lambda f: (f.stem.startswith("last"), f)):
        contents = _read(file)
        step, date = contents.get("global_step"), entries(contents.get("lightly_train")).get("date")
        if isinstance(step, int) and str(date or since) >= since:
            by_step.setdefault(step, file)
    files = [by_step[step] for step in sorted(by_step)]
    if not (export and export.is_file()) or (files and not finished):
        return tuple(files)
    contents = read(export)
    weights = {
        name.removeprefix(contents.containers.get(name, "")): tensor
        for name, tensor in contents.tensors.items()
        if name in contents.exported or not contents.exported
    }
    # The export is the file to ship, so it stands for the last checkpoint. It follows it where
    # training went on, as with `every_n_epochs`.
    return (*(files[:-1] if files and _holds(files[-1], weights) else files), export)


def _holds(checkpoint: Path, weights: Mapping[str, Tensor]) -> bool:
    """Whether the checkpoint has these weights, under any prefix. It may lack a classifier."""
    saved = read(checkpoint).tensors
    for name, tensor in weights.items():
        held = [value for key, value in saved.items() if key.endswith(f".{name}")]
        if held and not any(_equal(tensor, each.to(tensor.dtype)) for each in held):
            return False
    return True


def _equal(a: Tensor, b: Tensor) -> bool:
    """A run that diverged has NaN in both."""
    return a.nan_to_num().equal(b.nan_to_num())


def _read(file: Path) -> dict[object, object]:
    return entries(unpickle(file, zipped=sniff(file) is CheckpointFormat.TORCH_ZIP))
