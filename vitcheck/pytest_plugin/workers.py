"""A process's part of the machine: all of it, unless it is one of xdist's workers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from vitcheck.lazy import torch


@dataclass(frozen=True)
class WorkerResources:
    index: int = 0
    busy: int = 1
    """How many processes work at once."""

    @classmethod
    def of(cls, config: pytest.Config, jobs: int) -> WorkerResources:
        """`jobs` counts what can run side by side: a worker with none needs no cores."""
        given = getattr(config, "workerinput", None)
        if given is None:
            return cls()
        number = re.search(r"\d+$", given["workerid"])
        return cls(int(number[0]) if number else 0, max(1, min(given["workercount"], jobs)))

    def device(self, asked: str, gpus: int) -> str:
        """The workers take the GPUs in turn, unless one GPU is named."""
        return f"cuda:{self.index % gpus}" if gpus and asked in ("auto", "cuda") else asked

    @contextmanager
    def cores(self) -> Iterator[None]:
        """Share torch's threads for a while. A count that the user has set is for each worker."""
        if self.busy == 1 or os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS"):
            yield
            return
        before = torch.get_num_threads()
        torch.set_num_threads(max(1, before // self.busy))
        try:
            yield
        finally:
            torch.set_num_threads(before)
