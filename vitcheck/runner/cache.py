"""A reference model's outputs, kept on disk between runs."""

from __future__ import annotations

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from vitcheck.checks.diagnosis import canary, inputs
from vitcheck.core import devices, storage
from vitcheck.data.images import Pixels
from vitcheck.errors import UsageError

if TYPE_CHECKING:
    from vitcheck.models.model import Model

DEFAULT_MEGABYTES = 4096


class OutputCache:
    """Keyed by weights, source, preprocessing, libraries, device, precision and pixels.

    Code cannot be hashed, so the canary vouches for it: when its answer moves, the key does.
    The cache only saves time, so a file that cannot be read or written is passed over.
    """

    def __init__(self, model: Model) -> None:
        setting = os.environ.get("VITCHECK_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not setting.isdecimal():
            raise UsageError(
                f"VITCHECK_CACHE_MB must be a whole number of megabytes, not {setting!r}"
            )
        self.limit = int(setting) << 20
        self.folder = storage.cache_folder() / "outputs"
        self._written = 0
        spec = model.spec
        identity = (
            2,
            spec.source,
            dict(spec.args),
            model.weights_sha256,
            model.recipe,
            model.libraries,
            devices.label(model.device),
            model.precision,
        )
        self._identity = repr(identity)
        known = self._read("canary")
        if known is None or canary.error(model.canary, safetensors.numpy.load(known)) > 1e-4:
            known = safetensors.numpy.save(canary.capture(model.canary))
            self._write("canary", known)
        self._identity += hashlib.sha256(known).hexdigest()

    def _name(self, key: str) -> str:
        return hashlib.sha256(f"{self._identity} {key}".encode()).hexdigest()[:32]

    def _read(self, key: str) -> bytes | None:
        path = self.folder / self._name(key)
        with suppress(OSError):
            content = path.read_bytes()
            if content[:4] == _checksum(content[4:]):
                path.touch()  # eviction takes the least recently used
                return content[4:]
        return None

    def _write(self, key: str, content: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            storage.write_whole(
                self.folder / self._name(key), _checksum(content) + content, durable=False
            )
            self._written += len(content)
            if self._written > self.limit // 10:
                self.trim()

    def get(self, pixels: Pixels) -> bytes | None:
        return self._read(inputs.digest(pixels))

    def put(self, pixels: Pixels, content: bytes) -> None:
        self._write(inputs.digest(pixels), content)

    def trim(self) -> None:
        """Delete the least recently used files until the cache fits its limit."""
        self._written = 0
        with suppress(OSError):
            files = sorted(
                (entry.stat().st_mtime_ns, entry.stat().st_size, entry.path)
                for entry in os.scandir(self.folder)
            )
            excess = sum(size for _, size, _ in files) - self.limit
            for _, size, path in files:
                if excess <= 0:
                    break
                Path(path).unlink(missing_ok=True)
                excess -= size


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
