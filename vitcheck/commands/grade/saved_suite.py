"""`grade --save-suite`: the suite as a file, with its paths starting from that file."""

from __future__ import annotations

import copy
import hashlib
from pathlib import Path
from typing import Any

from vitcheck.errors import UsageError
from vitcheck.files import storage
from vitcheck.suite import document
from vitcheck.suite.starter import relative_path, relative_source

_HEADER = "# Written by `vitcheck grade`. `vitcheck run` on this file gives the same verdict.\n"


def verify(path: Path) -> None:
    """Only a file that `grade` wrote, and that nobody has edited since, may be replaced."""
    if not path.exists():
        return
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    if not text.startswith(_HEADER):
        raise UsageError(f"{path} exists, and `grade` did not write it; name another file")
    if text != _sealed(text.removeprefix(_HEADER).partition("\n")[2]):
        raise UsageError(
            f"{path} may hold edits of yours, so it is not overwritten; name another file, or "
            "delete it first"
        )


def _sealed(body: str) -> str:
    digest = hashlib.sha256(body.encode()).hexdigest()[:12]
    return f"{_HEADER}# Once you edit it, `grade` will not overwrite it. Checksum: {digest}\n{body}"


def save(data: dict[str, Any], path: Path) -> None:
    data, folder = copy.deepcopy(data), path.absolute().parent
    students = [name for name, entry in data["models"].items() if not entry.get("reference")]
    if len(students) == 1:  # so that `--checkpoint student=PATH` can name the next one
        data["models"]["student"] = data["models"].pop(students[0])
    images = data["images"] if isinstance(data["images"], dict) else data
    for keys in (images, *data["checks"].values(), *data["models"].values()):
        for key in keys.keys() & {"images", "path", "folder", "train", "checkpoint"}:
            given = keys[key]
            if isinstance(given, str) and not given.startswith("sample:"):
                keys[key] = relative_path(folder, given)
        if "source" in keys:
            keys["source"] = relative_source(keys["source"], folder)
    verify(path)  # again, since grading takes a while
    try:
        folder.mkdir(parents=True, exist_ok=True)
        storage.remove_partials(path)
        storage.write_whole(path, _sealed(document.dump(data)).encode())
    except OSError as error:
        raise storage.WriteError("the suite", path, error) from error
