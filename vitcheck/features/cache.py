"""What is kept on disk between runs: the cache's files, and a reference model's outputs."""

from __future__ import annotations

import hashlib
import os
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import safetensors.numpy

from vitcheck.checks.base.golden import stacked, unstacked
from vitcheck.checks.diagnosis import canary, inputs
from vitcheck.data.loader import PixelBatch
from vitcheck.errors import ModelError, UsageError
from vitcheck.features.store import FeatureStore
from vitcheck.files import storage
from vitcheck.inference import devices
from vitcheck.inference.outputs import Outputs, take
from vitcheck.lazy import torch

if TYPE_CHECKING:
    from vitcheck.models.model import Model

DEFAULT_MEGABYTES = 4096
LIBRARY_SOURCES = ("hf", "lightly", "rfdetr", "timm", "torchvision", "ultralytics")
"""Their code is known by its version. Any other model must load, so that the canary can vouch."""
_OWN_FILE = re.compile(rf"[0-9a-f]{{32}}(\.\w+{re.escape(storage.PARTIAL)})?")
"""`VITCHECK_CACHE` may name a folder in which the user has an `outputs` already."""
_ABANDONED_AFTER_NS = 600 * 10**9
"""A partial file of this age was left by a run that was killed."""


class DiskCache:
    """Bytes by key. It only saves time, so a file that cannot be read or written is passed over."""

    def __init__(self) -> None:
        setting = os.environ.get("VITCHECK_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not setting.isdecimal():
            raise UsageError(
                f"VITCHECK_CACHE_MB must be a whole number of megabytes, not {setting!r}"
            )
        self.limit = int(setting) << 20
        self.folder = storage.cache_folder() / "outputs"
        self.written = 0
        """Bytes, since the last `trim`."""

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]

    def read(self, key: str) -> bytes | None:
        if not self.limit:
            return None
        path = self._path(key)
        with suppress(OSError):
            content = path.read_bytes()
            if content[:4] == _checksum(body := content[4:]):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(path)  # eviction takes the least recently used
                return body
        return None

    def write(self, key: str, content: bytes) -> None:
        if len(content) > self.limit:
            return
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            storage.write_whole(self._path(key), _checksum(content) + content, durable=False)
            self.written += len(content)
            if self.written > self.limit // 10:
                self.trim()

    def trim(self) -> None:
        """Delete abandoned files, and the least recently used until the cache fits its limit."""
        self.written = 0
        with suppress(OSError):
            files = sorted(
                (entry.stat().st_mtime_ns, entry.stat().st_size, entry.path)
                for entry in os.scandir(self.folder)
                if _OWN_FILE.fullmatch(entry.name)
            )
            excess = sum(size for _, size, _ in files) - self.limit
            long_ago = time.time_ns() - _ABANDONED_AFTER_NS
            for used, size, path in files:
                if excess > 0 or (path.endswith(storage.PARTIAL) and used < long_ago):
                    Path(path).unlink(missing_ok=True)
                    excess -= size


class OutputCache:
    """Keyed by weights, source, preprocessing, libraries, device, precision and pixels.

    Code cannot be hashed, so the canary vouches for it: when its answer moves, the key does.
    """

    def __init__(self, model: Model, disk: DiskCache) -> None:
        self._store = FeatureStore(disk)
        self._identity = model.fact("identity", lambda: _identity(model, disk))

    def run(self, model: Model, stack: PixelBatch, *, dense: bool) -> Outputs:
        """`model.run` on the images that are not known. Unless `dense`, it keeps no patches."""
        keys = [f"{self._identity} {inputs.digest(pixels)} {dense}" for pixels in stack.host]
        rows = [self._store.find(key) for key in keys]
        if unknown := [index for index, row in enumerate(rows) if row is None]:
            ran = model.run(take(stack.pixels.to(model.device), unknown))
            if not dense:  # a fault in the patches must not be lost with them
                summary = ran.summary.where(ran.finite()[:, None], torch.nan)
                ran = Outputs(cls=summary, logits=ran.logits)
            self._store.add([keys[index] for index in unknown], ran.to_maps())
            if len(unknown) == len(keys):
                return ran
            for index, each in zip(unknown, unstacked(ran.to_maps()), strict=True):
                rows[index] = each.arrays
        known = [row for row in rows if row is not None]
        return Outputs.from_maps(stacked(known, known[0], model.device))


def _identity(model: Model, disk: DiskCache) -> str:
    identity = (
        4,
        model.spec.source,
        dict(model.spec.args),
        model.weights_sha256,
        model.recipe,
        model.libraries,
        devices.label(model.device),
        model.precision,
    )
    answers = hashlib.sha256()
    for row, answer in enumerate(_canary_answers(model)):
        known = disk.read(key := f"{identity} canary {row}")
        if known is None or canary.error(answer, safetensors.numpy.load(known)) > 1e-4:
            known = safetensors.numpy.save(canary.capture(answer))
            disk.write(key, known)
        answers.update(known)
    return hashlib.sha256(os.fsencode(f"{identity} {answers.hexdigest()}")).hexdigest()


def _canary_answers(model: Model) -> list[Outputs]:
    """In one batch with its mirror image: code that mixes up a batch is right on one image."""
    alone = model.canary_input(model.recipe)
    try:
        both = model.forward(torch.cat([alone, alone.flip(3)]), "fp32")
    except (ModelError, RuntimeError):  # it takes one image at a time, or only one fits in memory
        return [model.canary]
    return [both.take([0]), both.take([1])]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
