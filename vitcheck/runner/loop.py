"""One pass of one loaded model over its images, with every check reading the same batches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from vitcheck.checks.base.check import Batch, Check, CheckContext, NotApplicableError, ViewBatch
from vitcheck.data import loader
from vitcheck.data.duplicates import CopyFilter
from vitcheck.data.images import View
from vitcheck.errors import NotFiniteError
from vitcheck.features.cache import OutputCache
from vitcheck.features.teacher import Request, TeacherFeatures
from vitcheck.gates.gate import Gate
from vitcheck.inference import devices
from vitcheck.inference.outputs import Outputs
from vitcheck.inference.predictions import Prediction
from vitcheck.results import Note
from vitcheck.runner.answers import Answers
from vitcheck.runner.collector import ResultCollector
from vitcheck.runner.finishing import finish
from vitcheck.runner.inputs import SharedInputs
from vitcheck.runner.panels import panels
from vitcheck.runner.plan import PlannedCheck
from vitcheck.runner.references import ReferencePlan
from vitcheck.runner.running import RunningCheck, RunningChecks
from vitcheck.spec import Probe
from vitcheck.spec.heads import Decoding
from vitcheck.tasks.base.task import Task
from vitcheck.text import counted, listed

MAX_PANELS = 200
"""Images of one model that get a picture in the gallery. Failures carry their own maps."""
_OUTPUT_WORDS = {
    "features": "patch grid",
    "logits": "classifier head",
    "outputs": "output besides features and logits",
}
_Answered = Mapping[Path, Mapping[Decoding | None, Prediction]]


class EvaluationLoop:
    def __init__(
        self,
        context: CheckContext,
        collectors: Sequence[ResultCollector],
        teachers: Mapping[str, TeacherFeatures],
        references: ReferencePlan,
        inputs: SharedInputs,
    ) -> None:
        """The first collector is the one that is reported."""
        self.inputs, self.teachers, self.references = inputs, teachers, references
        self.context, self.model, self.collector = context, context.model, collectors[0]
        if self.model.spec.golden_of:
            origins = context.goldens.manifest.origins.values()
            self.model.original_shapes = next((origin.outputs for origin in origins), {})
        self.running = RunningChecks()
        self.digests: set[str] = set()
        self.warnings: dict[str, list[str]] = {}
        """The files' names under each warning that reading them gave."""
        self.copies: dict[str, CopyFilter] = {}
        """By the name of the check."""
        self._answers: Answers | None = None
        advisory = [item for item in self.collector.pending.values() if item.check.advisory]
        self.running.drop(self.collector, advisory)
        self._advice = ResultCollector(advisory if advisory and self.model.network.tensors else ())
        for collector in (*collectors, self._advice):
            by_check: dict[str, list[PlannedCheck]] = {}
            for item in collector.pending.values():
                by_check.setdefault(item.check.name, []).append(item)
            for items in by_check.values():
                with self.running.guard(collector, items):
                    self._begin(collector, items)

    @functools.cached_property
    def _cache(self) -> OutputCache | None:
        """A model under test is never cached: a stale answer could pass it."""
        return OutputCache(self.model, self.inputs.disk) if self.model.spec.reference else None

    def _begin(self, collector: ResultCollector, items: list[PlannedCheck]) -> None:
        spec, copies = items[0].check, None
        if spec.problem:  # an optional model is here, but this check's images are not
            # With nothing recorded to compare with, it would have been skipped anyway.
            needed = spec.kind == "absolute" or spec.name in self.context.goldens.manifest.checks
            why = f"it has no images: {spec.problem}"
            collector.add_all(items, "error" if needed else "skip", "no_images", why)
            return
        teacher = self.teachers.get(spec.teacher or "")
        by_tensors = not spec.implementation.reads_predictions
        held_to_goldens = spec.kind == "golden" and self.model.spec.golden_of
        if spec.implied and by_tensors and not (held_to_goldens or self.model.network.tensors):
            raise NotApplicableError
        if not spec.per_image and by_tensors:
            copies = self.copies[spec.name] = CopyFilter(spec.probes)
            distinct = tuple(probe for probe in spec.probes if probe not in copies.originals)
            spec = replace(spec, probes=distinct, copies=copies.originals)
        arguments, gate = (spec, self.context, teacher and teacher.info), None
        if issubclass(spec.implementation, Task):
            check = spec.implementation(*arguments, self.references.measurements(items[0]))
            gate = Gate(check)
        else:
            check = spec.implementation(*arguments)
        if check.reads_predictions:
            self._answers = self._answers or Answers(self.model, self.inputs.disk)
            self._answers.want(spec.reading.decoding if spec.reading else None)
        probes: dict[Path, list[Probe]] = {}
        for probe in (probe for item in items for probe in item.probes):
            probes.setdefault(probe.path, []).append(probe)
        features = None if check.scores_teacher else teacher
        self.running.append(
            RunningCheck(check, collector, items, check.views(), probes, features, copies, gate)
        )

    def run(
        self,
        for_students: set[Request],
        batch_size: int | None,
        progress: Callable[[int, int], None],
    ) -> None:
        """Judge the pending items, and keep the model's features of the images `for_students`."""
        teacher = self.inputs.teachers.get((self.context.suite, self.model.spec.name))
        views, disk = (self.model.view, self.model.whole_view), self.inputs.disk
        wanted: dict[Path, set[View]] = {}
        for request in sorted(for_students):
            wanted.setdefault(request.path, set()).add(views[request.whole])
        for running in self.running:
            for path in running.probes:
                wanted.setdefault(path, set()).update(running.views)
        # By id, so that no verdict depends on the selection or on where the files lie.
        checks = (*self.model.spec.checks, *(running.items[0].check for running in self.running))
        ids = {probe.path: probe.id for check in reversed(checks) for probe in check.probes}
        wanted = {path: wanted[path] for path in sorted(wanted, key=lambda path: ids.get(path, ""))}
        done = 0
        size = batch_size or devices.batch_size(self.model.device, self.model.recipe.shape)

        predicted = {
            p for each in self.running if each.check.reads_predictions for p in each.probes
        }

        def render(path: Path) -> loader.RenderedImage:
            image, ahead = decode(path), dict[Hashable, Any]()
            for running in self.running:
                for probe in running.probes.get(path, ()):
                    running.check.read_ahead(probe, image, ahead)
            return replace(image, ahead=ahead)

        def decode(path: Path) -> loader.RenderedImage:
            if not (self._answers and path in predicted):
                return self.inputs.render(self.model, path, wanted[path])
            shown = self.inputs.render(self.model, path, wanted[path]).views if wanted[path] else {}
            return replace(self._answers.render(path), views=shown)

        with closing(loader.batches(render, list(wanted), size, self.model.device)) as batches:
            for decoded in batches:
                self._step(decoded, teacher, for_students)
                done += len(decoded.images) + len(decoded.failures)
                progress(done, len(wanted))
        advice = (each.evidence for each in self._advice.verdicts.values() if each.evidence)
        self.context.change_begins = next((each.begins for each in advice if each.begins), None)
        for collector in dict.fromkeys(running.collector for running in self.running):
            reported = collector is self.collector
            finish(self.running, collector, self.context, self.references, reported=reported)
        if teacher:
            teacher.covered |= for_students
        if disk.written or self.model.spec.reference:
            disk.trim()

    def notes(self) -> list[Note]:
        texts = [f"{listed(names, 3)}: {warning}" for warning, names in self.warnings.items()]
        found = {name: each.originals for name, each in self.copies.items() if each.originals}
        if copies := sorted({(a.id, b.id) for each in found.values() for a, b in each.items()}):
            names = listed((f"{copy} = {original}" for copy, original in copies), 3)
            texts.append(
                f"Copies count once in {listed(found)}, which leaves out "
                f"{counted(len(dict(copies)), 'image')}: {names}."
            )
        notes = [Note(reason="image", text=text) for text in texts]
        if not self.model.spec.untrained:
            notes += [Note(reason="model", text=text) for text in dict.fromkeys(self.running.notes)]
        if unchecked := self.model.unchecked:
            notes.append(Note(reason="not_checked", text=f"not checked: {listed(unchecked, 5)}"))
        return notes

    def _step(
        self,
        decoded: loader.DecodedBatch,
        teacher: TeacherFeatures | None,
        for_students: set[Request],
    ) -> None:
        for path, image in decoded.images.items():
            self.digests.add(image.digest)
            if image.warning:
                self.warnings.setdefault(image.warning, []).append(path.name)
        seen: dict[View, ViewBatch] = {}
        for view, stack in decoded.stacks.items():
            readers = [
                running.check
                for running in self.running
                if view in running.views and not stack.rows.keys().isdisjoint(running.probes)
            ]
            requests = [
                request
                for whole, shown in ((False, self.model.view), (True, self.model.whole_view))
                for path in stack.rows
                if view == shown and (request := Request(path, whole)) in for_students
            ]
            if not (readers or requests):
                continue
            pixels = stack.pixels.to(self.model.device)
            if self._cache:
                dense = bool(requests) or any(check.dense for check in readers)
                outputs = self._cache.run(self.model, stack, dense=dense)
            else:
                outputs = self.model.run(pixels)
            seen[view] = ViewBatch(stack.host, pixels, outputs)
            if teacher and requests:
                teacher.add(requests, outputs.take([stack.rows[each.path] for each in requests]))
        if self.context.pictures:
            self._draw(decoded, seen)
        answers = self._predict(decoded)
        for running in self.running:
            with self.running.guard(running.collector, running.items):
                self._feed(running, decoded, seen, answers)

    def _predict(self, decoded: loader.DecodedBatch) -> _Answered | None:
        """None if they are not finite."""
        asked = {p: i for p, i in decoded.images.items() if i.prepared is not None or i.answers}
        try:
            return self._answers.predict(asked) if self._answers else {}
        except NotFiniteError:
            return None

    def _feed(
        self,
        running: RunningCheck,
        decoded: loader.DecodedBatch,
        seen: Mapping[View, ViewBatch],
        answers: _Answered | None,
    ) -> None:
        for path, error in decoded.failures.items():
            for probe in running.probes.get(path, ()):
                running.unread.append(error)
                running.collector.add(
                    running.check.result(probe, "error", str(error), reason="unreadable_image")
                )
        probes = [probe for path in decoded.images for probe in running.probes.get(path, ())]
        running.check.files |= {probe.id: decoded.images[probe.path].digest for probe in probes}
        if copies := running.copies:
            probes = [p for p in probes if copies.keeps(p, decoded.images[p.path].fingerprint)]
        if not probes:
            return
        paths = [probe.path for probe in probes]
        views = [
            seen[view].take([decoded.stacks[view].rows[path] for path in paths])
            for view in running.views
        ]
        if views and not self._supported(running, views[0].outputs):
            return
        if views and views[0].outputs.others and running.check.spec.kind == "golden":
            self._miss_new_outputs(running)
        requests = [Request(path, running.check.whole_image) for path in paths]
        teacher = running.teacher.get(requests, self.model.device) if running.teacher else None
        running.fed = True
        reading = running.check.spec.reading
        predictions = [
            answers[path][reading.decoding if reading else None]
            for path in paths
            if answers and running.check.reads_predictions
        ]
        batch = Batch(probes, [decoded.images[p] for p in paths], views, teacher, predictions)
        if isinstance(running.check, Check):
            for result in running.check.feed(batch):
                running.collector.add(result)
        elif running.gate:
            running.gate.feed(batch)

    def _miss_new_outputs(self, running: RunningCheck) -> None:
        """The plan leaves `outputs` out where the goldens show none, yet the model now has some."""
        spec, manifest = self.model.spec, self.context.goldens.manifest
        if self.context.mode != "run" or spec.golden_of or not manifest.kinds:
            return
        for check in spec.checks:
            if check.needs == "outputs" and check.implied and check.name not in manifest.checks:
                item = replace(running.items[0], check=check, probe=None)
                why = "no golden has been recorded for the outputs besides its features and logits"
                running.collector.items[item.key] = running.collector.pending[item.key] = item
                running.collector.add(item.result("missing", why, reason="no_golden"))

    def _supported(self, running: RunningCheck, outputs: Outputs) -> bool:
        spec, manifest = running.check.spec, self.context.goldens.manifest
        original = self.model.spec.golden_of if spec.kind == "golden" else None
        recorded = spec.name in manifest.checks
        # A copy may give more than its original, as well as less.
        surplus = original and manifest.kinds and not running.check.applies_to(manifest.kinds)
        if running.check.applies_to(outputs.kinds) and not (surplus and spec.implied):
            return True
        lacks = f"this model has no {_OUTPUT_WORDS.get(spec.needs or '', spec.needs)}"
        verdict = functools.partial(running.collector.add_all, running.items)
        if original and recorded:
            judged = any(
                check.kind == "golden"
                and check.name in manifest.checks
                and check.implementation.applies_to(outputs.kinds)
                for check in self.model.spec.checks
            )
            why = f"{lacks}, though {original} has one"
            if outputs.others and "outputs" not in manifest.checks:
                names = list(outputs.others[0])
                hint = f"`args: {{{spec.needs}: {names[0]}}}`"
                why += f". If that is among {listed(names)}, say so, as in {hint}"
                verdict("skip" if judged else "error", "unsupported", why)
            elif not judged:
                verdict("error", "unsupported", why)
        elif not spec.implied:
            cure = f"put `{spec.name}: false` in its checks"
            verdict("error", "unsupported", f"{lacks}, so {spec.name} cannot apply; {cure}")
        elif recorded and self.context.mode == "run" and not self.model.spec.golden_of:
            why = f"{lacks}, but it had one when its golden was recorded"
            verdict("fail", "outputs_changed", why)
        self.running.drop(running.collector, running.items)
        return False

    def _draw(self, decoded: loader.DecodedBatch, seen: Mapping[View, ViewBatch]) -> None:
        drawn = {panel.image for panel in self.collector.panels}
        for running in (
            running
            for running in self.running
            if running.collector is self.collector and running.views
        ):
            probes = [
                probe
                for path in decoded.images
                for probe in running.probes.get(path, ())
                if probe.id not in drawn
            ]
            if probes := probes[: max(0, MAX_PANELS - len(drawn))]:
                view = running.views[0]
                shown = seen[view].take([decoded.stacks[view].rows[probe.path] for probe in probes])
                sizes = {probe.id: decoded.images[probe.path].size for probe in probes}
                name = self.model.spec.name
                self.collector.panels += panels(self.context.suite, name, sizes, view.recipe, shown)
                drawn.update(probe.id for probe in probes)
