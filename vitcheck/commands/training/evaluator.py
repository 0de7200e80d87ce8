"""`Evaluator`: a suite's scores for a model in training, again and again."""

from __future__ import annotations

import functools
import hashlib
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from vitcheck.commands import scorer
from vitcheck.data.datasets.sample import Sample
from vitcheck.errors import UsageError, VitcheckError
from vitcheck.files.scratch import scratch_folder
from vitcheck.lazy import torch
from vitcheck.reports import history
from vitcheck.results import Card, ModelInfo, Report
from vitcheck.runner import Settings, SharedInputs
from vitcheck.spec import ModelSpec, Precision, StrPath, Suite
from vitcheck.suite import load_suite

Row = TypeVar("Row", Card, ModelInfo)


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
        self._closed = False

    @functools.cached_property
    def conditions_sha256(self) -> str:
        """Of all that a verdict rests on, other than the weights that are judged."""
        others = [self.suite.models[name] for name in sorted(self.spec.teachers)]
        if self.spec.started_from:
            others.append(self.suite.models[self.spec.started_from])
        probes = [probe for check in self.spec.checks for probe in check.probes]
        masks = [each.target.mask if isinstance(each, Sample) else each.mask for each in probes]
        files = {probe.path for probe in probes} | {mask for mask in masks if mask}
        for spec in (self.spec, *others):
            files.add(spec.base / spec.target.rpartition(":")[0])  # a `python:` source's code
        parts = (
            version("vitcheck"),
            self._settings.precision,
            self.spec,
            [(spec, _weights(spec)) for spec in others],
            [history.sha256(file) for file in sorted(files) if file.is_file()],
        )
        return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()

    def close(self) -> None:
        """Frees the images, and the teacher's features in the temporary folder."""
        self._closed = True
        self._inputs.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def evaluate(
        self, module: torch.nn.Module | Mapping[str, Any] | StrPath, step: int | None = None
    ) -> Report:
        """Score a module, a state dict or a checkpoint file. It and the random state stay as is."""
        if self._closed:
            raise UsageError("this Evaluator is closed; make a new one to score again")
        if isinstance(module, Mapping):
            return self._evaluate_state(module, step)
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

    def _evaluate_state(self, state: Mapping[str, Any], step: int | None) -> Report:
        """As a checkpoint, so that its keys may have any prefix or layout that a file may have."""
        with scratch_folder() as folder:
            torch.save(dict(state), folder / "state_dict")
            report = self.evaluate(folder / "state_dict", step)

        def without_file(row: Row) -> Row:
            own = row.name == self.spec.name
            return row.model_copy(update={"checkpoint": None}) if own else row

        return report.model_copy(
            update={
                "models": tuple(without_file(info) for info in report.models),
                "scorecard": tuple(without_file(card) for card in report.scorecard),
            }
        )


def _weights(spec: ModelSpec) -> object:
    """As loaded, since a name on the hub or a factory's code may come to mean other weights."""
    from vitcheck.models.loading import open_model

    with suppress(VitcheckError), open_model(spec, torch.device("cpu")) as model:
        return model.weights_sha256, model.recipe
    return None  # scoring will say what is wrong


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
