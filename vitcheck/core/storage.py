"""Writing files whole, and the folder where vitcheck keeps what it can make again."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

import platformdirs

PARTIAL = ".partial"
LFS_POINTER = b"version https://git-lfs"
"""How the stand-in for a file that Git LFS has not fetched begins."""


def cache_folder() -> Path:
    return Path(os.environ.get("VITCHECK_CACHE") or platformdirs.user_cache_path("vitcheck"))


def write_whole(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old file or the new one, never a part. `durable` waits for the disk."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
