"""Running a suite's real checks again and again, on models that are loaded once."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from vitcheck.models.loading import open_model
from vitcheck.results import Report, Result
from vitcheck.runner import PlannedCheck, Runner, Settings
from vitcheck.runner.summary import summarise

if TYPE_CHECKING:
    import torch

    from vitcheck.core.spec import ModelSpec, Precision, Recipe, Suite
    from vitcheck.golden import GoldenStore
    from vitcheck.models.model import Model
    from vitcheck.runner.collector import ResultCollector
    from vitcheck.runner.teachers import TeacherFeatures


class _Pupil(Runner):
    """Takes its teachers' features from a runner that only ever sees unchanged models."""

    def __init__(self, school: Runner, items: Sequence[PlannedCheck], settings: Settings) -> None:
        super().__init__(school.suite, items, settings)
        self.school = school

    def _teachers(self, spec: ModelSpec, ledger: ResultCollector) -> dict[str, TeacherFeatures]:
        return self.school._teachers(spec, ledger)

    def _open(self, spec: ModelSpec, goldens: GoldenStore, held: ExitStack) -> Model:
        model = super()._open(spec, goldens, held)
        # It stays for the next change, so the runner need not collect garbage after it.
        self._last = lambda: None
        return model


class AuditRunner:
    """Holds the model under audit, one at a time, and the teachers' features for all of them."""

    def __init__(self, suite: Suite, items: Sequence[PlannedCheck], device: str) -> None:
        self.settings = Settings(device=device, opener=self._open)
        self.teachers = {item.check.teacher for item in items if item.check.teacher}
        self.school = Runner(suite, [item for item in items if item.check.teacher], self.settings)
        self.model: Model | None = None
        self._name: str | None = None
        self._held = ExitStack()

    def close(self) -> None:
        with closing(self.school):
            self._held.close()

    def _open(
        self, spec: ModelSpec, device: torch.device, precision: Precision, inherited: Recipe | None
    ) -> AbstractContextManager[Model]:
        if spec.name != self._name:  # a teacher, which is freed once it has taught
            return open_model(spec, device, precision, inherited)
        if self.model is None:
            self.model = self._held.enter_context(open_model(spec, device, precision, inherited))
        return nullcontext(self.model)

    def turn_to(self, name: str) -> None:
        """Let the last model go. If it is a teacher too, it teaches first."""
        if self.model and self._name in self.teachers:
            self.school.check(self.model.spec.name)
        self._held.close()
        held, self._name, self.model = self.model is not None, name, None
        if held:
            gc.collect()  # a module in a cycle would share the memory with the next model

    def load(self, items: Sequence[PlannedCheck]) -> Report:
        """Load the model, and record its goldens. Where it does not load, the results say why."""
        return self._run(items, replace(self.settings, mode="record", force=True))

    def judge(
        self, items: Sequence[PlannedCheck], model: Model, batch_size: int | None = None
    ) -> Sequence[Result]:
        settings = replace(
            self.settings, batch_size=batch_size, opener=lambda *_: nullcontext(model)
        )
        return self._run(items, settings).results

    def _run(self, items: Sequence[PlannedCheck], settings: Settings) -> Report:
        with closing(_Pupil(self.school, items, settings)) as runner:
            runner.check(items[0].model.name)
            return summarise([runner])
