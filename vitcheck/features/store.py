"""The one store of features: named tensors for each image."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from tempfile import SpooledTemporaryFile
from typing import Protocol

import numpy as np
import safetensors.numpy

from vitcheck.checks.base.golden import stacked
from vitcheck.golden import Arrays
from vitcheck.lazy import torch

IN_MEMORY = 16 << 20
"""Bytes. Embeddings fit in that; patch grids go to the temporary folder."""


class ByteStorage(Protocol):
    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, content: bytes) -> None: ...


class _TemporaryStorage:
    """Its file has no name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def read(self, key: str) -> bytes | None:
        if key not in self._places:
            return None
        start, size = self._places[key]
        self._file.seek(start)
        return self._file.read(size)

    def write(self, key: str, content: bytes) -> None:
        self._places[key] = self._file.seek(0, 2), len(content)
        self._file.write(content)


class FeatureStore:
    """It lasts as long as the object or, in a `DiskCache`, from run to run."""

    def __init__(self, storage: ByteStorage | None = None) -> None:
        self._storage = storage or _TemporaryStorage()

    def add(self, keys: Sequence[str], batches: Mapping[str, torch.Tensor]) -> None:
        """Each batch has a row for each key."""
        host = {name: batch.cpu().numpy() for name, batch in batches.items()}
        for row, key in enumerate(keys):
            self._storage.write(key, packed({name: array[row] for name, array in host.items()}))

    def find(self, key: str) -> Arrays | None:
        content = self._storage.read(key)
        return None if content is None else safetensors.numpy.load(content)

    def get(self, keys: Sequence[str], device: torch.device) -> dict[str, torch.Tensor]:
        """Batches with a row for each key. One that was never added is a `KeyError`."""
        rows = []
        for key in keys:
            if (found := self.find(key)) is None:
                raise KeyError(key)
            rows.append(found)
        return stacked(rows, rows[0], device)


def packed(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()})
