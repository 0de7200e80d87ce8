"""Running the selected checks of suites, one model at a time, teachers first."""

from __future__ import annotations

import functools
import gc
import hashlib
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from vitcheck.checks.base.check import CheckContext
from vitcheck.data import images
from vitcheck.errors import GoldenError, ModelError, NotTrainableError, UnavailableError, describe
from vitcheck.features.teacher import Request, TeacherFeatures
from vitcheck.files.names import shortest
from vitcheck.golden import GoldenStore
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.inference import devices
from vitcheck.lazy import torch
from vitcheck.results import Interrupted, ModelInfo, Reason, Report, Result, Status
from vitcheck.runner import conditions, heads, references, unused
from vitcheck.runner.collector import Key, ResultCollector
from vitcheck.runner.inputs import ModelKey, Scored, SharedInputs
from vitcheck.runner.loop import EvaluationLoop
from vitcheck.runner.plan import PlannedCheck, plan
from vitcheck.runner.settings import Settings
from vitcheck.spec import ModelSpec, Suite

if TYPE_CHECKING:
    from vitcheck.models.model import Model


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
        self.inputs = inputs or SharedInputs()
        if inputs is None:
            self.callback(self.inputs.clear)
        self.items: dict[ModelKey, list[PlannedCheck]] = {}
        for item in items:
            self.items.setdefault((item.suite.name, item.model.name), []).append(item)
        if settings.mode == "record" and not settings.force:
            self._add_absolute_checks()
        self._add_labelled_tasks()
        self.items = {key: heads.beside_original(own) for key, own in self.items.items()}
        self._chosen = [item for chosen in self.items.values() for item in chosen]
        for each, scored in list(self.inputs.scored.items()):
            if not scored.result.metrics:  # it may load this time
                del self.inputs.scored[each]
        present = (
            item
            for item in self._chosen
            if not (_awaited(item.model) or item.model.name in settings.unfit)
        )
        self.references = references.ReferencePlan(present, self.inputs.scored)
        self.untrained: dict[ModelKey, ModelSpec] = {}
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

    def _add_labelled_tasks(self) -> None:
        """Labels outrank fidelity, so no selection lets fidelity judge in their place."""
        for key, chosen in self.items.items():
            if any(item.check is references.teacher_check(item.model) for item in chosen):
                keys = {item.key for item in chosen}
                self.items[key] = [
                    item
                    for item in self._planned(key)
                    if item.key in keys
                    or any(m.labelled for m in item.check.implementation.metrics)
                ]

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
        own = {(item.suite.name, item.id) for item in self._chosen}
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

    def _reference_results(self) -> Iterator[Result]:
        yield from self._results(of_references=True)
        for key, items in self.references.needed.items():
            known = (self.inputs.scored.get((key, scoring)) for scoring in items)
            yield from (scored.result for scored in known if scored)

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
            reference_results=tuple(self._reference_results()),
            models=tuple(info for key, info in self.models.items() if key not in self.untrained),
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
        for key in self._in_order((suite, model)):
            self._run(key)
        return self._collectors[suite, model].results(strict=self.settings.strict)

    def _spec(self, key: ModelKey) -> ModelSpec:
        if own := self.items.get(key):  # a copy has learnt of its original meanwhile
            return own[0].model
        return self.untrained.get(key) or self.suites[key[0]].models[key[1]]

    def _in_order(self, key: ModelKey) -> Iterator[ModelKey]:
        """The models that have yet to run for this one's sake, each after those that it needs."""
        if key in self._collectors:
            return
        suite, spec = key[0], self._spec(key)
        if not (_awaited(spec) or spec.name in self.settings.unfit):
            if self.settings.mode == "record" and (suite, spec.golden_of) in self.items:
                yield from self._in_order((suite, spec.golden_owner))
            items = [*self.items.get(key, ()), *self.references.unscored(key).values()]
            items = [item for item in items if not item.check.problem]
            for name in sorted({item.check.teacher for item in items if item.check.teacher}):
                if self._lacking((suite, name)) or self.references.unscored((suite, name)):
                    yield from self._in_order((suite, name))
            for item in (item for item in items if item.probe is None):
                for other in self.references.models_of(item).values():
                    if other.untrained:
                        self._plan_untrained((suite, other.name), other)
                    if self.references.unscored((suite, other.name)):
                        yield from self._in_order((suite, other.name))
        yield key

    def _plan_untrained(self, key: ModelKey, spec: ModelSpec) -> None:
        if key in self._failures and self.untrained[key] != spec:
            # It was built from another student's checkpoint, which may be the damaged one.
            del self._failures[key], self._collectors[key]
            for scoring in self.references.needed[key]:
                self.inputs.scored.pop((key, scoring), None)
        if key not in self._collectors and self.references.unscored(key):
            self.untrained[key] = spec

    def _run(self, key: ModelKey) -> None:
        spec, device = self._spec(key), self.device
        found = self._collectors[key] = ResultCollector(self.items.get(key, ()))
        own = {item.check.scoring: found for item in found.pending.values() if not item.probe}
        asked = {
            scoring: own.get(scoring) or ResultCollector([item])
            for scoring, item in self.references.unscored(key).items()
        }
        collectors = list(dict.fromkeys([found, *asked.values()]))
        try:
            self._check(self.suites[key[0]], spec, collectors)
        except BaseException as error:
            absent, stopped = isinstance(error, UnavailableError), not isinstance(error, Exception)
            # Only its words are kept: the traceback would hold the model in memory.
            why = "interrupted" if stopped else describe(error)
            if found.recording:
                found.recording.refuse("error", "not_recorded", why)
            reason: Reason = "unavailable" if absent else "model_error"
            if spec.untrained and isinstance(error, NotTrainableError):
                reason = "unsupported"
            if stopped or (os.environ.get("VITCHECK_DEBUG") and reason == "model_error"):
                raise
            excused = absent and spec.optional and not spec.required
            self._failures[key] = why, excused
            for each in collectors:
                each.add_all(each.pending.values(), "skip" if excused else "error", reason, why)
        for scoring, each in asked.items():
            name = self.references.needed[key][scoring].check.name
            if result := each.verdicts.get((name, None)):
                self.inputs.scored[key, scoring] = Scored(result, each.measurements.get(name))
        found.measurements.clear()
        # The next model needs the memory, and a module in a cycle waits for the collector.
        if self._last() is not None:
            gc.collect()
        if device.type == "cuda":
            torch.cuda.empty_cache()

    def _check(self, suite: Suite, spec: ModelSpec, collectors: list[ResultCollector]) -> None:
        """The first collector holds the model's own checks, and the others those that it owes."""
        settings, key, found = self.settings, (suite.name, spec.name), collectors[0]
        # This much is known before any library is imported, or any teacher run.
        if spec.checkpoint and _awaited(spec):
            raise UnavailableError(
                f"its checkpoint is not there yet: {shortest(spec.checkpoint)}. Train one, or "
                f"name yours with --checkpoint {spec.name}=PATH."
            )
        if spec.name in settings.unfit:
            raise ModelError(settings.unfit[spec.name])
        teachers, for_students = self._teachers(suite.name, spec, collectors), self._lacking(key)
        goldens = GoldenStore(suite, spec.golden_owner)
        mode = "score" if spec.reference else settings.mode
        with ExitStack() as held:
            if mode == "record" and not spec.golden_of and found.pending:
                # From the reading on, so that two recorders cannot mix their goldens.
                held.enter_context(goldens.locked())
                found.recording = RecordingPolicy(goldens, force=settings.force)
            self._load_goldens(key, goldens, spec, found)
            if not (any(each.pending for each in collectors) or for_students or spec.required):
                return
            progress = functools.partial(settings.progress or (lambda *_: None), spec.name)
            progress(0, 0)
            model = self._open(spec, goldens, held)
            from vitcheck.models import causes

            self.models[key] = model.info(suite.name)
            teaches = any(spec.name in other.teachers for other in suite.models.values())
            started = any(spec.name == other.started_from for other in suite.models.values())
            context = CheckContext(
                suite.name,
                model,
                goldens,
                mode,
                found.recording,
                settings.pictures,
                is_teacher=teaches and spec.reference and not started,
                explain=functools.partial(causes.explain, model),
                progress=settings.progress or (lambda *_: None),
            )
            if teaches:
                self.inputs.teachers.setdefault(key, TeacherFeatures(model))
            loop = EvaluationLoop(context, collectors, teachers, self.references, self.inputs)
            loop.run(for_students, settings.batch_size, progress)
            self.models[key] = model.info(
                suite.name,
                *loop.notes(),
                images_sha256=_digest(loop.digests),
                teacher_sha256=_digest(each.info.weights_sha256 for each in teachers.values()),
            )
            over_all = [result for result in found.verdicts.values() if result.image is None]
            policy = found.recording
            if policy and not settings.force and (why := unused.renamed(suite, over_all)):
                policy.refuse("stale", "not_recorded", why, needs_force=True)
            if policy and goldens.staged and policy.approves(found.verdicts.values()):
                try:
                    (settings.hold or GoldenStore.commit)(goldens)
                    policy.written = not settings.hold
                except GoldenError as error:
                    policy.refuse("error", "not_recorded", str(error))

    def _open(self, spec: ModelSpec, goldens: GoldenStore, held: ExitStack) -> Model:
        from vitcheck.models.loading import open_model

        # An earlier vitcheck did not read an ONNX file's own recipe, and its goldens still hold.
        as_recorded = spec.prefix == "onnx" and self.settings.mode != "record"
        origins = goldens.manifest.origins.values() if spec.golden_of or as_recorded else ()
        inherited = next((origin.preprocessing for origin in origins), spec.inherited_recipe)
        opener = self.settings.opener or open_model
        model = held.enter_context(opener(spec, self.device, self.settings.precision, inherited))
        # After loading, since importing a model's library may change either setting.
        held.enter_context(devices.exact())
        held.enter_context(images.whole_files_only())
        if model.loaded and spec.module is None and not model.kept:
            self._last = weakref.ref(model.network.module)
        self._libraries |= model.libraries
        return model

    def _lacking(self, teacher: ModelKey) -> set[Request]:
        """The images on which other models' checks still need this one's features."""
        owed = [
            item
            for key in self.references.needed
            for item in self.references.unscored(key).values()
        ]
        needed = {
            Request(probe.path, kind.whole_image)
            for item in (*self._chosen, *owed)
            if (item.suite.name, item.check.teacher) == teacher and not _awaited(item.model)
            if not (kind := item.check.implementation).scores_teacher
            for probe in item.probes
        }
        known = self.inputs.teachers.get(teacher)
        return needed - known.covered if known else needed

    def _teachers(
        self, suite: str, spec: ModelSpec, collectors: list[ResultCollector]
    ) -> dict[str, TeacherFeatures]:
        """The teachers of a model's checks, which have run. A check that lacks its own ends."""
        pending = [(each, item) for each in collectors for item in each.pending.values()]
        names = {i.check.teacher for _, i in pending if i.check.teacher and not i.check.problem}
        teachers = {}
        for name in sorted(names):
            if (key := (suite, name)) not in self._failures:
                teachers[name] = self.inputs.teachers[key]
                continue
            why, excused = self._failures[key]
            status: Status = "skip" if excused and not spec.required else "error"
            for each, item in pending:
                check = item.check
                if check.teacher == name and check.implementation.needs_teacher(check.options):
                    why_not = f"its teacher {name} did not load: {why}"
                    each.add_all([item], status, "teacher_error", why_not)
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
