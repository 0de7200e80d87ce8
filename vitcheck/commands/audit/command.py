"""`audit`: a suite in, an `AuditReport` out."""

from __future__ import annotations

import graphlib
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vitcheck.api import prepare
from vitcheck.commands.audit import advice_yaml
from vitcheck.commands.audit import changes as catalogue
from vitcheck.commands.audit.changes.base import Change
from vitcheck.commands.audit.margins import margins
from vitcheck.commands.audit.model_auditor import ModelAuditor, OutputCallback
from vitcheck.commands.audit.runner import AuditRunner
from vitcheck.commands.audit.verdicts import baselines
from vitcheck.files.scratch import scratch_folder
from vitcheck.inference import devices
from vitcheck.results.audit import AuditReport, ChangeResult, ModelAudit
from vitcheck.runner import PlannedCheck, Progress, plan
from vitcheck.runner.plan import select
from vitcheck.spec import CheckSpec, StrPath, Suite
from vitcheck.spec.registry import CHECKS

EXTRA_CHECKS = ("features", "topk", "outputs")
"""Measured even where the suite lacks them, so that advice can say whether they would help."""


def audit(
    suite: Suite | StrPath,
    *,
    changes: Collection[str] | None = None,
    without: Collection[str] | None = None,
    checkpoints: Mapping[str, StrPath] | None = None,
    modules: Mapping[str, Any] | None = None,
    require: Collection[str] | None = None,
    k: str | None = None,
    device: str = "auto",
    progress: Progress | None = None,
    witness: OutputCallback | None = None,
) -> AuditReport:
    """Plant each change in each model, and report what the suite's checks make of it.

    No golden is read or written: the baseline is recorded from the unchanged model into a
    temporary folder. `changes` and `without` take names, globs and kinds. The other arguments
    are those of `run`, but for `witness`, which is shown every pair of full outputs.
    """
    started = time.monotonic()
    chosen = catalogue.choose(changes or (), without or ())
    (given,) = prepare(suite, {"checkpoints": checkpoints, "modules": modules, "require": require})
    with scratch_folder() as folder:
        scratch = replace(given, golden=Path(folder, "golden"))
        planned = plan(scratch, recording=True)
        items = select(planned, k, None) if chosen else []
        with AuditRunner(scratch, items, device) as runner:
            auditor = _SuiteAuditor(runner, Path(folder), items, chosen, progress, witness)
            needs = {
                name: {m.golden_owner} - {name} | m.teachers for name, m in given.models.items()
            }
            found = {
                name: auditor.model(name, [item for item in planned if item.model.name == name])
                for name in graphlib.TopologicalSorter(needs).static_order()
            }
    models = [audited for name in given.models if (audited := found[name])]
    edits = {each.name: each.remedy.edits for each in models if each.remedy and each.remedy.edits}
    notes = []
    if not chosen:
        notes.append("The selection leaves no change to try.")
    elif not items:
        notes.append(f"The selection matches none of the {len(planned)} checks.")
    if edits and len(chosen) < len(catalogue.CHANGES):
        notes.append("The advice was tried on the selected changes only.")
    if edits and any(change.harmless and change not in chosen for change in catalogue.CHANGES):
        notes.append("A number in it may fail on the harmless changes that were left out.")
    return AuditReport(
        suite=given.name,
        models=tuple(models),
        advice=advice_yaml.advice(given, edits),
        environment=auditor.environment,
        notes=(*notes, *auditor.notes()),
        seconds=time.monotonic() - started,
    )


@dataclass
class _SuiteAuditor:
    runner: AuditRunner
    folder: Path
    items: Sequence[PlannedCheck]
    changes: Sequence[Change]
    progress: Progress | None
    on_outputs: OutputCallback | None
    environment: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    def notes(self) -> list[str]:
        names = {change.name for change in self.changes} if self.environment else set()
        return [
            f"{devices.slow_warning(precision)} `--without {precision}` leaves it out."
            for precision in ("bf16", "fp16")
            if precision in names and devices.is_slow(devices.choose(self.runner.device), precision)
        ]

    def model(self, name: str, planned: Sequence[PlannedCheck]) -> ModelAudit | None:
        """None for a model that has no selected check, though another may need its goldens."""
        own = [item for item in self.items if item.model.name == name]
        extra = _extra_items(own)
        keys = {item.key for item in own}
        borrowed = {
            item.key
            for item in self.items
            if item.model.golden_of == name and item.check.kind != "absolute"
        }
        recorded = [item for item in planned if item.key in keys or item.key in borrowed]
        if not recorded:
            return None
        if why := self.skipped.get(planned[0].model.golden_of or ""):
            skips = [
                item.result("skip", f"its `golden_of` model is skipped: {why}") for item in own
            ]
            return ModelAudit(name=name, baseline=tuple(baselines(skips)))
        report = self.progress or (lambda *_: None)
        report(name, 0, 0)
        loaded = self.runner.load(recorded + extra)
        if self.runner.model is None and loaded.counts["skip"]:
            self.skipped[name] = loaded.results[0].message
        if not own:
            return None
        if self.runner.model is None:
            results = (result for result in loaded.results if (result.check, result.image) in keys)
            return ModelAudit(name=name, baseline=tuple(baselines(results)))
        self.environment |= loaded.environment
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            auditor = ModelAuditor(self.runner, self.runner.model, own, extra, Path(folder))
            rows: list[ChangeResult] = []
            for change in self.changes if auditor.output_files else ():
                report(name, len(rows), len(self.changes))
                rows.append(auditor.attempt(change, self.on_outputs))
            report(name, len(rows), len(rows))
            checks = [check for check in auditor.checks.values() if check.name not in auditor.extra]
            return ModelAudit(
                name=name,
                info=loaded.models[-1],
                baseline=tuple(auditor.baseline),
                rows=tuple(rows),
                margins=tuple(margins(auditor.measured, checks)),
                remedy=auditor.suggest(rows),
            )


def _extra_items(items: Sequence[PlannedCheck]) -> list[PlannedCheck]:
    """Items of the extra checks that the model lacks, on the selected ones of its own images."""
    probes = {
        probe: None
        for item in items
        # These two options give a check images that are not the model's.
        if not any(getattr(item.check.options, key, None) for key in ("images", "folder"))
        for probe in item.probes
    }
    if not probes or items[0].model.golden_of:  # its goldens are not its own to add to
        return []
    suite, model, extra = items[0].suite, items[0].model, []
    for name in EXTRA_CHECKS:
        if all(check.name != name for check in model.checks):
            implementation = CHECKS.load(name)
            check = CheckSpec(
                name=name,
                options=implementation.Settings(),
                kind=implementation.kind,
                per_image=True,
                needs=implementation.needs,
                probes=tuple(probes),
                implied=True,
                implementation=implementation,
            )
            extra += [PlannedCheck(suite, model, check, probe) for probe in probes]
    return extra
