"""The suites that `vitcheck init` writes."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from vitcheck import probes
from vitcheck.checks.support.ratchet import MIN_IMAGES
from vitcheck.errors import UsageError
from vitcheck.images import PHOTOS
from vitcheck.suite.build import make_suite

_MODEL = """\
# `vitcheck record` stores this model's outputs; `vitcheck run` fails when they change.
images:  # files, globs or folders, relative to this file
{images}

# With no `checks:`, a model gets health and every golden check that it supports.
models:
  model:
    source: {source}
    # checkpoint: ../weights/best.pt
"""

_STUDENT = """\
# `vitcheck run --checkpoint student=PATH` judges a new checkpoint, and
# `vitcheck record --checkpoint student=PATH` makes it the one to beat.
images:  # files, globs or folders, relative to this file
{images}

checks:
  health: {{}}
  teacher: {{model: teacher}}
{quality}

models:
  teacher:
    source: {teacher}
    reference: true  # not checked, and its outputs are cached
  student:
    source: {source}
    checkpoint: ${{STUDENT:-../out/student}}
    optional: true  # quality waits for its first baseline; a named checkpoint must load
"""


def _quoted(text: str) -> str:
    plain = re.fullmatch(r"[\w.][\w./:-]*[\w/]", text, re.ASCII)
    return text if plain else json.dumps(text, ensure_ascii=False)


def _from(folder: Path, path: str) -> str:
    return Path(os.path.relpath(Path(path).expanduser(), folder)).as_posix()


def _moved(source: str, folder: Path) -> str:
    """A path on the command line starts from the working directory; in a suite, from the suite."""
    prefix, _, target = source.partition(":")
    file, colon, factory = target.rpartition(":") if prefix == "python" else (target, "", "")
    is_path = prefix == "onnx" or file.endswith(".py") or (prefix == "hf" and Path(file).is_dir())
    return _quoted(f"{prefix}:{_from(folder, file)}{colon}{factory}" if is_path else source)


def write(path: Path, source: str | None, teacher: str | None, images: str | None) -> bool:
    """Write a starter suite, never over a file. True if it waits for a student's checkpoint."""
    source = source or ("lightly:dinov3/vits16" if teacher else "hf:facebook/dinov2-small")
    entries = [images] if images else [f"sample:{name}" for name in PHOTOS]
    for name in filter(None, (source, teacher)):
        make_suite({"images": entries, "models": {"model": {"source": name}}})
    if images and not images.startswith("sample:"):
        entries = [_from(path.parent, images)]
    enough = images and len(probes.find(images, Path.cwd())) >= MIN_IMAGES
    text = (_STUDENT if teacher else _MODEL).format(
        images="\n".join(f"  - {_quoted(entry)}" for entry in entries),
        source=_moved(source, path.parent),
        teacher=teacher and _moved(teacher, path.parent),
        quality="  quality: {}"
        if enough
        else "  # To fail a checkpoint that is worse than the last, name 48 or more held-out photos:\n  # quality: {images: ../photos}",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise UsageError(f"{path} exists already; name another file with --output") from error
    return teacher is not None
