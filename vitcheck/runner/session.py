"""Running a suite's items, one model at a time, teachers first."""

from __future__ import annotations

import functools
import gc
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from vitcheck import devices, images
from vitcheck.checks.base import Context, Mode
from vitcheck.errors import GoldenError, ModelError, UnavailableError, UsageError, describe, suggest
from vitcheck.golden import Goldens
from vitcheck.lazy import torch
from vitcheck.results import ModelInfo, Panel, Result
from vitcheck.runner.lesson import Lesson
from vitcheck.runner.plan import Item, plan
from vitcheck.runner.trial import Key, Ledger, Trial
from vitcheck.spec import ModelSpec, Precision, Recipe, Suite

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
    keep: Callable[[Goldens], None] = Goldens.commit
    """What `record` does with a model's staged goldens. `review` asks first."""

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise UsageError(
                f"unknown precision {self.precision!r}. {suggest(self.precision, get_args(Precision))}"
            )
        if self.batch_size is not None and self.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {self.batch_size}")


class Runner:
    """Gives the verdicts of the selected items of one suite, computing each model's on demand."""

    def __init__(self, suite: Suite, items: Iterable[Item], settings: Settings) -> None:
        self.suite, self.settings = suite, settings
        self.items: dict[str, list[Item]] = {}
        for item in items:
            self.items.setdefault(item.model.name, []).append(item)
        if settings.mode == "record" and not settings.force:
            self._add_gates()
        self.models: dict[str, ModelInfo] = {}
        self.libraries: dict[str, str] = {}
        self._ledgers: dict[str, Ledger] = {}
        self._lessons: dict[str, Lesson | Exception] = {}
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
        return [
            result
            for name in self.items
            if name in self._ledgers
            for result in self._verdicts(name).values()
        ]

    @property
    def panels(self) -> list[Panel]:
        return [
            panel
            for name in self.items
            if name in self._ledgers
            for panel in self._ledgers[name].panels
        ]

    def _verdicts(self, name: str) -> dict[Key, Result]:
        found = self._ledgers[name].results
        verdicts = {
            item.key: found[item.key] for item in self.items.get(name, ()) if item.key in found
        }
        for key, result in verdicts.items():
            if self.settings.strict and result.status == "skip":
                verdicts[key] = result.model_copy(
                    update={
                        "status": "fail",
                        "causes": (*result.causes, "With --strict, a skip is a failure."),
                    }
                )
        return verdicts

    def check(self, name: str) -> dict[Key, Result]:
        """One model's verdicts by check and image. A default check that cannot apply has none."""
        if name not in self._ledgers:
            ledger = self._ledgers[name] = Ledger(
                {item.key: item for item in self.items.get(name, ())}
            )
            spec, device = self.suite.models[name], self.device
            try:
                self._check(spec, ledger, device)
            except Exception as error:
                if os.environ.get("VITCHECK_DEBUG") and not isinstance(error, UnavailableError):
                    raise
                # Only its words are kept: the traceback would hold the model in memory.
                self._lessons[name] = (
                    UnavailableError if isinstance(error, UnavailableError) else ModelError
                )(describe(error))
                self._discard(ledger)
                excused = (
                    isinstance(error, UnavailableError) and spec.optional and not spec.required
                )
                ledger.close(ledger.open.values(), "skip" if excused else "error", describe(error))
            except KeyboardInterrupt:
                self._discard(ledger)
                raise
            self._free()
        return self._verdicts(name)

    def _free(self) -> None:
        """The next model needs the memory, and a module in a cycle waits for the collector."""
        if self._last() is not None:
            gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    @staticmethod
    def _discard(ledger: Ledger) -> None:
        """What was staged but not written must not be reported as recorded."""
        for key, result in ledger.results.items():
            if result.change in ("new", "updated"):
                update = {
                    "status": "error",
                    "change": "refused",
                    "finding": "not recorded: the model's run did not finish",
                    "causes": (),
                }
                ledger.results[key] = result.model_copy(update=update)

    def _check(self, spec: ModelSpec, ledger: Ledger, device: torch.device) -> None:
        settings = self.settings
        if spec.checkpoint and not spec.checkpoint.exists():  # known before any library is imported
            raise UnavailableError(
                f"its checkpoint is not there yet: {spec.checkpoint}. Train one, or name yours with --checkpoint {spec.name}=PATH."
            )
        if spec.golden_of and settings.mode == "record" and spec.golden_of in self.items:
            self.check(spec.golden_of)
        teachers = self._teachers(spec, ledger)
        goldens = Goldens(self.suite, spec.golden_owner)
        recording = settings.mode == "record" and not spec.golden_of and bool(ledger.open)
        with ExitStack() as held:
            if recording:  # from the reading on, so that two recorders cannot mix their goldens
                held.enter_context(goldens.locked())
            self._load_goldens(goldens, spec, ledger)
            taught = {
                probe.path
                for items in self.items.values()
                for item in items
                if item.check.teacher == spec.name
                for probe in item.probes
            }
            if not (ledger.open or taught or spec.required):
                return
            report = functools.partial(settings.progress or (lambda *_: None), spec.name)
            report(0, 0)
            model = held.enter_context(self._open(spec, device, goldens))
            self.models[spec.name] = ModelInfo(
                suite=self.suite.name,
                name=spec.name,
                source=spec.source,
                parameters=model.parameters,
                size=model.recipe.size,
                notes=model.notes,
            )
            if spec.module is None:
                self._last = weakref.ref(model.network.module)
            self.libraries |= model.libraries
            held.enter_context(devices.exact())
            held.enter_context(images.whole_files_only())
            self._settle_imageless(goldens, ledger)
            lesson = None
            if taught:
                lesson = self._lessons[spec.name] = Lesson(
                    model,
                    Path(
                        self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="vitcheck-"))
                    ),
                )
            context = Context(
                self.suite.name, model, goldens, settings.mode, settings.force, settings.pictures
            )
            Trial(context, ledger, teachers).run(lesson, taught, settings.batch_size, report)
            if lesson and lesson.cache:
                lesson.cache.trim()
            if recording:
                self._keep(goldens, ledger)

    def _open(
        self, spec: ModelSpec, device: torch.device, goldens: Goldens
    ) -> AbstractContextManager[Model]:
        from vitcheck.models.loading import open_model

        origins = goldens.manifest.origins.values() if spec.golden_of else ()
        inherited = next((origin.preprocessing for origin in origins), None)
        return (self.settings.opener or open_model)(
            spec, device, self.settings.precision, inherited
        )

    def _teachers(self, spec: ModelSpec, ledger: Ledger) -> dict[str, Lesson]:
        lessons = {}
        for name in sorted(
            {
                item.check.teacher
                for item in ledger.open.values()
                if item.check.teacher and not item.check.problem
            }
        ):
            self.check(name)
            lesson = self._lessons[name]
            if isinstance(lesson, Lesson):
                lessons[name] = lesson
                continue
            teacher = self.suite.models[name]
            excused = (
                isinstance(lesson, UnavailableError)
                and teacher.optional
                and not (teacher.required or spec.required)
            )
            needy = [item for item in ledger.open.values() if item.check.teacher == name]
            ledger.close(
                needy, "skip" if excused else "error", f"its teacher {name} did not load: {lesson}"
            )
            ledger.unsound += [] if excused else [needy[0].check.name]
        return lessons

    def _load_goldens(self, goldens: Goldens, spec: ModelSpec, ledger: Ledger) -> None:
        try:
            if self.settings.mode != "score" and (
                spec.golden_of
                or any(item.check.kind != "absolute" for item in ledger.open.values())
            ):
                goldens.load(discard_damaged=self.settings.force)
        except GoldenError as error:
            ledger.close(
                (item for item in ledger.open.values() if item.check.kind != "absolute"),
                "error",
                str(error),
            )

    def _settle_imageless(self, goldens: Goldens, ledger: Ledger) -> None:
        """An optional model is here, but some check's images are not."""
        for item in list(ledger.open.values()):
            if item.check.problem:
                # With nothing recorded to compare with, it would have been skipped anyway.
                idle = (
                    item.check.kind != "absolute" and item.check.name not in goldens.manifest.checks
                )
                ledger.settle(
                    item.result(
                        "skip" if idle else "error", f"it has no images: {item.check.problem}"
                    )
                )

    def _keep(self, goldens: Goldens, ledger: Ledger) -> None:
        finite = not any(
            result.change == "refused" and result.status == "fail"
            for result in ledger.results.values()
        )
        if not goldens.staged:
            return
        update = None
        if not finite and self.settings.force:
            update = {
                "status": "fail",
                "finding": "not recorded: some of the model's output is not finite",
            }
        elif ledger.unsound and not self.settings.force:
            update = {
                "status": "fail",
                "finding": f"not recorded, because the model does not pass {' and '.join(dict.fromkeys(ledger.unsound))}; --force overrides that",
            }
        else:
            try:
                self.settings.keep(goldens)
            except GoldenError as error:
                update = {"status": "error", "finding": str(error)}
        for key, result in ledger.results.items():
            if update and result.change in ("new", "updated"):
                ledger.results[key] = result.model_copy(
                    update={**update, "change": "refused", "causes": (), "evidence": None}
                )
