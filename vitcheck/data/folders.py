"""Listing files by a glob. Unlike `glob`, it reports unreadable folders and ends link cycles."""

from __future__ import annotations

import fnmatch
import glob
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from vitcheck.errors import ImageError


def matches(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """The files below `folder` that the parts of a glob name. Hidden ones must be asked for."""
    part, rest = parts[0], parts[1:]
    if part == "**":
        for each in _below(folder):
            yield from matches(each, rest or ["*"])
    elif rest and not glob.has_magic(part):
        yield from matches(folder / part, rest)
    else:
        for entry in _entries(folder, hidden=part.startswith(".")):
            if fnmatch.fnmatch(entry.name, part) and _is_folder(entry) == bool(rest):
                path = Path(entry.path)
                yield from matches(path, rest) if rest else [path]


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if _is_folder(entry)]


def _below(root: Path) -> Iterator[Path]:
    """`root` and each folder within it once, under its own name where a link leads there too."""
    waiting, seen = deque([root]), {real := os.path.realpath(root)}
    above = {str(parent) for parent in Path(real).parents}
    links: deque[Path] = deque()
    while waiting or links:
        folder = (waiting or links).popleft()
        if folder != root and ((real := os.path.realpath(folder)) in seen or real in above):
            continue
        seen.add(real)
        yield folder
        for entry in filter(_is_folder, _entries(folder)):
            (links if entry.is_symlink() else waiting).append(Path(entry.path))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself, or into a folder that cannot be read
        return False


def _entries(folder: Path, *, hidden: bool = False) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            found = sorted(listing, key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ImageError(f"cannot read the folder {folder}: {error.strerror}") from error
    # The root of a Linux volume has a lost+found that only the superuser may read.
    return [e for e in found if (hidden or not e.name.startswith(".")) and e.name != "lost+found"]
