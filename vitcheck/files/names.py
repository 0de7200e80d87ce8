"""File names made from users' names: safe on every system, and never outside their folder."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from vitcheck.errors import UsageError

MANIFEST = "manifest.json"
CONTENT_NAMED = re.compile(r"[A-Za-z0-9_.-]+\.[0-9a-f]{12}\.(?:safetensors|png)")
"""The files beside a manifest, each named after the digest of its bytes."""

_PLAIN = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,46}[A-Za-z0-9_-])?")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def normal(name: str) -> str:
    """A name that was read from a disk, spelled alike on every system.

    macOS may hand back accents decomposed, and Linux bytes that are not text at all.
    """
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()


def file_name(name: str) -> str:
    """`name` itself where it is plain; else its plain letters and a digest that keeps it unique."""
    if _PLAIN.fullmatch(name) and not _WINDOWS_DEVICE.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:36].strip('-')}-{digest}".lstrip("-")


def shortest(path: Path) -> str:
    """A path as the user would type it: from the working directory, if it lies below it."""
    return (path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path).as_posix()


def pairs(flag: str, values: Sequence[str] | None) -> dict[str, str]:
    """`NAME=VALUE` arguments. A value may hold `=`, as Lightning's `epoch=3.ckpt` does."""
    found: dict[str, str] = {}
    for text in values or ():
        name, _, value = text.partition("=")
        if not name or not value:
            raise UsageError(f"{flag} takes a model's name and a path, as NAME=PATH, not {text!r}")
        if found.setdefault(name, value) != value:
            raise UsageError(
                f"{flag} names {name!r} twice; `vitcheck sweep` ranks several checkpoints"
            )
    return found
