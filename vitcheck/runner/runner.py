"""Running the selected checks of suites, one model at a time, teachers first."""

from __future__ import annotations

import functools
import gc
import hashlib
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vitcheck.checks.base.check import CheckContext
from vitcheck.core import devices
from vitcheck.core.names import shortest
from vitcheck.core.spec import ModelSpec, Suite
from vitcheck.data import images
from vitcheck.errors import GoldenError, UnavailableError, describe
from vitcheck.golden import GoldenStore
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.lazy import torch
from vitcheck.results import Interrupted, ModelInfo, Report, Result
from vitcheck.runner import conditions, unused
from vitcheck.runner.collector import Key, ResultCollector
from vitcheck.runner.inputs import SharedInputs
from vitcheck.runner.loop import EvaluationLoop
from vitcheck.runner.plan import PlannedCheck, plan
from vitcheck.runner.settings import Settings
from vitcheck.runner.starting_weights import against_start
from vitcheck.runner.teachers import Request, TeacherFeatures

if TYPE_CHECKING:
    from vitcheck.models.model import Model

ModelKey = tuple[str, str]
"""The names of a suite and of one of its models."""


def _awaited(spec: ModelSpec) -> bool:
    return spec.checkpoint is not None and spec.module is None and not spec.checkpoint.exists()


def _digest(parts: Iterable[str]) -> str | None:
    joined = "".join(sorted(parts))
    return hashlib.sha256(joined.encode()).hexdigest() if joined else None


class Runner(ExitStack):
    """Gives the verdicts of `items`: all at once with `run`, or model by model with `check`.

    `Settings.opener` lets a caller supply the models, and `inputs` outlives the runner.
    """

    def __init__(
        self,
        suites: Iterable[Suite],
        items: Iterable[PlannedCheck],
        settings: Settings,
        inputs: SharedInputs | None = None,
    ) -> None:
        super().__init__()
        self.suites, self.settings = {suite.name: suite for suite in suites}, settings
        self.inputs = inputs or self.enter_context(SharedInputs())
        self.items: dict[ModelKey, list[PlannedCheck]] = {}
        for item in items:
            self.items.setdefault((item.suite.name, item.model.name), []).append(item)
        if settings.mode == "record" and not settings.force:
            self._add_absolute_checks()
        self._add_starting_weights()
        self.models: dict[ModelKey, ModelInfo] = {}
        self._libraries: dict[str, str] = {}
        self._collectors: dict[ModelKey, ResultCollector] = {}
        self._failures: dict[ModelKey, tuple[str, bool]] = {}
        """Why a model did not load, and whether `optional: true` excuses that."""
        self._last: Callable[[], object] = lambda: None
        self._unchecked = unused.Unchecked()
        self._started = time.monotonic()

    def _planned(self, key: ModelKey) -> list[PlannedCheck]:
        return [i for i in plan(self.suites[key[0]], recording=True) if i.model.name == key[1]]

    def _add_absolute_checks(self) -> None:
        """No selection lets `record` store a model that fails an absolute check."""
        for key, chosen in self.items.items():
            if any(item.check.kind != "absolute" and not item.model.golden_of for item in chosen):
                keys = {item.key for item in chosen}
                self.items[key] = [
                    i for i in self._planned(key) if i.key in keys or i.check.kind == "absolute"
                ]

    def _add_starting_weights(self) -> None:
        """A model's starting weights get the checks that score it."""
        for item in [item for chosen in self.items.values() for item in chosen]:
            if item.model.started_from and item.check.implementation.ranks_by:
                start = item.suite.models[item.model.started_from]
                own = self.items.setdefault((item.suite.name, start.name), [])
                if all(other.key != item.key for other in own):
                    own.append(replace(item, model=start))

    @functools.cached_property
    def device(self) -> torch.device:
        return devices.choose(self.settings.device)

    def run(self, *, notes: Sequence[str] = (), **fields: Any) -> Report:
        """Check every model. `fields` are those of `report`. Ctrl-C raises `Interrupted`."""
        try:
            for key in self.items:
                self.check(*key)
        except KeyboardInterrupt:
            raise Interrupted(self.report(notes=notes, interrupted=True, **fields)) from None
        self.find_unchecked()
        return self.report(notes=notes, **fields)

    def find_unchecked(self) -> None:
        """Tell the report of images passed over and of unused goldens, or prune the latter."""
        self._unchecked = unused.Unchecked()
        self._unchecked.add_passed_over(list(self.suites.values()))
        # After a refusal, they may be the only ones left of a renamed model.
        troubled = {result.suite for result in self._results() if not result.ok}
        for name, suite in self.suites.items():
            if self.settings.mode != "score":
                prune = self.settings.prune and name not in troubled
                self._unchecked.add_unused(suite, prune=prune, strict=self.settings.strict)

    def deselected(self, planned: Iterable[PlannedCheck]) -> dict[str, int]:
        """By suite, how many of `planned` this runner leaves out."""
        own = {(item.suite.name, item.id) for items in self.items.values() for item in items}
        return Counter(item.suite.name for item in planned if (item.suite.name, item.id) not in own)

    def _results(self, *, of_references: bool = False) -> list[Result]:
        return [
            result
            for suite, model in self.items
            if (suite, model) in self._collectors
            and self.suites[suite].models[model].reference == of_references
            for result in self._collectors[suite, model]
            .results(strict=self.settings.strict)
            .values()
        ]

    def report(
        self,
        *,
        notes: Sequence[str] = (),
        filters: Sequence[str] = (),
        caveats: Sequence[str] = (),
        **fields: Any,
    ) -> Report:
        """The verdicts so far. `filters` are the flags that select the same items again."""
        device, precision = self.device if self.models else None, self.settings.precision
        if device and devices.is_slow(device, precision):
            notes = [*notes, devices.slow_warning(precision)]
        if device and device.type == "cpu" and self.settings.device == "auto":
            notes = [*notes, *filter(None, [devices.unused_gpu_warning()])]
        return Report(
            command="record" if self.settings.mode == "record" else "run",
            results=(*self._results(), *self._unchecked.failures),
            reference_results=tuple(self._results(of_references=True)),
            models=tuple(self.models.values()),
            panels=tuple(panel for each in self._collectors.values() for panel in each.panels),
            environment=conditions.environment(device, precision) | self._libraries,
            notes=tuple(dict.fromkeys([*notes, *self._unchecked.notes])),
            caveats=(*caveats, *self._unchecked.caveats),
            students=tuple(
                key
                for key in self.items
                if (spec := self.suites[key[0]].models[key[1]]).teachers and not spec.reference
            ),
            invocations={
                name: (*conditions.invocation(suite), *filters)
                for name, suite in self.suites.items()
                if suite.path
            },
            **{"seconds": time.monotonic() - self._started, **fields},
        )

    def check(self, suite: str, model: str) -> dict[Key, Result]:
        """One model's results by check and image. A default check that cannot apply has none."""
        if (key := (suite, model)) not in self._collectors:
            spec, device = self.suites[suite].models[model], self.device
            found = self._collectors[key] = ResultCollector(self.items.get(key, ()))
            try:
                self._check(self.suites[suite], spec, found)
            except BaseException as error:
                absent, stopped = (
                    isinstance(error, UnavailableError),
                    not isinstance(error, Exception),
                )
                # Only its words are kept: the traceback would hold the model in memory.
                why = "interrupted" if stopped else describe(error)
                if found.recording:
                    found.recording.refuse("error", "not_recorded", why)
                if stopped or (os.environ.get("VITCHECK_DEBUG") and not absent):
                    raise
                excused = absent and spec.optional and not spec.required
                self._failures[key] = why, excused
                found.add_all(
                    found.pending.values(),
                    "skip" if excused else "error",
                    "unavailable" if absent else "model_error",
                    why,
                )
            # The next model needs the memory, and a module in a cycle waits for the collector.
            if self._last() is not None:
                gc.collect()
            if device.type == "cuda":
                torch.cuda.empty_cache()
        return self._collectors[key].results(strict=self.settings.strict)

    def _check(self, suite: Suite, spec: ModelSpec, found: ResultCollector) -> None:
        settings, key = self.settings, (suite.name, spec.name)
        # This much is known before any library is imported, or any teacher run.
        if spec.checkpoint and _awaited(spec):
            raise UnavailableError(
                f"its checkpoint is not there yet: {shortest(spec.checkpoint)}. Train one, or "
                f"name yours with --checkpoint {spec.name}=PATH."
            )
        if settings.mode == "record" and (suite.name, spec.golden_of) in self.items:
            self.check(suite.name, spec.golden_owner)
        teachers, for_students = self._teachers(suite.name, spec, found), self._lacking(key)
        start = suite.models.get(spec.started_from or "")
        at_start = (
            self.check(suite.name, start.name)
            if start and (suite.name, start.name) in self.items
            else {}
        )
        goldens = GoldenStore(suite, spec.golden_owner)
        mode = "score" if spec.reference else settings.mode
        with ExitStack() as held:
            if mode == "record" and not spec.golden_of and found.pending:
                # From the reading on, so that two recorders cannot mix their goldens.
                held.enter_context(goldens.locked())
                found.recording = RecordingPolicy(goldens, force=settings.force)
            self._load_goldens(key, goldens, spec, found)
            if not (found.pending or for_students or spec.required):
                return
            progress = functools.partial(settings.progress or (lambda *_: None), spec.name)
            progress(0, 0)
            model = self._open(spec, goldens, held)
            self.models[key] = model.info(suite.name)
            context = CheckContext(
                suite.name, model, goldens, mode, found.recording, settings.pictures
            )
            loop = EvaluationLoop(context, found, teachers, self.inputs)
            loop.run(for_students, settings.batch_size, progress)
            self.models[key] = model.info(suite.name, *loop.notes()).model_copy(
                update={
                    "images_sha256": _digest(loop.digests),
                    "teacher_sha256": _digest(t.info.weights_sha256 for t in teachers.values()),
                }
            )
            for name in at_start.keys() & found.verdicts.keys():
                found.verdicts[name] = against_start(found.verdicts[name], at_start[name])
            policy = found.recording
            if policy and goldens.staged and policy.approves(found.verdicts.values()):
                try:
                    (settings.hold or GoldenStore.commit)(goldens)
                    policy.written = not settings.hold
                except GoldenError as error:
                    policy.refuse("error", "not_recorded", str(error))

    def _open(self, spec: ModelSpec, goldens: GoldenStore, held: ExitStack) -> Model:
        from vitcheck.models.loading import open_model

        origins = goldens.manifest.origins.values() if spec.golden_of else ()
        inherited = next((origin.preprocessing for origin in origins), None)
        opener = self.settings.opener or open_model
        model = held.enter_context(opener(spec, self.device, self.settings.precision, inherited))
        # After loading, since importing a model's library may change either setting.
        held.enter_context(devices.exact())
        held.enter_context(images.whole_files_only())
        if spec.module is None and not self.settings.caller_keeps_models:
            self._last = weakref.ref(model.network.module)
        self._libraries |= model.libraries
        return model

    def _lacking(self, teacher: ModelKey) -> set[Request]:
        """The images on which other models' selected checks still need this one's features."""
        needed = {
            Request.of(item.check.implementation, probe.path)
            for (suite, _), chosen in self.items.items()
            for item in chosen
            if (suite, item.check.teacher) == teacher and not _awaited(item.model)
            for probe in item.probes
        }
        known = self.inputs.teachers.get(teacher)
        return needed - known.covered if known else needed

    def _teachers(
        self, suite: str, spec: ModelSpec, found: ResultCollector
    ) -> dict[str, TeacherFeatures]:
        students: dict[str, list[PlannedCheck]] = {}
        for item in found.pending.values():
            if item.check.teacher and not item.check.problem:
                students.setdefault(item.check.teacher, []).append(item)
        teachers = {}
        for name, items in students.items():
            if self._lacking((suite, name)):
                self.check(suite, name)
            if failure := self._failures.get((suite, name)):
                why = f"its teacher {name} did not load: {failure[0]}"
                excused = failure[1] and not spec.required
                items = [i for i in items if i.check.implementation.needs_teacher(i.check.options)]
                found.add_all(items, "skip" if excused else "error", "teacher_error", why)
            else:
                teachers[name] = self.inputs.teachers[suite, name]
        return teachers

    def _load_goldens(
        self, key: ModelKey, goldens: GoldenStore, spec: ModelSpec, found: ResultCollector
    ) -> None:
        readers = [item for item in found.pending.values() if item.check.kind != "absolute"]
        try:
            if spec.golden_of or (readers and self.settings.mode != "score" and not spec.reference):
                goldens.load(discard_damaged=self.settings.force and self._is_whole(key))
        except GoldenError as error:
            found.add_all(readers, "error", "damaged_golden", str(error))

    def _is_whole(self, key: ModelKey) -> bool:
        """Whether all of a model's goldens are selected, so that none would be lost unasked."""
        chosen = {item.key for item in self.items.get(key, ())}
        return all(i.key in chosen for i in self._planned(key) if i.check.kind != "absolute")
