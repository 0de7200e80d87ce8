"""The suites that `vitcheck init` writes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitcheck.data import datasets, duplicates, probes
from vitcheck.data.datasets import Request, TargetKind, files
from vitcheck.data.datasets.usable import NoScoreError
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError
from vitcheck.files import outputs
from vitcheck.scoring.change import MIN_IMAGES
from vitcheck.suite import labelled_checks
from vitcheck.suite.build import model_entry, named_model

_MODEL = """\
# `vitcheck record` stores this model's outputs; `vitcheck run` fails when they change.
images:  # files, globs or folders, relative to this file
{images}

# With no `checks:`, a model gets health and every golden check that it supports.
models:
  model:
{model}
"""

_STUDENT = """\
# `vitcheck run --checkpoint student=PATH` judges a new checkpoint, and
# `vitcheck record --checkpoint student=PATH` stores its scores as the baseline.
# Record the first baseline from a checkpoint that you trust: `run` fails where one is missing.
images:  # files, globs or folders, relative to this file
{images}

checks:
  health: {{}}
  teacher: {{model: teacher}}
{quality}{ratchets}

models:
  teacher:
{teacher}
    reference: true  # not checked, and its outputs are cached
  student:
{model}
"""

_WHOLE = """\
# `vitcheck record` stores this model's scores on your labels as the baseline.
# `vitcheck run --checkpoint model=PATH` fails a new release that is clearly worse.
checks:
  accuracy: {accuracy}  # a floor, such as `{floor}: 0.5`, may replace the baseline

models:
  model:
{model}
  # An export that must do the same job:
  # export: {{source: {export}, golden_of: model, tolerance: quantized}}
"""

_QUALITY_HINT = """\
  # To fail a checkpoint that is worse than the last, name 48 or more held-out photos:
  # quality: {{images: {photos}}}"""


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[\w.$][\w./:${}-]*[\w/}]", text, re.ASCII)
    return text if plain else json.dumps(text, ensure_ascii=False)


def relative_path(folder: Path, path: str) -> str:
    target = probes.resolve(path, Path.cwd())
    same_drive = target.drive == folder.absolute().drive
    return Path(os.path.relpath(target, folder) if same_drive else target).as_posix()


def relative_source(source: str, folder: Path) -> str:
    """A path on the command line starts from the working directory; in a suite, from the suite."""
    prefix, _, target = source.partition(":")
    file, colon, factory = target.rpartition(":") if prefix == "python" else (target, "", "")
    if prefix == "python":
        is_path = file.endswith(".py")
    elif prefix in ("timm", "torchvision", "lightly", "rfdetr"):  # a folder may share such a name
        is_path = False
    else:  # a published name, such as yolo11n.pt, is a path only where the user has such a file
        is_path = (
            prefix in ("onnx", "predictions")
            or file.startswith(".")
            or (prefix == "ultralytics" and "/" in file)
        )
        is_path = is_path or probes.resolve(file, Path.cwd()).exists()
    return f"{prefix}:{relative_path(folder, file)}{colon}{factory}" if file and is_path else source


def _entry(text: str, folder: Path) -> dict[str, str]:
    """A model from the command line, with its paths starting from the suite's folder."""
    entry = model_entry(text)
    try:
        named_model(text)
    except UsageError as error:
        raise UsageError(f"{text}: source: {error}") from error
    entry["source"] = relative_source(entry["source"], folder)
    if "checkpoint" in entry:
        entry["checkpoint"] = relative_path(folder, entry["checkpoint"])
    return entry


def _lines(entry: dict[str, str]) -> str:
    return "\n".join(f"    {key}: {_quoted(value)}" for key, value in entry.items())


def _flow(options: Mapping[str, Any]) -> str:
    shown = (_quoted(v) if isinstance(v, str) else json.dumps(v) for v in options.values())
    return f"{{{', '.join(map('{}: {}'.format, options, shown))}}}"


@datasets.reading_once()
def _images(data: Request, folder: Path) -> tuple[str, list[str], int]:
    """A suite's entry for a data set, a ratchet for its labels, and its distinct images."""
    try:
        checks, remarks = labelled_checks.of(data), []
    except NoScoreError as error:
        checks, remarks = {}, [f"# The labels are not used, as {' '.join(str(error).split())}"]
    checks.pop("linear", None)  # `knn` is quicker, and asks the same
    scored = datasets.scored_images(data, Path.cwd())
    count = len(scored.samples) - len(duplicates.identical_files(scored.samples))
    if data.folder.startswith("sample:"):
        return _quoted(data.folder), [], count
    place = relative_path(folder, data.folder)
    entry = _flow(labelled_checks.image_entry(data) | {"path": place})
    if not probes.resolve(data.folder, Path.cwd()).is_file() or files.is_image_name(data.folder):
        everything = probes.search(data.folder, Path.cwd(), files.MAX_IMAGES)[0]
        entry = _quoted(place) if len(everything) == len(scored.samples) else entry
    lines = [f"{name}: {_flow(options | {'folder': place})}" for name, options in checks.items()]
    if count < MIN_IMAGES:
        remarks += [f"# {line}  # it needs {MIN_IMAGES} images or more" for line in lines]
    return entry, remarks or [f"{line}  # its score must not fall" for line in lines], count


def write(
    path: Path,
    source: str | None,
    teacher: str | None,
    images: str | None,
    label: str | None = None,
) -> bool:
    """Write a starter suite, never over a file. True if it waits for a student's checkpoint."""
    outputs.verify(outputs.STARTER_SUITE, path)
    folder = path.parent
    default = "lightly:dinov3/vits16" if teacher else "hf:facebook/dinov2-small"
    model = _entry(source or default, folder)
    has_weights = "checkpoint" in model
    entries, ratchets, count = [*map(_quoted, SAMPLES)], list[str](), len(SAMPLES)
    if images:
        entry, ratchets, count = _images(Request(images, label=label), folder)
        entries = [entry]
    elif label:
        raise UsageError("--label needs a table as --images")
    listed = "\n".join(f"  - {entry}" for entry in entries)
    if teacher:
        model["checkpoint"] = (
            f"${{STUDENT:-{model.get('checkpoint', relative_path(folder, 'out/student'))}}}"
        )
        hint = _QUALITY_HINT.format(photos=_quoted(relative_path(folder, "photos")))
        text = _STUDENT.format(
            images=listed,
            model=_lines(model),
            teacher=_lines(_entry(teacher, folder)),
            quality="  quality: {}" if count >= MIN_IMAGES else hint,
            ratchets="".join(f"\n  {line}" for line in ratchets),
        )
    else:
        text = _MODEL.format(images=listed, model=_lines(model))
        if not has_weights:
            text += f"    # checkpoint: {_quoted(relative_path(folder, 'weights/best.pt'))}\n"
        if ratchets:
            text += "    # checks:\n" if ratchets[0].startswith("#") else "    checks:\n"
            text += "".join(f"      {line}\n" for line in ratchets)
    outputs.write(outputs.STARTER_SUITE, path, text.encode())
    return bool(teacher) and not has_weights


def write_whole(path: Path, source: str, data: Request, kind: TargetKind) -> None:
    """The same for a model with a head for these labels."""
    options = data.of_kind(kind).options() | {"folder": relative_path(path.parent, data.folder)}
    options |= {"targets": kind} if len(datasets.kinds(data, Path.cwd())) > 1 else {}
    floor = {"classes": "min_accuracy", "boxes": "min_map", "masks": "min_miou"}[kind]
    model = _lines(_entry(source, path.parent))
    export = _quoted(relative_source("onnx:best.onnx", path.parent))
    text = _WHOLE.format(accuracy=_flow(options), floor=floor, model=model, export=export)
    outputs.write(outputs.STARTER_SUITE, path, text.encode())
