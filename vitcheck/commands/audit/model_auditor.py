"""One loaded model through every change."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from vitcheck.commands.audit import measurements, options, recorded_outputs, verdicts
from vitcheck.commands.audit.changes.base import (
    Change,
    ChangedModel,
    ModelMutator,
    NotApplicableError,
)
from vitcheck.commands.audit.measurements import UNCHANGED, Measurements
from vitcheck.commands.audit.recorded_outputs import FullOutputs, RecordingModel
from vitcheck.commands.audit.runner import AuditRunner
from vitcheck.core import devices
from vitcheck.core.audit_results import FP32_NOISE, ChangeResult, UnchangedResult
from vitcheck.core.spec import CheckSpec
from vitcheck.data import images
from vitcheck.errors import describe
from vitcheck.models.model import Model
from vitcheck.results import Result
from vitcheck.runner import PlannedCheck

OutputCallback = Callable[[str, FullOutputs, FullOutputs], None]
"""Is shown a change's name, and one image's full outputs without it and with it."""

_NOTHING = Change(UNCHANGED, "harmless", "No change", lambda subject: subject.model)


class ModelAuditor:
    """`spare` items belong to checks that the suite lacks. They count for the advice alone."""

    def __init__(
        self,
        runner: AuditRunner,
        model: Model,
        items: Sequence[PlannedCheck],
        spare: Sequence[PlannedCheck],
        folder: Path,
    ) -> None:
        self.runner, self.subject, self.folder = runner, ModelMutator(model), folder
        self.evidence = Measurements()
        self._examples: dict[measurements.Setting, tuple[Change, PlannedCheck]] = {}
        self.items = {item.key: item for item in (*items, *spare)}
        with self._planted(_NOTHING, folder) as (recorder, batch_size):
            results = runner.judge(list(self.items.values()), recorder, batch_size)
            found = verdicts.baselines(results)
            own = {item.check.name for item in items}
            self.baseline: list[UnchangedResult] = [each for each in found if each.check in own]
            self.sound = {each.check for each in self.baseline if each.status == "pass"}
            # A golden check can fail here only by its limits, which advice may mend.
            golden = {item.check.name for item in items if item.check.kind == "golden"}
            kept = {
                each.check
                for each in found
                if each.status == "pass" or (each.status == "fail" and each.check in golden)
            }
            self.spare = [each.check for each in found if each.check in kept - own]
            self.items = {key: item for key, item in self.items.items() if key[0] in kept}
            paths = {
                probe.path for item in items if item.check.name in kept for probe in item.probes
            }
            self.answers = {path: recorder.answer(path) for path in sorted(paths)}
        self._note(_NOTHING, [result for result in results if result.check in kept])

    @property
    def checks(self) -> dict[str, CheckSpec]:
        return {item.check.name: item.check for item in self.items.values()}

    @contextmanager
    def _planted(self, change: Change, folder: Path) -> Iterator[tuple[RecordingModel, int | None]]:
        planted = change.plant(self.subject)
        variant = planted if isinstance(planted, ChangedModel) else ChangedModel(planted)
        device = variant.model.device
        with (
            torch.random.fork_rng([device] * (device.type == "cuda")),
            devices.exact(),
            images.whole_files_only(),
            variant.around(),
        ):
            # Some faults are random, and an audit must give the same table twice.
            torch.default_generator.manual_seed(0)
            if device.type == "cuda":
                torch.cuda.default_generators[device.index].manual_seed(0)
            yield (
                RecordingModel.of(variant.model, folder, backwards=variant.backwards),
                variant.batch_size,
            )

    def attempt(self, change: Change, witness: OutputCallback | None = None) -> ChangeResult:
        try:
            with (
                tempfile.TemporaryDirectory(dir=self.folder) as folder,
                self._planted(change, Path(folder)) as (recorder, batch_size),
            ):
                results = self.runner.judge(list(self.items.values()), recorder, batch_size)
                effect = 0.0
                for path, answer in self.answers.items():
                    old, new = (
                        recorded_outputs.read(answer),
                        recorded_outputs.read(recorder.answer(path)),
                    )
                    effect = max(effect, recorded_outputs.distance(new, old))
                    if witness:
                        witness(change.name, old, new)
        except NotApplicableError as why:
            return verdicts.unjudged(change, "not applicable", str(why))
        except Exception as error:  # the user's model may not survive a change; the others go on
            if os.environ.get("VITCHECK_DEBUG"):
                raise
            return verdicts.unjudged(change, "error", describe(error))
        if change.harmless or effect > FP32_NOISE:
            self._note(change, results)
        return verdicts.row(change, results, effect, self.sound)

    def _note(self, change: Change, results: Collection[Result]) -> None:
        side = self.evidence.harmless if change.harmless else self.evidence.faults
        side[change.name] = measurements.readings(results)
        for result in results:
            if result.thresholds:
                example = change, self.items[result.check, result.image]
                self._examples.setdefault((result.check, result.conditions), example)

    def learn_defaults(self) -> None:
        """Ask each check with stated limits what it would apply without them.

        A default depends on the conditions, so one image is judged again under each.
        """
        asks: dict[Change, list[PlannedCheck]] = {}
        for change, item in self._examples.values():
            if options.stated(item.check):
                bare = replace(item, check=options.with_defaults(item.check))
                asks.setdefault(change, []).append(bare)
        for change, items in asks.items():
            with (
                tempfile.TemporaryDirectory(dir=self.folder) as folder,
                self._planted(change, Path(folder)) as (recorder, batch_size),
            ):
                for result in self.runner.judge(items, recorder, batch_size):
                    self.evidence.defaults[result.check, result.conditions] = result.thresholds
