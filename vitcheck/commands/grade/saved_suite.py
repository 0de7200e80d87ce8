"""`grade --save-suite`: the suite as a file, with its paths starting from that file."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

from vitcheck.files import outputs
from vitcheck.suite import document
from vitcheck.suite.starter import relative_path, relative_source


def verify(path: Path) -> None:
    """Only a file that `grade` wrote, and that nobody has edited since, may be replaced."""
    outputs.verify(outputs.SAVED_SUITE, path)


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
    outputs.write(outputs.SAVED_SUITE, path, outputs.sealed_suite(document.dump(data)).encode())
