"""Reads lightly-train's train.log, to which each call appends its settings as JSON."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

from pydantic import BaseModel, ValidationError

_CALL = re.compile(r"^(?=\[[^]\n]+\]\[INFO\] Args: \{$)", re.MULTILINE)
_SETTINGS = re.compile(
    r"\]\[INFO\] Resolved (?:configuration:\n|Args: )(\{$.*?^\})", re.MULTILINE | re.DOTALL
)
_TRANSFORM = re.compile(r"\] Resolved train transform args (\{$.*?^\})", re.MULTILINE | re.DOTALL)
_OUT = re.compile(r"\]\[INFO\] Using output directory:? '(.*?)(?:'\.)?$", re.MULTILINE)


class _MethodArgs(BaseModel):
    teacher: str = ""
    teacher_args: dict[str, Any] | None = None
    teacher_weights: str | None = None


class Normalize(BaseModel):
    mean: tuple[float, ...]
    std: tuple[float, ...]


class _TransformArgs(BaseModel):
    image_size: tuple[int, int] | None = None
    num_channels: int = 3
    normalize: Normalize | None = None


class _CheckpointArgs(BaseModel):
    dirpath: str | None = None


class _Callbacks(BaseModel):
    model_checkpoint: _CheckpointArgs | None = None


class Call(BaseModel):
    """One call that got as far as training: its settings, and its part of the log."""

    log: str
    folder: Path
    """Where the output folder is now, as the user named it."""
    original_folder: str
    out: str
    model: str
    transform_args: _TransformArgs
    model_args: dict[str, Any] | None = None
    data: str | list[str] | dict[str, Any] = []
    task: str | None = None
    """Of a fine-tuning run. Pretraining has a `method` in its place."""
    method: str | None = None
    method_args: _MethodArgs = _MethodArgs()
    callbacks: _Callbacks = _Callbacks()
    checkpoint: str | None = None
    overwrite: bool = False

    @property
    def began(self) -> datetime:
        """Like all times here, by the training machine's clock and zone."""
        return datetime.fromisoformat(self.log[1:24])

    @property
    def ended(self) -> datetime | None:
        return self._last(r"Training completed\.")

    def exported(self, name: str) -> datetime | None:
        """When it last wrote this file in exported_models/."""
        return self._last(
            rf"Exporting (the \w+ )?model to '.*exported_models[/\\]{re.escape(name)}"
        )

    def _last(self, message: str) -> datetime | None:
        lines = list(
            re.finditer(rf"^\[([-\d :,]{{23}})\]\[\w+\] {message}", self.log, re.MULTILINE)
        )
        return datetime.fromisoformat(lines[-1][1]) if lines else None

    @property
    def resumed(self) -> bool:
        return self._last("(Restoring states|Resuming training) from") is not None

    @property
    def version(self) -> tuple[int, ...] | None:
        found = re.search(r"\] LightlyTrain: (\d+)\.(\d+)", self.log)
        return tuple(map(int, found.groups())) if found else None

    @property
    def first_model(self) -> str:
        """`model` as it was given. Fine-tuning replaces a checkpoint with its architecture."""
        found = re.search(r'^    "model": (".*"),?$', self.log, re.MULTILINE)
        return str(json.loads(found[1])) if found else self.model

    def find(self, recorded: str) -> Path:
        """Where a recorded path is now. It may be relative, or have moved with the folder."""
        system = PureWindowsPath if PureWindowsPath(self.original_folder).drive else PurePosixPath
        then, out, path = system(self.original_folder), system(self.out), system(recorded)
        if path.is_absolute():
            return self._moved(path, then)
        if cwd := _before(then, out):  # a relative `out` gives the working directory away
            return self._moved(cwd / path, then)
        # The log has the folder with its links followed, so its own name may tell instead.
        known = _before(self.folder, out)
        places = [Path(known)] if known else [Path.cwd(), *self.folder.parents]
        files = [_normal(place.joinpath(*path.parts)) for place in places]
        return next((file for file in files if file.exists()), files[0])

    def _moved(self, path: PurePath, then: PurePath) -> Path:
        stayed = _normal(path)
        for now in dict.fromkeys((self.folder, self.folder.resolve())):
            for old, new in zip((then, *then.parents), (now, *now.parents), strict=False):
                if stayed.is_relative_to(start := _normal(old)):
                    moved = new / stayed.relative_to(start)
                    if old == then or (moved.exists() and not stayed.exists()):
                        return moved
                    break
        return stayed


def _normal(path: PurePath) -> Path:
    return Path(os.path.normpath(path.as_posix()))


def _before(path: PurePath, end: PurePath) -> PurePath | None:
    steps = len(end.parts)
    ends_so = steps and not end.is_absolute() and path.parts[-steps:] == end.parts
    return path.parents[steps - 1] if ends_so else None


@dataclass(frozen=True)
class RunLog:
    """The calls of a folder's current run: one that began it, and those that resumed it."""

    calls: list[Call]
    since: datetime | None
    """When it began, if it overwrote another. lightly-train deletes none of that one's files."""

    def exported(self, name: str) -> datetime | None:
        return max(filter(None, (call.exported(name) for call in self.calls)), default=None)


def read_log(folder: Path) -> RunLog | None:
    if not (calls := read_calls(folder)):
        return None
    begin = max((n for n, call in enumerate(calls) if not call.resumed), default=0)
    first = calls[begin]
    overwrote = begin or (first.overwrite and not first.resumed)
    return RunLog(calls[begin:], first.began if overwrote else None)


def read_calls(folder: Path) -> list[Call]:
    file = folder / "train.log"
    calls = []
    for log in _CALL.split(file.read_text("utf-8", errors="replace") if file.is_file() else ""):
        if (settings := _SETTINGS.search(log)) and (out := _OUT.search(log)):
            place = {"log": log, "folder": folder.absolute(), "original_folder": out[1]}
            try:
                calls.append(Call.model_validate(_with_transform(settings[1], log) | place))
            except (json.JSONDecodeError, ValidationError):
                calls.clear()  # the calls before it may describe weights that it replaced
    return calls


def _with_transform(settings: str, log: str) -> dict[str, Any]:
    """Fine-tuning's settings hold only the user's `transform_args`. It logs the full set apart."""
    values: dict[str, Any] = json.loads(settings)
    resolved = _TRANSFORM.search(log)
    transform = json.loads(resolved[1]) if resolved else values.get("transform_args")
    return values | {"transform_args": transform or {}}
