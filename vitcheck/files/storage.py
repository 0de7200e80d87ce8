"""Writing files whole, and the folder where vitcheck keeps what it can make again."""

from __future__ import annotations

import glob
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from vitcheck.errors import UsageError

PARTIAL = ".partial"
PARTIAL_GLOB = f".{'[0-9a-f]' * 8}{PARTIAL}"
LFS_POINTER = b"version https://git-lfs"
"""How the stand-in for a file that Git LFS has not fetched begins."""
_OPEN_AT_ONCE = 64


class WriteError(UsageError):
    """A file could not be written."""

    def __init__(self, what: str, path: Path, cause: OSError) -> None:
        super().__init__(f"Cannot write {what} to {path}: {cause.strerror or cause}.")


def cache_folder() -> Path:
    return Path(os.environ.get("VITCHECK_CACHE") or platformdirs.user_cache_path("vitcheck"))


def lock_file(target: Path) -> Path:
    """The lock for a file or folder. It stays out of git: in the cache, if that can be written."""
    identity = hashlib.sha256(os.fsencode(os.path.normcase(target.resolve()))).hexdigest()[:12]
    folder = cache_folder() / "locks"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return folder / identity
    return Path(tempfile.gettempdir(), f"vitcheck-{identity}.lock")


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    if path.exists() and not path.is_file():  # reading a pipe may never end
        raise OSError(f"{path} is not a regular file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def discard(path: Path) -> None:
    """Remove an earlier output, so that a run that dies leaves none to be taken for its own."""
    with suppress(OSError):  # writing the new one will say what is wrong
        if path.is_file() and not path.is_symlink():
            with suppress(OSError):  # a file that is mounted into a container cannot go
                path.unlink()
        if path.is_file():
            os.truncate(path, 0)


def append(path: Path, content: bytes, *, separator: bytes = b"") -> None:
    """All of it or none, and one writer at a time. `separator` is added where the file lacks it."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        with suppress(OSError):  # with nowhere to put a lock, one write is still whole
            held.enter_context(FileLock(lock_file(path)))
        file = held.enter_context(path.open("a+b", buffering=0))
        size = file.tell()
        file.seek(max(size - len(separator), 0))
        if size and file.read(len(separator)) != separator:
            content = separator + content
        try:
            while content:  # a disk that fills takes a part, and only then gives an error
                content = content[file.write(content) :]
        except OSError:
            with suppress(OSError):
                file.truncate(size)
            raise


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old file or the new one, never a part. `durable` waits for the disk."""
    with _replacing(path, durable=durable) as file:
        file.write(content)


def copy_whole(source: Path, path: Path) -> None:
    """As `write_whole`, with another file's bytes."""
    with source.open("rb") as original, _replacing(path, durable=True) as file:
        shutil.copyfileobj(original, file)


def remove_partials(path: Path) -> None:
    """Those that a writer of `path` left when it was killed."""
    for partial in path.parent.glob(glob.escape(path.name) + PARTIAL_GLOB):
        with suppress(OSError):
            partial.unlink()


@contextmanager
def _replacing(path: Path, *, durable: bool) -> Iterator[BinaryIO]:
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_each_whole(files: Mapping[Path, bytes]) -> None:
    """`write_whole` for many files. They wait for the disk together, and not one after another."""
    partials = {path: _partial(path) for path in files}
    paths = list(files)
    try:
        with ThreadPoolExecutor(8) as pool:
            for start in range(0, len(paths), _OPEN_AT_ONCE):
                with ExitStack() as held:
                    opened = []
                    for path in paths[start : start + _OPEN_AT_ONCE]:
                        opened.append(file := held.enter_context(partials[path].open("wb")))
                        file.write(files[path])
                        file.flush()
                    list(pool.map(os.fsync, opened))
        for path in paths:
            partials[path].replace(path)
    except BaseException:
        for partial in partials.values():
            partial.unlink(missing_ok=True)
        raise


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL}")
