"""`grade --save-suite`: the suite as a file, with its paths starting from that file."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

from vitcheck.core import storage
from vitcheck.errors import UsageError
from vitcheck.suite import document
from vitcheck.suite.starter import relative_path, relative_source

_HEADER = "# Written by `vitcheck grade`. `vitcheck run` on this file gives the same verdict.\n"


def verify(path: Path) -> None:
    if path.exists() and not path.read_bytes().startswith(_HEADER.strip().encode()):
        raise UsageError(f"{path} exists, and `grade` did not write it; name another file")


def save(data: dict[str, Any], path: Path) -> None:
    data, folder = copy.deepcopy(data), path.absolute().parent
    students = [name for name, entry in data["models"].items() if not entry.get("reference")]
    if len(students) == 1:  # so that `--checkpoint student=PATH` can name the next one
        data["models"]["student"] = data["models"].pop(students[0])
    for keys in (data, *data["checks"].values(), *data["models"].values()):
        for key in keys.keys() & {"images", "folder", "train", "checkpoint"}:
            keys[key] = (
                keys[key] if keys[key].startswith("sample:") else relative_path(folder, keys[key])
            )
        if "source" in keys:
            keys["source"] = relative_source(keys["source"], folder)
    folder.mkdir(parents=True, exist_ok=True)
    storage.write_whole(path, (_HEADER + document.dump(data)).encode())
