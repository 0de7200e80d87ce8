"""One loaded model through every change."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from vitcheck.commands.audit import (
    measurements,
    recorded_outputs,
    suggestions,
    thresholds,
    verdicts,
)
from vitcheck.commands.audit.changes.base import (
    Change,
    ChangedModel,
    ModelMutator,
    NotApplicableError,
)
from vitcheck.commands.audit.measurements import UNCHANGED, Measurements
from vitcheck.commands.audit.recorded_outputs import FullOutputs, RecordingModel
from vitcheck.commands.audit.runner import AuditRunner
from vitcheck.data import images
from vitcheck.errors import describe
from vitcheck.inference import devices
from vitcheck.models.model import Model
from vitcheck.results import Result
from vitcheck.results.audit import FP32_NOISE, ChangeResult, SuggestedEdits
from vitcheck.runner import PlannedCheck
from vitcheck.spec import CheckSpec

OutputCallback = Callable[[str, FullOutputs, FullOutputs], None]
"""Is shown a change's name, and one image's full outputs without it and with it."""

_NO_CHANGE = Change(UNCHANGED, "harmless", "No change", lambda mutator: mutator.model)


class ModelAuditor:
    """`extra` items belong to checks that the suite lacks. They count for the advice alone."""

    def __init__(
        self,
        runner: AuditRunner,
        model: Model,
        items: Sequence[PlannedCheck],
        extra: Sequence[PlannedCheck],
        folder: Path,
    ) -> None:
        self.runner, self.mutator, self.folder = runner, ModelMutator(model), folder
        self.measured = Measurements()
        self._examples: dict[measurements.Setting, tuple[Change, PlannedCheck]] = {}
        self.items = {item.key: item for item in (*items, *extra)}
        with self._judged(_NO_CHANGE, self.items.values()) as (results, recorder):
            found = verdicts.baselines(results)
            own = {item.check.name for item in items}
            self.baseline = [each for each in found if each.check in own]
            self.passing = {each.check for each in self.baseline if each.status == "pass"}
            # A golden check can fail here only by its limits, which advice may mend.
            golden = {item.check.name for item in items if item.check.kind == "golden"}
            kept = {
                each.check
                for each in found
                if each.status == "pass" or (each.status == "fail" and each.check in golden)
            }
            self.extra = [each.check for each in found if each.check in kept - own]
            self.items = {key: item for key, item in self.items.items() if key[0] in kept}
            paths = {
                probe.path for item in items if item.check.name in kept for probe in item.probes
            }
            self.output_files = {path: recorder.output_file(path) for path in sorted(paths)}
        self._measure(_NO_CHANGE, [result for result in results if result.check in kept])

    @property
    def checks(self) -> dict[str, CheckSpec]:
        return {item.check.name: item.check for item in self.items.values()}

    @contextmanager
    def _judged(
        self, change: Change, items: Iterable[PlannedCheck]
    ) -> Iterator[tuple[Sequence[Result], RecordingModel]]:
        """The checks' results with the change planted, and the model, which is still changed."""
        planted = change.plant(self.mutator)
        changed = planted if isinstance(planted, ChangedModel) else ChangedModel(planted)
        device = changed.model.device
        keep = change is _NO_CHANGE  # its outputs are compared with those of every change
        with (
            nullcontext(self.folder) if keep else TemporaryDirectory(dir=self.folder) as folder,
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            devices.exact(),
            images.whole_files_only(),
            changed.around(),
        ):
            # Some faults are random, and an audit must give the same table twice.
            torch.default_generator.manual_seed(0)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(0)
            recorder = RecordingModel.of(changed.model, Path(folder), backwards=changed.backwards)
            yield self.runner.judge(list(items), recorder, changed.batch_size), recorder

    def attempt(self, change: Change, on_outputs: OutputCallback | None = None) -> ChangeResult:
        try:
            with self._judged(change, self.items.values()) as (results, recorder):
                effect = 0.0
                for path, file in self.output_files.items():
                    old = recorded_outputs.read(file)
                    new = recorded_outputs.read(recorder.output_file(path))
                    effect = max(effect, recorded_outputs.distance(new, old))
                    if on_outputs:
                        on_outputs(change.name, old, new)
        except NotApplicableError as why:
            return verdicts.outcome_of(change, "not applicable", str(why))
        except Exception as error:  # the user's model may not survive a change; the others go on
            if os.environ.get("VITCHECK_DEBUG"):
                raise
            return verdicts.outcome_of(change, "error", describe(error))
        if change.harmless or effect > FP32_NOISE:
            self._measure(change, results)
        return verdicts.row(change, results, effect, self.passing)

    def _measure(self, change: Change, results: Collection[Result]) -> None:
        side = self.measured.harmless if change.harmless else self.measured.faults
        side[change.name] = measurements.from_results(results)
        for result in results:
            if result.thresholds:
                example = change, self.items[result.check, result.image]
                self._examples.setdefault((result.check, result.conditions), example)

    def suggest(self, rows: Sequence[ChangeResult]) -> SuggestedEdits | None:
        too_tight = self.checks.keys() - self.passing - set(self.extra)
        if not (too_tight or any(row.outcome in ("missed", "false alarm") for row in rows)):
            return None
        self._find_defaults()
        return suggestions.find(self.measured, self.checks, self.extra)

    def _find_defaults(self) -> None:
        """Ask each check with stated limits what it would apply without them.

        A default depends on the conditions, so one image is judged again under each.
        """
        repeats: dict[Change, list[PlannedCheck]] = {}
        for change, item in self._examples.values():
            if thresholds.stated(item.check):
                bare = replace(item, check=thresholds.with_defaults(item.check))
                repeats.setdefault(change, []).append(bare)
        for change, items in repeats.items():
            with self._judged(change, items) as (results, _):
                for result in results:
                    self.measured.defaults[result.check, result.conditions] = result.thresholds
