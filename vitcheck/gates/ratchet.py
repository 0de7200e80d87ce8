"""A ratchet: a task's stored scores for each image, which a later model must not fall below."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from vitcheck.errors import GoldenError
from vitcheck.golden import ALL_IMAGES, GoldenEntry, baseline, legacy
from vitcheck.golden.baseline import SIMILAR_SHARE, ImageScores, PairedScores
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.inference.outputs import Outputs
from vitcheck.results import Result
from vitcheck.scoring import change, metric, paired
from vitcheck.scoring.change import MIN_IMAGES, Change
from vitcheck.scoring.finding import Finding
from vitcheck.tasks.base.task import Measurement, Task

RAISE_BY = 0.002
"""A smaller gain may be rounding, and would rewrite the baseline at every `record`."""

Scores = dict[str, ImageScores]


@dataclass(frozen=True)
class Outcome:
    finding: Finding
    kept: Scores | None = None
    """What a `record` without --force stores; None where the baseline stays as it is."""
    storable: bool = True
    """False: these scores could not serve as a baseline, even with --force."""


class Ratchet:
    def __init__(self, task: Task[Any], measured: Measurement, pixels: Mapping[str, str]) -> None:
        """`pixels` has a digest of what the model saw of each image."""
        self.task, self.measured, self.goldens = task, measured, task.context.goldens
        self.entry = self.goldens.entry(task.spec.name, ALL_IMAGES)
        self.gated = [name for name in task.gates() or measured.scores if name in measured.scores]
        self.known = {
            p.id: baseline.identity(task.digests[p.id], pixels[p.id], task.annotation(p))
            for p in task.spec.probes
            if p.id in task.digests
        }
        self.new = {name: self._with_images(name) for name in measured.scores}
        images, recipe = "".join(task.files.values()).encode(), task.model.recipe
        self.basis = {"images": hashlib.sha256(images).hexdigest(), "size": recipe.size}
        self.basis |= task.basis() | ({"width": recipe.width} if recipe.width else {})
        self.image_keys = {"images", *task.annotations}

    def _with_images(self, name: str) -> ImageScores:
        scored = self.measured.scores[name].per_image
        values = np.array([*scored.values()], np.float32)
        if not self.known.keys() >= scored.keys():
            return ImageScores(values, None)
        others = [] if name in self.measured.independent else sorted(self.known.keys() - scored)
        return ImageScores(values, [self.known[image] for image in (*scored, *others)])

    def compare(self, summary: str) -> Outcome:
        task, entry = self.task, self.entry
        if any(probe.id not in task.files for probe in task.spec.probes):
            why = "some images could not be read, and a baseline applies only to all of them"
            return Outcome(Finding("error", "unreadable_image", why), storable=False)
        fewest = min((len(self.new[name].values) for name in self.gated), default=len(self.known))
        if fewest < MIN_IMAGES:
            return Outcome(change.too_few(fewest), storable=False)
        if entry is None:
            missing = task.no_golden()
            return Outcome(replace(missing, causes=(f"It scores {summary}.",)), self.new)
        if "basis" not in entry.data or "scores" not in entry.files:
            return Outcome(task.incomplete_golden())
        try:
            return self._against(entry, baseline.read(self.goldens, entry))
        except GoldenError as error:
            return Outcome(Finding("error", "damaged_golden", str(error)))

    def _against(self, entry: GoldenEntry, stored: Scores) -> Outcome:
        """Compare on the images in common, or say why only --force can replace the baseline."""
        then, gated, independent = entry.data["basis"], self.gated, self.measured.independent
        changed = {key for key in {*self.basis, *then} if self.basis.get(key) != then.get(key)}
        if settings := changed - self.image_keys:
            what = " and ".join(sorted(settings))
            return self._stale(f"the baseline's {what} changed, so the scores cannot be compared")
        old = stored
        if not changed:
            old = {n: legacy.with_images(s, [*self.task.files], self.known) for n, s in old.items()}
        found = {
            name: PairedScores.of(new, old[name], self._metric(name).sign, same_images=not changed)
            for name, new in self.new.items()
            if name in old
        }
        pairs = {n: p for n, p in found.items() if len(p.rows) >= (MIN_IMAGES if n in gated else 2)}

        # Among many other images, a score such as k-NN accuracy moves with no change of model.
        altered = [name for name in gated if name in pairs and pairs[name].shared < SIMILAR_SHARE]
        unlike = [name for name in altered if name not in independent]
        alone = [pairs[name] for name in gated if name in pairs and name in independent]
        # Where every single image scores as before, whatever else moved is the images' doing.
        same_model = bool(alone) and all(pair.distance < RAISE_BY for pair in alone)
        regrouped = {name for name, pair in pairs.items() if pair.new.images != pair.old.images}
        left_out = regrouped.difference(independent) if same_model else set(unlike)
        compared = {name: pair for name, pair in pairs.items() if name not in left_out}
        lost = [name for name in gated if name in old and name not in pairs]
        what = " and ".join(sorted(changed)) or "images"
        incomparable = f"the baseline's {what} changed too much to compare the scores"
        if not changed and not lost:
            incomparable = f"the baseline has no {' or '.join(gated)}"
        elif any(old[name].images is None for name in lost):
            incomparable = (
                f"the baseline's {what} changed before any `record` listed its images, so the "
                "scores cannot be compared"
            )
        if compared.keys().isdisjoint(gated):
            return self._stale(incomparable)
        finding = self._judge(entry, compared)
        if finding.status != "pass":
            return Outcome(finding)
        fell = (self._judge(entry, {name: pairs[name]}).status == "fail" for name in unlike)
        if lost or (not same_model and any(fell)):
            return self._stale(incomparable)
        if altered:
            common = min(len(pairs[name].rows) for name in altered)
            without = f", without {' and '.join(unlike)}" if unlike else ""
            caveat = (
                f"{self.task.spec.name} was compared only on the "
                f"{common} images in common with its baseline{without} (`vitcheck record --force` "
                "starts a new one)"
            )
            return Outcome(replace(finding, caveat=caveat))

        kept = self.new | {name: pair.best(RAISE_BY) for name, pair in pairs.items()}
        if lacking := " or ".join(name for name in gated if name not in old):
            why = f"the baseline has no {lacking}"
            return Outcome(Finding("stale", "settings_changed", why), kept)
        raised = any(pairs[name].gain > RAISE_BY for name in gated)
        moved = any(set(kept[n].images or ()) != set(stored[n].images or ()) for n in gated)
        return Outcome(finding, kept if raised or moved else None)

    def _stale(self, why: str) -> Outcome:
        before = self.entry.data.get("means", {}) if self.entry else {}
        moves = "; ".join(
            f"{self.task.called(name)} from {before[name]:.3f} to {self.new[name].mean:.3f}"
            for name in self.gated
            if name in before
        )
        causes = (f"A new baseline would move {moves}.",) if moves else ()
        return Outcome(Finding("stale", "settings_changed", why, causes, needs_force=True))

    def _metric(self, name: str) -> metric.Metric:
        return metric.of_check(self.task.spec.name).get(name) or metric.Metric(name)

    def _judge(self, entry: GoldenEntry, pairs: Mapping[str, PairedScores]) -> Finding:
        options, changes, before = self.task.options, {}, {}
        for name, pair in pairs.items():
            score = self.measured.scores[name]
            moves = pair.sign * np.subtract(pair.now, pair.before)
            # A stored score is taken to be as noisy as this run's.
            lead = paired.Mean.of(moves, 2**0.5 * score.noise)
            then = score.value - pair.sign * lead.value
            limits = options.max_drop, options.max_unseen_drop
            changes[name] = Change(self._metric(name), then, lead, *limits)
            ids = list(score.per_image)
            before[name] = dict(zip((ids[row] for row in pair.rows), pair.before, strict=True))
        gated: Collection[str] = [name for name in self.gated if name in pairs]
        whose = "the baseline"
        if checkpoint := entry.data.get("checkpoint"):
            whose += f" from {checkpoint}"
        if any(pairs[name].shared < 1 for name in gated):
            whose += f" on the {max(len(pairs[name].rows) for name in gated)} images in common"
        found = change.judge([changes[name] for name in gated], whose, "limit")
        moved: dict[str, float] = {}
        for name, each in changes.items():
            signed = replace(each.lead, value=each.metric.sign * each.lead.value)
            moved |= signed.score().metrics(f"{name}_change")
        return replace(
            found,
            figures={**found.figures, **moved, **self.task.since(before, entry.data)},
            causes=() if found.status == "pass" else self._other_version(entry),
            limits={"max_drop": options.max_drop},
        )

    def _other_version(self, entry: GoldenEntry) -> tuple[str, ...]:
        """A later vitcheck may read a model more rightly, and so score it differently."""
        now = self.task.model.libraries
        then = self.goldens.origin(entry).libraries if self.goldens.has_origin(entry) else now
        if then.get("vitcheck") in (None, now["vitcheck"]):
            return tuple(legacy.unlisted_version(then, now))
        return (f"vitcheck went from {then['vitcheck']} to {now['vitcheck']}.",)

    def offer(
        self, policy: RecordingPolicy, result: Result, outcome: Outcome, summary: str
    ) -> None:
        """Under `record`. The policy decides whether the baseline is written."""
        task, kept = self.task, self.new if policy.force else outcome.kept
        if not outcome.storable:
            return
        if not policy.wants(result, improved=kept is not None) or kept is None:
            return
        said = "" if self.entry else f"recorded {summary}"
        if result.status == "stale":
            said = f"{result.finding}; recorded {summary}"
        means = {name: round(each.mean, 4) for name, each in kept.items()}
        data: dict[str, Any] = {"basis": self.basis, "means": means, **self.measured.stored}
        path, step = task.model.checkpoint
        if path:  # a golden is committed, so it holds no path of this machine
            name = Path(path).name if Path(path).is_absolute() else path
            data["checkpoint"] = name if step is None else f"{name} (step {step})"
        origin = task.context.origin(task.model.canary if task.model.network.tensors else Outputs())
        files = baseline.add_files(self.goldens, task.spec.name, kept)
        policy.stage(result, GoldenEntry(origin=origin.key, data=data, files=files), origin, said)
