"""`grade --save-suite`: the suite as a file, with its paths starting from that file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vitcheck.commands.grade.lineup import Lineup
from vitcheck.files import outputs
from vitcheck.results import ModelInfo
from vitcheck.spec import ModelSpec
from vitcheck.spec.options import Options
from vitcheck.suite import document
from vitcheck.suite.schema import Preprocess
from vitcheck.suite.starter import relative_path, relative_source


def verify(path: Path) -> None:
    """Only a file that `grade` wrote, and that nobody has edited since, may be replaced."""
    outputs.verify(outputs.SAVED_SUITE, path)


def save(
    lineup: Lineup, students: Sequence[ModelSpec], loaded: Sequence[ModelInfo], path: Path
) -> None:
    """The students that set the exit status, and the models that they were set beside."""
    folder = path.absolute().parent
    used = {name for spec in students for name in (*spec.teachers, spec.started_from)}
    # So that `--checkpoint student=PATH` can name the next one.
    named = {spec.name if students[1:] else "student": spec for spec in students}
    models = {name: spec for name, spec in lineup.models.items() if name in used} | named
    entries = {name: _entry(spec, folder) for name, spec in models.items()}
    for info in loaded:
        if info.name in used and any(note.reason == "own_size" for note in info.note_details):
            entries[info.name]["size"] = [info.size, info.width or info.size]
    data: dict[str, Any] = {"name": "grade"}
    data["images"] = [_options(entry, folder) for entry in lineup.images]
    for key, owners in (("size", entries), ("checks", named)):
        values = [entries[name].get(key) for name in owners]
        if values[0] and values.count(values[0]) == len(values):
            for name in owners:
                data[key] = entries[name].pop(key)
    text = outputs.sealed_suite(document.dump(data | {"models": entries}))
    outputs.write(outputs.SAVED_SUITE, path, text.encode())


def _entry(spec: ModelSpec, folder: Path) -> dict[str, Any]:
    keys = {
        "source": relative_source(spec.source, folder),
        "args": dict(spec.args),
        "weights": spec.weights,
        "checkpoint_key": spec.checkpoint_key,
        "checkpoint": spec.checkpoint and relative_path(folder, str(spec.checkpoint)),
        "size": spec.size and ([spec.size, spec.width] if spec.width else spec.size),
        "preprocess": Preprocess(**spec.preprocess).model_dump(mode="json", exclude_none=True),
        "reference": spec.reference,
        "started_from": spec.started_from,
        "checks": {check.name: _options(check.options, folder) for check in spec.checks},
    }
    return {key: value for key, value in keys.items() if value}


def _options(options: Options, folder: Path) -> dict[str, Any]:
    keys = options.model_dump(mode="json", exclude_defaults=True)
    for key in keys.keys() & {"path", "folder", "train"}:
        if not keys[key].startswith("sample:"):
            keys[key] = relative_path(folder, keys[key])
    return keys
