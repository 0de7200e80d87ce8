"""Running a suite's items, one model at a time, teachers first."""

from __future__ import annotations

import functools
import gc
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, get_args

from vitcheck.checks.base.check import CheckContext, Mode, ModelReading
from vitcheck.core import devices
from vitcheck.core.names import shortest
from vitcheck.core.spec import ModelSpec, Precision, Recipe, Suite
from vitcheck.data import images
from vitcheck.errors import (
    GoldenError,
    UnavailableError,
    UsageError,
    VitcheckError,
    describe,
    suggest,
)
from vitcheck.golden import GoldenStore
from vitcheck.lazy import torch
from vitcheck.results import ModelInfo, Panel, Result
from vitcheck.runner.collector import Key, ResultCollector
from vitcheck.runner.loop import EvaluationLoop
from vitcheck.runner.plan import PlannedCheck, plan
from vitcheck.runner.teachers import TeacherFeatures

if TYPE_CHECKING:
    from vitcheck.models.model import Model

Progress = Callable[[str, int, int], None]
"""A model's name, the images done, and their total (0 while it loads)."""
Opener = Callable[
    [ModelSpec, "torch.device", Precision, Recipe | None], AbstractContextManager["Model"]
]


@dataclass(frozen=True)
class Settings:
    mode: Mode = "run"
    device: str = "auto"
    precision: Precision = "fp32"
    batch_size: int | None = None
    strict: bool = False
    force: bool = False
    pictures: bool = False
    progress: Progress | None = None
    opener: Opener | None = None
    """Loads each model. `audit` hands in changed ones this way."""
    keep: Callable[[GoldenStore], None] = GoldenStore.commit
    """What `record` does with a model's staged goldens. `review` asks first."""

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            hint = suggest(self.precision, get_args(Precision))
            raise UsageError(f"unknown precision {self.precision!r}. {hint}")
        if self.batch_size is not None and self.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {self.batch_size}")


@dataclass(frozen=True)
class _Failure:
    why: str
    excused: bool


def _awaited(spec: ModelSpec) -> bool:
    return spec.checkpoint is not None and spec.module is None and not spec.checkpoint.exists()


class Runner:
    """Gives the verdicts of the selected items of one suite, computing each model's on demand."""

    def __init__(self, suite: Suite, items: Iterable[PlannedCheck], settings: Settings) -> None:
        self.suite, self.settings = suite, settings
        self.items: dict[str, list[PlannedCheck]] = {}
        for item in items:
            self.items.setdefault(item.model.name, []).append(item)
        if settings.mode == "record" and not settings.force:
            self._add_gates()
        self.models: dict[str, ModelInfo] = {}
        self.libraries: dict[str, str] = {}
        self._ledgers: dict[str, ResultCollector] = {}
        self._lessons: dict[str, TeacherFeatures | _Failure] = {}
        self._cleanup = ExitStack()
        self._last: Callable[[], object] = lambda: None

    def _add_gates(self) -> None:
        """No selection lets `record` store a model that fails an absolute check."""
        everything = plan(self.suite, recording=True)
        for name, chosen in self.items.items():
            if any(item.check.kind != "absolute" and not item.model.golden_of for item in chosen):
                keys = {item.key for item in chosen}
                self.items[name] = [
                    item
                    for item in everything
                    if item.model.name == name
                    and (item.key in keys or item.check.kind == "absolute")
                ]

    def close(self) -> None:
        self._cleanup.close()

    @functools.cached_property
    def device(self) -> torch.device:
        return devices.choose(self.settings.device)

    @property
    def results(self) -> list[Result]:
        """The verdicts so far, in the suite's order."""
        strict = self.settings.strict
        return [r for ledger in self._begun() for r in ledger.verdicts(strict=strict).values()]

    @property
    def panels(self) -> list[Panel]:
        return [panel for ledger in self._begun() for panel in ledger.panels]

    def _begun(self) -> list[ResultCollector]:
        return [self._ledgers[name] for name in self.items if name in self._ledgers]

    def check(self, name: str) -> dict[Key, Result]:
        """One model's verdicts by check and image. A default check that cannot apply has none."""
        if name not in self._ledgers:
            spec, device = self.suite.models[name], self.device
            ledger = self._ledgers[name] = ResultCollector(self.items.get(name, ()))
            try:
                self._check(spec, ledger)
            except Exception as error:
                absent = isinstance(error, UnavailableError)
                if os.environ.get("VITCHECK_DEBUG") and not absent:
                    raise
                # Only its words are kept: the traceback would hold the model in memory.
                failure = _Failure(describe(error), absent and spec.optional and not spec.required)
                self._lessons[name] = failure
                ledger.withdraw("error", failure.why)
                ledger.close(
                    ledger.open.values(), "skip" if failure.excused else "error", failure.why
                )
            except KeyboardInterrupt:
                ledger.withdraw("error", "interrupted")
                raise
            # The next model needs the memory, and a module in a cycle waits for the collector.
            if self._last() is not None:
                gc.collect()
            if device.type == "cuda":
                torch.cuda.empty_cache()
        return self._ledgers[name].verdicts(strict=self.settings.strict)

    def _check(self, spec: ModelSpec, ledger: ResultCollector) -> None:
        settings = self.settings
        # This much is known before any library is imported, or any teacher run.
        if spec.checkpoint and _awaited(spec):
            raise UnavailableError(
                f"its checkpoint is not there yet: {shortest(spec.checkpoint)}. Train one, or "
                f"name yours with --checkpoint {spec.name}=PATH."
            )
        if spec.golden_of and settings.mode == "record" and spec.golden_of in self.items:
            self.check(spec.golden_of)
        teachers, taught = self._teachers(spec, ledger), self._taught(spec.name)
        goldens = GoldenStore(self.suite, spec.golden_owner)
        recording = settings.mode == "record" and not spec.golden_of and bool(ledger.open)
        with ExitStack() as held:
            if recording:  # from the reading on, so that two recorders cannot mix their goldens
                held.enter_context(goldens.locked())
            self._load_goldens(goldens, spec, ledger)
            if not (ledger.open or taught or spec.required):
                return
            report = functools.partial(settings.progress or (lambda *_: None), spec.name)
            report(0, 0)
            model = self._open(spec, goldens, held)
            self._settle_imageless(goldens, ledger)
            lesson = None
            if taught:
                folder = self._cleanup.enter_context(TemporaryDirectory(prefix="vitcheck-"))
                lesson = self._lessons[spec.name] = TeacherFeatures(model, Path(folder))
            context = CheckContext(
                self.suite.name, model, goldens, settings.mode, settings.force, settings.pictures
            )
            if spec.golden_of:
                context.original = functools.partial(self._reading, spec.golden_of)
            trial = EvaluationLoop(context, ledger, teachers)
            trial.run(lesson, taught, settings.batch_size, report)
            warnings = (
                f"{', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {warning}"
                for warning, names in trial.warnings.items()
            )
            notes = {"notes": (*model.notes, *warnings)}
            self.models[spec.name] = self.models[spec.name].model_copy(update=notes)
            if lesson and lesson.cache:
                lesson.cache.trim()
            if goldens.staged:
                self._keep(goldens, ledger)

    def _open(self, spec: ModelSpec, goldens: GoldenStore, held: ExitStack) -> Model:
        from vitcheck.models.loading import open_model

        origins = goldens.manifest.origins.values() if spec.golden_of else ()
        inherited = next((origin.preprocessing for origin in origins), None)
        opener = self.settings.opener or open_model
        model = held.enter_context(opener(spec, self.device, self.settings.precision, inherited))
        # After loading, since importing a model's library may change either setting.
        held.enter_context(devices.exact())
        held.enter_context(images.whole_files_only())
        if spec.module is None:
            self._last = weakref.ref(model.network.module)
        self.libraries |= model.libraries
        self.models[spec.name] = ModelInfo(
            suite=self.suite.name,
            name=spec.name,
            source=spec.source,
            parameters=model.parameters,
            size=model.recipe.size,
            golden_of=spec.golden_of,
            notes=model.notes,
        )
        return model

    def _reading(self, name: str) -> ModelReading | None:
        """How a model is read today. Loading it for this is rare: see `Context.misreading`."""
        from vitcheck.models.loading import open_model

        with suppress(VitcheckError), open_model(self.suite.models[name], self.device) as model:
            return ModelReading(model.recipe, model.corrections)
        return None

    def _taught(self, teacher: str) -> set[Path]:
        """The images on which other models' selected checks need this one's features."""
        items = (
            item for chosen in self.items.values() for item in chosen if not _awaited(item.model)
        )
        return {
            probe.path for item in items if item.check.teacher == teacher for probe in item.probes
        }

    def _teachers(self, spec: ModelSpec, ledger: ResultCollector) -> dict[str, TeacherFeatures]:
        needy: dict[str, list[PlannedCheck]] = {}
        for item in ledger.open.values():
            if item.check.teacher and not item.check.problem:
                needy.setdefault(item.check.teacher, []).append(item)
        lessons = {}
        for name, items in needy.items():
            self.check(name)
            lesson = self._lessons[name]
            if isinstance(lesson, TeacherFeatures):
                lessons[name] = lesson
                continue
            excused = lesson.excused and not spec.required
            why = f"its teacher {name} did not load: {lesson.why}"
            ledger.close(items, "skip" if excused else "error", why)
            ledger.unsound += [] if excused else [items[0].check.name]
        return lessons

    def _load_goldens(self, goldens: GoldenStore, spec: ModelSpec, ledger: ResultCollector) -> None:
        readers = [item for item in ledger.open.values() if item.check.kind != "absolute"]
        try:
            if spec.golden_of or (readers and self.settings.mode != "score"):
                goldens.load(discard_damaged=self.settings.force and self._is_whole(spec))
        except GoldenError as error:
            ledger.close(readers, "error", str(error))

    def _is_whole(self, spec: ModelSpec) -> bool:
        """Whether all of a model's goldens are selected, so that none would be lost unasked."""
        chosen = {item.key for item in self.items.get(spec.name, ())}
        own = (item for item in plan(self.suite, recording=True) if item.model.name == spec.name)
        return all(item.key in chosen for item in own if item.check.kind != "absolute")

    def _settle_imageless(self, goldens: GoldenStore, ledger: ResultCollector) -> None:
        """An optional model is here, but some check's images are not."""
        for item in [item for item in ledger.open.values() if item.check.problem]:
            # With nothing recorded to compare with, it would have been skipped anyway.
            needed = item.check.kind == "absolute" or item.check.name in goldens.manifest.checks
            ledger.close(
                [item], "error" if needed else "skip", f"it has no images: {item.check.problem}"
            )

    def _keep(self, goldens: GoldenStore, ledger: ResultCollector) -> None:
        if obstacle := ledger.obstacle(force=self.settings.force):
            ledger.withdraw("fail", obstacle)
            return
        try:
            self.settings.keep(goldens)
        except GoldenError as error:
            ledger.withdraw("error", str(error))
