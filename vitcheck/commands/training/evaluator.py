"""`Evaluator`: a suite's scores for a model in training, again and again."""

from __future__ import annotations

import random
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from vitcheck.commands.grade.ranking import scoring_checks
from vitcheck.commands.grade.scorecard import Role, ScoredModels
from vitcheck.core.spec import Precision, StrPath, Suite
from vitcheck.lazy import torch
from vitcheck.results import Report, Result
from vitcheck.runner import Runner, Settings, SharedInputs, plan
from vitcheck.runner.starting_weights import against_start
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
        checks = scoring_checks(self.suite, model)
        self.spec = replace(
            self.suite.models[model],
            checks=checks,
            required=True,
            checkpoint=None,
            checkpoint_given=False,
            golden_of=None,
        )
        self._settings = Settings("score", device, precision, batch_size)
        self._inputs = SharedInputs(keep_images=True)
        self._at_start: dict[str, Result] = {}
        self.close = weakref.finalize(self, self._inputs.close)
        """Removes the teacher's features from the temporary folder."""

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
        if self._at_start:
            spec = replace(spec, started_from=None)
        others = {name: replace(other, checks=()) for name, other in self.suite.models.items()}
        suite = replace(self.suite, path=None, models=others | {spec.name: spec})
        # Hooks on a compiled block would make torch compile it again for training.
        with _keeping_random_state(), torch.compiler.set_stance("force_eager"):
            report = Runner([suite], plan(suite), settings, self._inputs).run()
        results = [
            against_start(r, self._at_start[r.check]) if r.check in self._at_start else r
            for r in report.results
        ]
        self._at_start |= {result.check: result for result in report.reference_results}
        models = [
            info.model_copy(update={"step": step}) if step is not None else info
            for info in report.models
        ]
        report = report.model_copy(update={"results": tuple(results), "models": tuple(models)})
        roles: dict[str, Role] = dict.fromkeys(sorted(spec.teachers)[:1], "teacher")
        return ScoredModels(suite, roles | {spec.name: "student"}, report).to_report(
            "run", (), ranked=False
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
