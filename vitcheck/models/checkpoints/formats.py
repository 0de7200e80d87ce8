"""Tells a file's format from its first bytes, and names what is not a checkpoint at all."""

from __future__ import annotations

import tarfile
from enum import Enum, auto
from pathlib import Path

from vitcheck.errors import CheckpointError
from vitcheck.files.storage import LFS_POINTER

# torch.save's format before the zip starts with this number, pickled.
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_AGAIN = "Download or copy it again."


class CheckpointFormat(Enum):
    SAFETENSORS = auto()
    SHARD_INDEX = auto()
    TORCH_ZIP = auto()
    TORCH_LEGACY = auto()


def sniff(file: Path) -> CheckpointFormat:
    """The suffix is no guide: a failed download keeps the name of the file that it should be."""
    with file.open("rb") as stream:
        head = stream.read(512)
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()

    if not head:
        raise CheckpointError(f"{file} is empty (0 bytes). {_AGAIN}")
    if text.startswith(LFS_POINTER):
        raise CheckpointError(f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        raise CheckpointError(
            f"{file} is an HTML or XML page, not a checkpoint: the download probably got a "
            "login or error page."
        )
    if head.startswith(b"PK\x03\x04"):
        return CheckpointFormat.TORCH_ZIP
    if head[4:9] == b"\0\0\0\0{":  # after the header's length, in eight bytes
        return CheckpointFormat.SAFETENSORS
    if text.startswith(b"{"):
        return CheckpointFormat.SHARD_INDEX
    if not any(head):
        raise CheckpointError(f"{file} is damaged: it starts with nothing but zeros. {_AGAIN}")
    # Before the legacy format, because torch.load unpacks whatever also reads as a tar file.
    if head.startswith(b"\x1f\x8b") or tarfile.is_tarfile(file):
        raise CheckpointError(f"{file} is a tar or gzip archive. Unpack it, and name the weights.")
    if head.startswith(b"\x80") and _LEGACY_MAGIC in head[:32]:
        return CheckpointFormat.TORCH_LEGACY
    if len(head) <= 8 or (len(head) < 32 and head.startswith(b"\x80")):
        raise truncated(file, "it ends within its header")
    if head.startswith(b"\x80"):
        raise CheckpointError(f"{file} is a plain pickle. Save the weights with torch.save.")
    raise CheckpointError(
        f"{file} is not a checkpoint from torch.save or safetensors: it starts with {head[:16]!r}."
    )


def truncated(file: Path, sign: str) -> CheckpointError:
    return CheckpointError(
        f"{file} is truncated or damaged ({file.stat().st_size:,} bytes; {sign}). "
        f"If it is still being written, wait. Otherwise: {_AGAIN.lower()}"
    )
