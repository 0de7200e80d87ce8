"""Temporary folders that a later run removes, if the process that made them was killed."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX, _LOCK, _FILES = "vitcheck-", "lock", "vitcheck-scratch"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder. The lock beside it shows that its owner lives: the system frees that."""
    from filelock import FileLock

    remove_leftovers()
    outer = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with FileLock(outer / _LOCK):
            (outer / _FILES).mkdir()  # only now can another process take it for a leftover
            yield outer / _FILES
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def remove_leftovers() -> None:
    with suppress(OSError):  # there may be no temporary folder
        for files in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_FILES}")):
            _remove_if_abandoned(files.parent)


def _remove_if_abandoned(outer: Path) -> None:
    from filelock import FileLock

    with suppress(OSError):  # which a lock that is held raises, too
        with FileLock(outer / _LOCK, timeout=0):
            pass
        shutil.rmtree(outer)
