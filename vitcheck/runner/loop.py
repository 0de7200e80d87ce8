"""One pass of one loaded model over its images, with every check reading the same batches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vitcheck.checks.base.check import Batch, Check, CheckContext, ViewBatch
from vitcheck.core import devices
from vitcheck.core.outputs import Outputs
from vitcheck.core.registry import CHECKS
from vitcheck.core.spec import Probe
from vitcheck.data import loader
from vitcheck.data.images import View
from vitcheck.errors import ImageError, describe
from vitcheck.results import Result
from vitcheck.runner.collector import ResultCollector
from vitcheck.runner.panels import panels
from vitcheck.runner.plan import PlannedCheck
from vitcheck.runner.teachers import TeacherFeatures

MAX_PANELS = 200
"""Images of one model that get a picture in the gallery. Failures carry their own maps."""
_OUTPUT_WORDS = {"features": "patch grid", "logits": "classifier head"}


@dataclass
class _Task:
    check: Check[Any]
    items: list[PlannedCheck]
    views: Sequence[View]
    probes: dict[Path, list[Probe]]
    lesson: TeacherFeatures | None
    unread: list[ImageError] = field(default_factory=list)
    fed: bool = False


class EvaluationLoop:
    def __init__(
        self,
        context: CheckContext,
        ledger: ResultCollector,
        teachers: Mapping[str, TeacherFeatures],
    ) -> None:
        self.context, self.model, self.ledger = context, context.model, ledger
        self.tasks: list[_Task] = []
        self.warnings: dict[str, list[str]] = {}
        """The files' names under each warning that reading them gave."""
        by_check: dict[str, list[PlannedCheck]] = {}
        for item in ledger.open.values():
            by_check.setdefault(item.check.name, []).append(item)
        for items in by_check.values():
            with self._guard(items):
                spec = items[0].check
                lesson = teachers[spec.teacher] if spec.teacher else None
                check = CHECKS.load(spec.name)(spec, context, lesson and lesson.info)
                probes: dict[Path, list[Probe]] = {}
                for probe in (probe for item in items for probe in item.probes):
                    probes.setdefault(probe.path, []).append(probe)
                self.tasks.append(_Task(check, items, check.views(), probes, lesson))

    @contextmanager
    def _guard(self, items: list[PlannedCheck]) -> Iterator[None]:
        """One check's error ends that check alone."""
        try:
            yield
        except Exception as error:
            if os.environ.get("VITCHECK_DEBUG"):
                raise
            self.ledger.close(items, "error", describe(error))
            self._end(items)
            if items[0].check.kind != "golden":
                self.ledger.unsound.append(items[0].check.name)

    def _end(self, items: list[PlannedCheck]) -> None:
        self.tasks = [task for task in self.tasks if task.items is not items]

    def run(
        self,
        lesson: TeacherFeatures | None,
        taught: set[Path],
        batch_size: int | None,
        progress: Callable[[int, int], None],
    ) -> None:
        """Judge the open items, and keep the features of `taught` in `lesson`."""
        wanted: dict[Path, set[View]] = {path: {self.model.view} for path in sorted(taught)}
        for task in self.tasks:
            for path in task.probes:
                wanted.setdefault(path, set()).update(task.views)
        # By id, so that no verdict depends on the selection or on where the files lie.
        ids = {
            probe.path: probe.id
            for check in reversed(self.model.spec.checks)
            for probe in check.probes
        }
        wanted = {path: wanted[path] for path in sorted(wanted, key=lambda path: ids.get(path, ""))}
        done = 0
        size = batch_size or devices.batch_size(self.model.device, self.model.recipe.size)
        with closing(loader.batches(self.model, wanted, size)) as batches:
            for decoded in batches:
                self._step(decoded, lesson, taught)
                done += len(decoded.digests) + len(decoded.failures)
                progress(done, len(wanted))
        for task in self.tasks:
            with self._guard(task.items):
                self._finish(task)

    def _step(
        self, decoded: loader.DecodedBatch, lesson: TeacherFeatures | None, taught: set[Path]
    ) -> None:
        for path, warning in decoded.warnings.items():
            self.warnings.setdefault(warning, []).append(path.name)
        seen: dict[View, ViewBatch] = {}
        for view, stack in decoded.stacks.items():
            if any(
                view in task.views and not stack.rows.keys().isdisjoint(task.probes)
                for task in self.tasks
            ):
                seen[view] = ViewBatch(
                    stack.host, stack.pixels.to(self.model.device), self.model.run(stack.pixels)
                )
        own = seen.get(self.model.view)
        if lesson and (paths := [path for path in decoded.digests if path in taught]):
            lesson.learn(
                self.model, decoded.stacks[self.model.view], paths, own.outputs if own else None
            )
        if self.context.pictures:
            self._draw(decoded, seen)
        for task in self.tasks:
            with self._guard(task.items):
                self._feed(task, decoded, seen)

    def _feed(
        self, task: _Task, decoded: loader.DecodedBatch, seen: Mapping[View, ViewBatch]
    ) -> None:
        for path, error in decoded.failures.items():
            for probe in task.probes.get(path, ()):
                task.unread.append(error)
                self.ledger.settle(task.check.result(probe, "error", str(error)))
        probes = [probe for path in decoded.digests for probe in task.probes.get(path, ())]
        if not probes:
            return
        paths = [probe.path for probe in probes]
        views = [
            seen[view].take([decoded.stacks[view].rows[path] for path in paths])
            for view in task.views
        ]
        if not self._supported(task, views[0].outputs):
            return
        teacher = task.lesson.recall(paths, self.model.device) if task.lesson else None
        task.fed = True
        for result in task.check.feed(
            Batch(probes, [decoded.digests[path] for path in paths], views, teacher)
        ):
            self._note(result)
            self.ledger.settle(result)

    def _note(self, result: Result) -> None:
        if (result.kind == "absolute" and not result.ok) or (
            result.change == "refused" and result.status == "fail"
        ):
            self.ledger.unsound.append(result.check)

    def _supported(self, task: _Task, outputs: Outputs) -> bool:
        spec = task.check.spec
        if spec.needs is None or spec.needs in outputs.shapes:
            return True
        lacks = f"this model has no {_OUTPUT_WORDS.get(spec.needs, spec.needs)}"
        recorded = spec.name in self.context.goldens.manifest.checks
        if not spec.implied:
            self.ledger.close(
                task.items,
                "error",
                f"{lacks}, so {spec.name} cannot apply; put `{spec.name}: false` in its checks",
            )
        elif recorded and (original := self.model.spec.golden_of):
            # An export may leave out the head or the grid, but not all that its original gives.
            shares = outputs.shapes.keys() & {*self.context.goldens.manifest.outputs} - {
                "cls_token"
            }
            self.ledger.close(
                task.items, "skip" if shares else "error", f"{lacks}, though {original} has one"
            )
        elif recorded and self.context.mode == "run":
            self.ledger.close(
                task.items, "fail", f"{lacks}, but it had one when its golden was recorded"
            )
        for item in task.items:
            self.ledger.open.pop(item.key, None)
        self._end(task.items)
        return False

    def _finish(self, task: _Task) -> None:
        incomplete = task.unread and not task.check.per_image
        for result in task.check.finish() if task.fed else ():
            self._note(result)
            if not incomplete:
                self.ledger.settle(result)
        if incomplete:
            more = f" (and {len(task.unread) - 1} more)" * (len(task.unread) > 1)
            self.ledger.close(task.items, "error", f"{task.unread[0]}{more}")
        self.ledger.close(task.items, "error", "the check gave no verdict")

    def _draw(self, decoded: loader.DecodedBatch, seen: Mapping[View, ViewBatch]) -> None:
        drawn = {panel.image for panel in self.ledger.panels}
        for task in self.tasks:
            probes = [
                probe
                for path in decoded.digests
                for probe in task.probes.get(path, ())
                if probe.id not in drawn
            ]
            if probes := probes[: max(0, MAX_PANELS - len(drawn))]:
                view = task.views[0]
                shown = seen[view].take([decoded.stacks[view].rows[probe.path] for probe in probes])
                sizes = {probe.id: decoded.sizes[probe.path] for probe in probes}
                name = self.model.spec.name
                self.ledger.panels += panels(self.context.suite, name, sizes, view.recipe, shown)
                drawn.update(probe.id for probe in probes)
