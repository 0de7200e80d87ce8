"""Running a suite's real checks again and again, on models that are loaded once."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from vitcheck.models.loading import open_model
from vitcheck.models.model import Model
from vitcheck.results import Report, Result
from vitcheck.runner import PlannedCheck, Runner, Settings, SharedInputs
from vitcheck.spec import ModelSpec, Suite


class AuditRunner(ExitStack):
    """Holds the model under audit, one at a time, and the teachers' features for all of them."""

    def __init__(self, suite: Suite, items: Sequence[PlannedCheck], device: str) -> None:
        super().__init__()
        self.suite, self.device = suite, device
        self._with_teacher = [item for item in items if item.check.teacher]
        self.model: Model | None = None
        self._inputs = SharedInputs()
        self.callback(self._inputs.clear)
        self._held = self.enter_context(ExitStack())

    def load(self, items: Sequence[PlannedCheck]) -> Report:
        """Load the model, and record its goldens. Where it does not load, the results say why."""
        if self.model:
            # The last model goes first. If it is a teacher too, its features are kept.
            name = self.model.spec.name
            if students := [item for item in self._with_teacher if item.check.teacher == name]:
                self._run(name, students, None)
            self._held.close()
            self.model = None
            gc.collect()  # a module in a cycle would share the memory with the next model
        return self._run(items[0].model.name, items, None, mode="record", force=True)

    def judge(
        self, items: Sequence[PlannedCheck], model: Model, batch_size: int | None = None
    ) -> Sequence[Result]:
        return self._run(items[0].model.name, items, model, batch_size=batch_size).results

    def _run(
        self, name: str, items: Sequence[PlannedCheck], changed: Model | None, **settings: Any
    ) -> Report:
        def opener(spec: ModelSpec, *conditions: Any) -> AbstractContextManager[Model]:
            if spec.name != name:  # a teacher: unchanged, and freed after its pass
                return open_model(spec, *conditions)
            self.model = self.model or self._held.enter_context(open_model(spec, *conditions))
            model = changed or self.model
            model.kept = True
            return nullcontext(model)

        chosen = Settings(device=self.device, opener=opener, **settings)
        runner = Runner([self.suite], items, chosen, self._inputs)
        runner.check(self.suite.name, name)
        return runner.report()
