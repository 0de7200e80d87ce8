"""The suites that `vitcheck init` writes."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from pathlib import Path

from vitcheck.checks.base.ratchet import MIN_IMAGES
from vitcheck.core.spec import Probe
from vitcheck.data import duplicates, probes
from vitcheck.data.images import SAMPLES
from vitcheck.errors import UsageError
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
{quality}{knn}

models:
  teacher:
{teacher}
    reference: true  # not checked, and its outputs are cached
  student:
{model}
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
    is_path = prefix == "onnx" or file.endswith(".py") or (prefix == "hf" and Path(file).is_dir())
    return f"{prefix}:{relative_path(folder, file)}{colon}{factory}" if is_path else source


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


def _in_class_folders(root: Path, files: list[Path]) -> bool:
    """Whether `knn` can take the subfolders of `root` for classes."""
    if len(files) < MIN_IMAGES or not root.is_dir() or any(f.parent == root for f in files):
        return False
    sizes = Counter(file.relative_to(root).parts[0] for file in files)
    no_classes = {"images", "masks", "train", "val", "valid", "validation", "test"}
    return len(sizes) > 1 and min(sizes.values()) > 1 and no_classes.isdisjoint(sizes)


def write(path: Path, source: str | None, teacher: str | None, images: str | None) -> bool:
    """Write a starter suite, never over a file. True if it waits for a student's checkpoint."""
    folder = path.parent
    default = "lightly:dinov3/vits16" if teacher else "hf:facebook/dinov2-small"
    model = _entry(source or default, folder)
    has_weights = "checkpoint" in model
    entries, count, knn = list(SAMPLES), len(SAMPLES), ""
    if images:
        found = probes.find(images, Path.cwd())
        copies = duplicates.identical_files([Probe(str(file), file) for file in found])
        distinct = [file for file in found if Probe(str(file), file) not in copies]
        count = len(distinct)
        entries = [images if images.startswith("sample:") else relative_path(folder, images)]
        if _in_class_folders(probes.resolve(images, Path.cwd()), distinct):
            knn = f"knn: {{folder: {_quoted(entries[0])}}}  # accuracy must not fall"
    listed = "\n".join(f"  - {_quoted(entry)}" for entry in entries)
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
            knn=f"\n  {knn}" if knn else "",
        )
    else:
        text = _MODEL.format(images=listed, model=_lines(model))
        if not has_weights:
            text += f"    # checkpoint: {_quoted(relative_path(folder, 'weights/best.pt'))}\n"
        if knn:
            text += f"    checks:\n      {knn}\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise UsageError(f"{path} exists already; name another file with --output") from error
    return bool(teacher) and not has_weights
