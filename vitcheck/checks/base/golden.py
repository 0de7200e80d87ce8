"""The life cycle that every golden check shares: missing, stale, compare, explain, record."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn, get_args

import numpy as np

from vitcheck.checks.base.check import Batch, Check, S, breaches
from vitcheck.checks.diagnosis import canary, inputs
from vitcheck.checks.diagnosis.diagnoser import Diagnoser
from vitcheck.checks.diagnosis.inputs import InputChange
from vitcheck.data.images import View
from vitcheck.data.loader import RenderedImage
from vitcheck.errors import GoldenError
from vitcheck.files.names import file_name
from vitcheck.files.storage import file_digest
from vitcheck.golden import Arrays, GoldenEntry, RecordingConditions
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.results import Evidence, Reason, Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe

Level = Literal["exact", "reduced", "noise", "quantized"]
"""Which default limits apply, from the tightest to the widest."""
CANARY_ERROR = Metric(
    "canary_error",
    "Relative error of the outputs for the canary, a fixed synthetic input. It is the same for "
    "every image.",
)
CANARY_ALWAYS_UP_TO = 448
"""Past this size a pass costs seconds, so the canary runs only where the photos' limits widen."""
_PIXELS = {
    "same": ("same pixels", "the input is identical to the golden's"),
    "noise": (
        "decoder-level pixel noise",
        "the input differs from the golden's only as between two image decoders",
    ),
    "changed": ("changed pixels", "the input differs from the golden's"),
}


class MissingPartError(Exception):
    """A golden lacks something that its check reads."""


class _Stored(dict[str, Any]):
    """What a golden holds. Only a key that is missing here means that the golden is damaged."""

    def __missing__(self, key: str) -> NoReturn:
        raise MissingPartError(key)


@dataclass(frozen=True)
class GoldenData:
    """What a check records for one image."""

    data: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    png: bytes | None = None


@dataclass(frozen=True)
class GoldenComparison:
    """An image whose golden can be compared, and the conditions of that comparison."""

    probe: Probe
    entry: GoldenEntry
    origin: RecordingConditions
    arrays: Arrays
    change: InputChange
    level: Level
    conditions: str
    meaning: str
    """`conditions` in plain words."""
    noisy: bool
    """Pixel noise or a lower precision is in play."""


class GoldenCheck(Check[S]):
    """A subclass says what it records (`capture`), and how far outputs are from it (`measure`)."""

    kind = "golden"
    defaults: ClassVar[Mapping[Level, Mapping[str, float]]]

    def capture(self, outputs: Outputs) -> list[GoldenData]:
        raise NotImplementedError

    def measure(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> list[dict[str, float]]:
        raise NotImplementedError

    def illustrate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        """Add evidence to one image's result, if it failed or pictures are wanted."""
        return result

    def annotate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        """Add to the words of one image's result, whatever its verdict."""
        return result

    def needs_canary(self, case: GoldenComparison) -> bool:
        small = math.prod(self.model.recipe.shape) <= CANARY_ALWAYS_UP_TO**2
        return small or case.level != "exact" or bool(self.options.limits())

    def outdated(self, entry: GoldenEntry, origin: RecordingConditions) -> str | None:
        """Why the entry does not answer what the suite now asks, if so."""
        return None

    def fields(self, outputs: Outputs) -> list[dict[str, Any]]:
        """What each image's result carries whatever its status."""
        return []

    def limits(self, case: GoldenComparison) -> dict[str, float]:
        return {
            **self.defaults[case.level],
            "max_canary_error": canary.LIMITS[self.model.spec.tolerance],
            **self.options.limits(),
        }

    def read_ahead(self, probe: Probe, image: RenderedImage, ahead: dict[Hashable, Any]) -> None:
        if self._view not in ahead:
            ahead[self._view] = inputs.digest(image.views[self._view])
        entry = self.context.goldens.entry(self.spec.name, probe.id)
        for part, name in entry.files.items() if entry else ():
            if part != "png" and name not in ahead:
                with suppress(GoldenError):  # `_open` reads it again, and reports that
                    ahead[name] = self.context.goldens.arrays(name)

    @functools.cached_property
    def _view(self) -> View:
        return self.views()[0]

    def _pixels_digest(self, batch: Batch, row: int) -> str:
        known: str | None = batch.images[row].ahead.get(self._view)
        return known or inputs.digest(batch.views[0].host_pixels[row])

    def feed(self, batch: Batch) -> Iterable[Result]:
        finite = batch.outputs.finite().tolist()
        self._overflow = self._find_overflow(batch)
        opened = [self._open(batch, row) for row in range(len(batch.probes))]
        cases = {row: case for row, case in enumerate(opened) if isinstance(case, GoldenComparison)}
        results = {row: result for row, result in enumerate(opened) if isinstance(result, Result)}
        if cases:
            try:
                measured = self.measure(batch.outputs.take(list(cases)), list(cases.values()))
            except MissingPartError:
                damaged = self.incomplete_golden()
                results |= {row: self.result_of(case.probe, damaged) for row, case in cases.items()}
            else:
                for (row, case), metrics in zip(cases.items(), measured, strict=True):
                    results[row] = self._verdict(batch.outputs, row, case, metrics, finite[row])
        policy = self.context.recording
        for row, result in results.items():
            probe = batch.probes[row]
            if not finite[row] and row not in cases and (policy or result.status != "error"):
                results[row] = self.not_finite(probe)
        if policy and (rows := [row for row in results if policy.wants(results[row])]):
            if self.model.canary.finite().item():
                stages = None if batch.outputs.stages is None else batch.outputs.stages.cpu()
                for row, data in zip(rows, self.capture(batch.outputs.take(rows)), strict=True):
                    policy.stage(results[row], *self._entry(batch, row, data, stages))
            else:
                results |= {
                    r: self.not_finite(batch.probes[r], "on a synthetic input, ") for r in rows
                }
                for row in rows:
                    policy.wants(results[row])
        if policy:
            self._follow_renames(policy, batch, results)
        extras = self.fields(batch.outputs)
        return [
            results[row].model_copy(update=extras[row]) if extras and finite[row] else results[row]
            for row in sorted(results)
        ]

    def _find_overflow(self, batch: Batch) -> str | None:
        """A CPU runs much of an fp16 graph in fp32, and so hides what fp16 cannot hold."""
        memo, find = self.context.memo, self.model.network.overflow
        if find and find not in memo:
            memo[find] = find(self.model.normalise(batch.views[0].pixels, self.model.recipe))
        return memo.get(find)

    def _recorded_as(self, batch: Batch, row: int) -> str:
        """The id of an image's golden. A copy of an image that is still there has its own."""
        image, digest = batch.probes[row].id, batch.images[row].digest
        former = self.context.goldens.recorded_as(self.spec.name, image, digest)
        with suppress(OSError):
            if (
                former != image
                and former in self._paths
                and file_digest(self._paths[former]) == digest
            ):
                return image
        return former

    @functools.cached_property
    def _paths(self) -> dict[str, Path]:
        return {probe.id: probe.path for probe in self.spec.probes}

    def _follow_renames(
        self, policy: RecordingPolicy, batch: Batch, results: Mapping[int, Result]
    ) -> None:
        """Move the golden of a renamed image to its new id, as it is if it passes."""
        goldens, name = self.context.goldens, self.spec.name
        for row, result in results.items():
            if (former := self._recorded_as(batch, row)) == (image := batch.probes[row].id):
                continue
            if result.status == "pass" and (name, image) not in goldens.staged:
                entry = goldens.manifest.checks[name][former]
                policy.stage(result, entry, goldens.origin(entry), f"it was recorded as {former}")
            if former not in self._paths:
                goldens.renamed[name, image] = name, former

    def _open(self, batch: Batch, row: int) -> GoldenComparison | Result:
        probe, goldens = batch.probes[row], self.context.goldens
        entry = goldens.entry(self.spec.name, self._recorded_as(batch, row))
        if entry is None:
            return self.result_of(probe, self.no_golden())
        if not goldens.has_origin(entry):
            lost = "its golden is from an earlier recording than the others, as after a git merge"
            return self.result(probe, "stale", lost, reason="conditions_lost")
        origin, pixels = goldens.origin(entry), batch.views[0].host_pixels[row]
        same_pixels = self._pixels_digest(batch, row) == entry.pixels_sha256
        # A file that was only saved again, with the same pixels, is the same image.
        if batch.images[row].digest != entry.image_sha256 and not same_pixels:
            return self.result(
                probe,
                "stale",
                "the image has changed since its golden was recorded",
                reason="image_changed",
            )
        if why := self.outdated(entry, origin):
            return self.result(probe, "stale", why, reason="settings_changed")
        try:
            arrays = _Stored()
            for name in filter(None, (_Stored(entry.files)["trace"], entry.files.get("arrays"))):
                arrays |= batch.images[row].ahead.get(name) or goldens.arrays(name)
            if "png" in entry.files and self.context.recording:
                goldens.content(entry.files["png"])
            diagnoser = self.diagnoser(entry)
        except GoldenError as error:
            return self.result(probe, "error", str(error), reason="damaged_golden")
        except MissingPartError:
            return self.result_of(probe, self.incomplete_golden())
        entry = entry.model_copy(update={"data": _Stored(entry.data)})
        change = (
            InputChange("same")
            if same_pixels
            else inputs.compare(pixels, self.model.recipe, arrays["pixels"], origin.preprocessing)
        )
        if why := self.mismatch(batch.outputs, origin):
            if (
                batch.outputs.others
                and "outputs" not in goldens.manifest.checks
                and not self.model.spec.golden_of
                and self.model.network.parts
            ):
                part = "its golden was recorded from a part of the model, which now runs whole"
                return self.result(probe, "stale", part, reason="settings_changed")
            changed = change.level == "changed"
            causes = [f"The change begins in the input: {change.how}."] if changed else []
            return self.result(
                probe, "fail", why, reason="outputs_changed", causes=(*causes, diagnoser.context)
            )
        return self._case(probe, entry, origin, arrays, change)

    def mismatch(self, outputs: Outputs, origin: RecordingConditions) -> str | None:
        new, old = outputs.shapes, origin.outputs
        # An export or a port may leave out outputs; a model's own golden must find them all.
        names = new.keys() & old.keys() if self.model.spec.golden_of else new.keys() | old.keys()

        def told(shapes: dict[str, list[int]], name: str) -> str:
            return " x ".join(map(str, shapes[name])) if name in shapes else "absent"

        changes = [
            f"{name} went from {told(old, name)} to {told(new, name)}"
            for name in sorted(names)
            if new.get(name) != old.get(name)
        ]
        return f"the outputs have another shape: {', '.join(changes)}" if changes else None

    def _case(
        self,
        probe: Probe,
        entry: GoldenEntry,
        origin: RecordingConditions,
        arrays: Arrays,
        change: InputChange,
    ) -> GoldenComparison:
        declared, precision = self.model.spec.tolerance, self.model.precision
        noisy = change.level == "noise" or {precision, origin.precision} != {"fp32"}
        bits = "full precision" if precision == "fp32" else "16-bit floats"
        words = dict([_PIXELS[change.level], (precision, f"the model ran in {bits}")])
        if origin.precision not in ("fp32", precision):
            words[f"golden in {origin.precision}"] = "the golden was recorded in 16-bit floats"
        own, then = self.model.recipe, origin.preprocessing
        if (own.mean, own.std) != (then.mean, then.std):
            words["other normalisation"] = "the mean or std is not the golden's"
        if declared != "exact":
            words[f"tolerance: {declared}"] = "the suite sets this model's `tolerance`"
        due: Level = "noise" if change.level == "noise" else "reduced" if noisy else "exact"
        level: Level = max(due, declared, key=get_args(Level).index)
        conditions = ", ".join(words) + (": wider limits" if level != "exact" else "")
        meaning = "; ".join(words.values())
        return GoldenComparison(
            probe, entry, origin, arrays, change, level, conditions, meaning, noisy
        )

    def diagnoser(self, entry: GoldenEntry) -> Diagnoser:
        memo, goldens = self.context.memo, self.context.goldens
        if (Diagnoser, entry.origin) not in memo:
            origin = goldens.origin(entry)
            memo[Diagnoser, entry.origin] = Diagnoser(
                self.model, origin, goldens.arrays(origin.canary or "")
            )
        found: Diagnoser = memo[Diagnoser, entry.origin]
        return found

    def _verdict(
        self,
        outputs: Outputs,
        row: int,
        case: GoldenComparison,
        metrics: dict[str, float],
        finite: bool,
    ) -> Result:
        if self._overflow:
            why = "it overflows in fp16"
            return self.result(
                case.probe, "fail", why, reason="not_finite", causes=[self._overflow]
            )
        compares_input = self.spec.kind == "golden"
        result = self.judge(
            case.probe,
            metrics,
            self.limits(case),
            conditions=case.conditions if compares_input else None,
            conditions_meaning=case.meaning if compares_input else None,
        )
        failure: tuple[Reason, str] | None = None
        if not finite:
            failure = "not_finite", self.not_finite(case.probe).finding
        elif case.change.level == "changed" and compares_input:
            differs = f"the input differs by {case.change.rms:.2g} grey levels (RMS)"
            failure = "input_changed", "; ".join(filter(None, (differs, result.finding)))
        elif result.ok and case.noisy and compares_input and self.context.recording:
            # Wide limits would leave this golden behind, while the model's others are replaced.
            diagnoser = self.diagnoser(case.entry)
            if diagnoser.any_canary_error > diagnoser.limit:
                failure = "limit", "the output for the canary, a fixed synthetic input, changed"
        if failure:
            update = {"status": "fail", "reason": failure[0], "finding": failure[1]}
            result = result.model_copy(update=update)
        if finite:
            result = self.annotate(outputs.take([row]), case, result)
        if finite and (result.status == "fail" or self.context.pictures):
            result = self.illustrate(outputs.take([row]), case, result)
        # Renamed labels are no change of any output, so there is no place where they begin.
        moved = breaches(metrics, result.thresholds) != ["max_changed_labels"]
        if result.status == "fail" and compares_input and moved:
            found = self.diagnoser(case.entry).explain(
                case.change, outputs.take([row]), case.arrays.get("stages"), case.noisy
            )
            evidence = (result.evidence or Evidence()).model_copy(
                update={"depth": found.depth, "begins": found.begins}
            )
            result = result.model_copy(
                update={"causes": (*result.causes, *found.causes), "evidence": evidence}
            )
        return result

    def _entry(
        self, batch: Batch, row: int, snapshot: GoldenData, stages: torch.Tensor | None
    ) -> tuple[GoldenEntry, RecordingConditions]:
        goldens, memo = self.context.goldens, self.context.memo
        if RecordingConditions not in memo:
            answer, shape = self.model.canary, self.model.recipe.shape
            arrays = canary.capture(answer) | canary.capture_others(answer, shape)
            origin = self.context.origin(batch.outputs, goldens.add_file("canary", arrays))
            memo[RecordingConditions] = origin, origin.key
        origin, key = memo[RecordingConditions]
        pixels, stem = batch.views[0].host_pixels[row], file_name(batch.probes[row].id)
        trace: Arrays = {"pixels": inputs.sample(pixels)}
        if stages is not None:
            trace["stages"] = stages[row].numpy()
        own = f"{stem}.{file_name(self.spec.name)}"
        # Every check of an image names the same trace, so it is stored once.
        files = {"trace": goldens.add_file(f"{stem}.trace", trace)}
        if snapshot.arrays:
            files["arrays"] = goldens.add_file(own, snapshot.arrays)
        if snapshot.png:
            files["png"] = goldens.add_file(own, snapshot.png)
        entry = GoldenEntry(
            origin=key,
            image_sha256=batch.images[row].digest,
            pixels_sha256=self._pixels_digest(batch, row),
            data=snapshot.data,
            files=files,
        )
        return entry, origin


def stacked(
    arrays: Sequence[Arrays], names: Iterable[str], device: torch.device
) -> dict[str, torch.Tensor]:
    """Several images' stored arrays as batches on the device."""
    return {
        name: torch.from_numpy(np.stack([each[name] for each in arrays])).to(device)
        for name in names
    }


def unstacked(batches: Mapping[str, torch.Tensor]) -> list[GoldenData]:
    host = {name: batch.cpu().numpy() for name, batch in batches.items()}
    return [
        GoldenData(arrays=dict(zip(host, rows, strict=True)))
        for rows in zip(*host.values(), strict=True)
    ]
