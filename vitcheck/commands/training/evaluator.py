"""`Evaluator`: a suite's scores for a model in training, again and again."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from vitcheck.commands import scorer
from vitcheck.core.spec import Precision, StrPath, Suite
from vitcheck.lazy import torch
from vitcheck.results import Report
from vitcheck.runner import Settings, SharedInputs
from vitcheck.suite import load_suite


class Evaluator:
    """Scores one model of a suite with its checks that need no golden.

    The images are decoded and the teacher is run at the first `evaluate`, and both are kept until
    `close`. By default a module is run on its own device.
    """

    def __init__(
        self,
        suite: Suite | StrPath,
        model: str,
        *,
        device: str = "auto",
        precision: Precision = "fp32",
        batch_size: int | None = None,
    ) -> None:
        # Overriding the model's checkpoint spares the caller any variable in its path.
        self.suite = (
            suite if isinstance(suite, Suite) else load_suite(suite, checkpoints={model: suite})
        )
        self.spec = replace(scorer.student(self.suite, model), checkpoint=None)
        self._settings = Settings("score", device, precision, batch_size)
        self._inputs = SharedInputs(keep_images=True)

    def close(self) -> None:
        """Frees the images, and the teacher's features in the temporary folder."""
        self._inputs.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def evaluate(self, module: torch.nn.Module | StrPath, step: int | None = None) -> Report:
        """Score a module, or a checkpoint file. The module and random state stay as they are."""
        settings, spec = self._settings, self.spec
        if isinstance(module, torch.nn.Module):
            spec = replace(spec, module=_unwrapped(module))
            if (
                settings.device == "auto"
                and (weight := next(module.parameters(), None)) is not None
            ):
                settings = replace(settings, device="mps" if weight.is_mps else str(weight.device))
        else:
            spec = replace(spec, checkpoint=Path(module).absolute())
        # Hooks on a compiled block would make torch compile it again for training.
        with _keeping_random_state(), torch.compiler.set_stance("force_eager"):
            return scorer.score(
                "run",
                self.suite,
                [replace(spec, step=step)],
                inputs=self._inputs,
                device=settings.device,
                precision=settings.precision,
                batch_size=settings.batch_size,
            )


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """A forward pass through DDP on one rank alone would wait for the others."""
    if isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        return _unwrapped(module.module)
    inner = dict(module.named_children()).get("_orig_mod")  # under torch.compile
    return module if inner is None else _unwrapped(inner)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """Building a teacher draws random numbers, and so may a model's own forward pass."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
