"""One task on one model: it is fed and measured, then judged, and only then is its result made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from vitcheck.checks.base.check import NOT_FINITE, Batch, breaches
from vitcheck.checks.diagnosis import inputs
from vitcheck.data.datasets.usable import NoScoreError
from vitcheck.gates.ratchet import Outcome, Ratchet
from vitcheck.results import Card, Result, Score
from vitcheck.scoring import gain, metric, paired, verdict
from vitcheck.scoring.finding import Finding, together
from vitcheck.scoring.references import References
from vitcheck.scoring.verdict import Limits
from vitcheck.tasks.base.task import Description, Measurement, Task


class Gate:
    def __init__(self, task: Task[Any]) -> None:
        self.task = task
        self.measured: Measurement | None = None
        self.scores: dict[str, Score] = {}
        """The task's, and those that set them beside the teacher's."""
        self.finding = Finding()
        """Of its floors and its ratchet."""
        self._figures: dict[str, float] = {}
        self._pixels: dict[str, str] = {}
        self._ratchet: tuple[Ratchet, Outcome] | None = None
        self._summary = ""

    @property
    def limits(self) -> Limits:
        options = self.task.options
        reading = self.task.spec.reading
        same_scale = reading is None or reading.same_scale
        return Limits(options.floors(), options.max_drop, options.max_unseen_drop, same_scale)

    def feed(self, batch: Batch) -> None:
        ids = [probe.id for probe in batch.probes]
        self.task.digests |= zip(ids, batch.digests, strict=True)
        self.task.fingerprints |= zip(ids, (each.fingerprint for each in batch.images), strict=True)
        if self._keeps_baseline and batch.views:
            self._pixels |= zip(ids, map(inputs.digest, batch.views[0].host_pixels), strict=True)
        elif self._keeps_baseline:
            self._pixels |= {image: self.task.fingerprints[image].digest for image in ids}
        lacking = self.task.reads_predictions and not batch.predictions
        if lacking or not all(view.outputs.finite().all() for view in batch.views):
            self.finding = NOT_FINITE
        if self.finding.status == "pass":
            self.task.update(batch)

    @property
    def _keeps_baseline(self) -> bool:
        """A copy whose original has just run is held to that, and not to a baseline."""
        spec = self.task.spec
        return spec.kind == "ratchet" and self.task.context.mode != "score" and not spec.reading

    def measure(self) -> Measurement | None:
        try:
            if self.finding.status == "pass":
                self.measured = self.task.measure()
        except NoScoreError as error:
            self.finding = Finding("error", "too_few_images", str(error))
        return self.measured

    def hold(self, card: Card, references: References) -> None:
        """Apply its floors and its ratchet. `card` has the scores of all the model's tasks."""
        if (measured := self.measured) is None:
            return
        self.scores = {**measured.scores, **dict(self._beside_teacher(card, references))}
        self._figures = dict(measured.figures)
        for name, score in self.scores.items():
            self._figures |= score.metrics(name)
        self._summary = self.task.summary(self._figures)
        if original := self.task.references.get("original"):
            for name, before in original.scores.items():
                if moved := paired.between(measured.scores.get(name), before):
                    self._figures |= moved.score().metrics(f"{name}_change")
            values = {name: score.per_image for name, score in original.scores.items()}
            self._figures |= self.task.since(values, original.stored)
        findings = [Finding("fail", "broken_export", _clause(fault)) for fault in measured.faults]
        if self._keeps_baseline:
            ratchet = Ratchet(self.task, measured, self._pixels)
            self._ratchet = ratchet, ratchet.compare(self._summary)
            findings.append(self._ratchet[1].finding)
            self._figures |= findings[-1].figures
            for name, own in measured.scores.items():
                change, best = (
                    self._figures.get(f"{name}_change"),
                    self.scores.get(f"teacher_{name}"),
                )
                if change is not None and best and "retention" in self.scores:
                    self._figures["retention_change"] = change / (best.value - (own.chance or 0))
        self.finding = together([*self._floors(references), *findings])

    def _beside_teacher(self, card: Card, references: References) -> Iterator[tuple[str, Score]]:
        teacher, untrained = references.teacher, references.untrained
        for each in metric.of_check(self.task.spec.name).values():
            if not (each.has_gain and each.key in card.scores and teacher):
                continue
            best = teacher.scores.get(each.key)
            related = {
                f"teacher_{each.name}": best,
                f"untrained_{each.name}": untrained and untrained.scores.get(each.key),
                "retention": best and gain.retention(card.scores[each.key], best),
                "gain": untrained and verdict.gain_of(card, references, each),
            }
            yield from ((name, score) for name, score in related.items() if score)

    def _floors(self, references: References) -> Iterator[Finding]:
        task, stated = self.task, self.task.options.limits()
        floors = {k: v for k, v in stated.items() if k not in ("max_drop", "max_unseen_drop")}
        yield task.by_limits(self._figures, floors)
        for name, floor in task.options.floors().items():
            if name[4:] in self._figures or not (floor or name in ("min_gain", "min_retention")):
                continue
            why = f"{name} cannot be checked: {task.why_unmeasured(name[4:])}"
            relative = name in ("min_gain", "min_retention")
            yield Finding("error", "teacher_error" if relative else "too_few_images", why)

    def result(self, decided: verdict.Verdict | None, *, broken: bool) -> Result:
        """`decided` is the model's verdict, if this result is to carry it.

        A model that is known to be `broken` needs no more images, so a doubt is then a skip.
        """
        task, main = self.task, decided.main if decided else None
        found = together([decided.finding, self.finding]) if decided else self.finding
        if broken and found.inconclusive:
            why = "these images give no verdict on it, and it fails another check"
            found = replace(found, status="skip", text=why, causes=())
        told = Description()
        if self.measured:
            told = task.describe(self.scores, self._in_question(found, main))
        figures = {**self._figures, **found.figures}
        result = task.result(
            None,
            found.status,
            found.text or self._summary,
            reason=found.reason,
            causes=(*found.causes, *told.sentences),
            caveat="; ".join(filter(None, (found.caveat, told.caveat))) or None,
            metrics=figures,
            thresholds=found.limits,
            needs_force=found.needs_force,
            main_score=main and main.name,
            scores=self.scores,
            detail=self.measured.detail if self.measured and task.reads_predictions else None,
            evidence=told.evidence,
            slices=told.slices,
        )
        if self._ratchet and (policy := task.context.recording):
            self._ratchet[0].offer(policy, result, self._ratchet[1], self._summary)
        return result

    def _in_question(self, found: Finding, main: metric.Metric | None) -> list[str]:
        """The metrics that fell short, the worst first."""
        if found.status != "fail":
            return []
        values: Mapping[str, float] = self._figures
        short = {n[4:]: values[n[4:]] - found.limits[n] for n in breaches(values, found.limits)}
        if short.pop("drop", None) is not None and not short:
            gated = self.task.gates() or self.scores
            short = {name: values.get(f"{name}_change", 0) for name in gated}
        return sorted(short, key=short.__getitem__) or [main.name if main else "drop"]


def _clause(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:].rstrip(".")
