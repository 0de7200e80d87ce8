"""The life cycle of a ratchet: stored per-image scores that a later model must not fall below."""

from __future__ import annotations

import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch, Check, corrected
from vitcheck.core.names import file_name
from vitcheck.core.options import Fraction, Options
from vitcheck.errors import GoldenError
from vitcheck.golden import ALL_IMAGES, Arrays, GoldenEntry
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.metrics import paired
from vitcheck.results import Result

MIN_IMAGES = 16
RAISE_BY = 0.002
"""A smaller gain may be rounding, and would rewrite the baseline at every `record`."""


class RatchetOptions(Options):
    max_drop: Fraction = 0.02
    """The margin: a score fails when it is worse by more than this with 99% confidence."""
    max_unseen_drop: Annotated[float, Field(gt=0, le=1)] = 0.2
    """If the images cannot rule out a drop this large, that is an error and not a pass."""


R = TypeVar("R", bound=RatchetOptions)


class RatchetCheck(Check[R]):
    """A subclass collects named `scores`, each with one value an image; higher is better."""

    kind = "ratchet"
    per_image = False

    def start(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)
        self.scored: dict[str, list[str]] = defaultdict(list)
        """The ids of the images behind a score, in order, where those are not all of them."""
        self.exact: dict[str, float] = {}
        """Metrics besides the scores' means, or in their place."""
        self.digests: dict[str, str] = {}
        """Each image's SHA-256 by its id, in the order seen."""
        self.finite = True
        self.images = hashlib.sha256()
        self.seen = 0

    def update(self, batch: Batch) -> None:
        raise NotImplementedError

    def compute(self) -> None:
        """Add the scores that need all the images."""

    def gates(self) -> Collection[str]:
        return self.scores.keys()

    def basis(self) -> dict[str, Any]:
        """Whatever, besides the images and the size, makes two runs' scores comparable."""
        return {}

    def feed(self, batch: Batch) -> Iterable[Result]:
        self.images.update("".join(batch.digests).encode())
        self.digests |= {p.id: d for p, d in zip(batch.probes, batch.digests, strict=True)}
        self.seen += len(batch.probes)
        self.finite = self.finite and all(bool(view.outputs.finite().all()) for view in batch.views)
        if self.finite:
            self.update(batch)
        return ()

    def finish(self) -> Iterable[Result]:
        if not self.finite:
            return [self.not_finite(None)]
        self.compute()
        per_image = {
            name: dict(zip(self.scored.get(name) or self.digests, values, strict=False))
            for name, values in self.scores.items()
        }
        return [
            self.explain(verdict.model_copy(update={"per_image": per_image}))
            for verdict in self._verdicts()
        ]

    def explain(self, verdict: Result) -> Result:
        """Add words or evidence to the verdict."""
        return verdict

    def _verdicts(self) -> list[Result]:
        scores = {
            name: np.array(values, np.float32) for name, values in self.scores.items() if values
        }
        means = {name: fmean(values.tolist()) for name, values in scores.items()} | self.exact
        gated = [name for name in self.gates() if name in scores]
        summary = ", ".join(f"{name.replace('_', ' ')} {means[name]:.3f}" for name in gated)
        if self.context.mode == "score" or self.spec.kind == "absolute":
            return [self.judge(None, means, self.options.limits(), summary)]
        result = functools.partial(self.result, None, metrics=means)
        if self.seen < len(self.spec.probes):
            why = "no baseline applies to only some of the images"
            return [result("error", why, reason="unreadable_image")]
        fewest = min((len(scores[name]) for name in gated), default=self.seen)
        if fewest < MIN_IMAGES:
            why = (
                f"{fewest} images are too few to tell a worse model from chance; give "
                f"{self.spec.name} at least {MIN_IMAGES}, and 48 or more to see small drops"
            )
            return [result("error", why, reason="too_few_images")]

        basis = {"images": self.images.hexdigest(), "size": self.model.recipe.size, **self.basis()}
        basis |= {"width": self.model.recipe.width} if self.model.recipe.width else {}
        entry = self.context.goldens.entry(self.spec.name, ALL_IMAGES)
        old: Arrays = {}
        if entry is None:
            verdict = self.without_golden(None, metrics=means, causes=(f"It scores {summary}.",))
        elif "basis" not in entry.data or "scores" not in entry.files:
            verdict = self.incomplete(None, metrics=means)
        elif misread := self._misreading(entry, basis):
            verdict = result("stale", misread, reason="corrected_reading")
        elif changed := [
            key
            for key in sorted(basis.keys() | entry.data["basis"].keys())
            if basis.get(key) != entry.data["basis"].get(key)
        ]:
            why = (
                f"the baseline's {' and '.join(changed)} changed, so the scores cannot be compared"
            )
            verdict = result("stale", why, reason="settings_changed")
        else:
            try:
                old = self.context.goldens.arrays(entry.files["scores"])
                verdict = self._compare(scores, old, means, gated)
            except GoldenError as error:
                verdict = result("error", str(error), reason="damaged_golden")
        if policy := self.context.recording:
            floor = self.judge(None, means, self.options.limits())
            if not (floor.ok or policy.force or verdict.status in ("fail", "error")):
                verdict = floor
            self._offer(policy, verdict, basis, scores, old, summary)
        return [verdict]

    def _misreading(self, entry: GoldenEntry, basis: Mapping[str, Any]) -> str | None:
        origin = self.context.goldens.origin(entry)
        if self.teacher and origin.predates_corrections:
            other = basis.get("teacher") != entry.data["basis"].get("teacher")
            if found := [c.what for c in self.teacher.corrections if other or not c.recipe_only]:
                return corrected(self.teacher.name, found)
        return self.context.misreading(origin)

    def _compare(
        self, new: Arrays, old: Arrays, means: dict[str, float], gated: list[str]
    ) -> Result:
        shared = [name for name in new if name in old and len(new[name]) == len(old[name]) > 1]
        if lacking := [name for name in gated if name not in shared]:
            why = f"the baseline has no {' or '.join(lacking)} for these images"
            return self.result(None, "stale", why, reason="settings_changed", metrics=means)
        changes = {
            name: paired.difference(new[name].tolist(), old[name].tolist()) for name in shared
        }
        gates, margin = {name: changes[name] for name in gated}, self.options.max_drop
        metrics = means | {f"{name}_change": change.mean for name, change in changes.items()}
        metrics["drop"] = max(0, *(-change.mean - change.reach for change in gates.values()))
        metrics["unseen_drop"] = max(0, *(-change.mean + change.reach for change in gates.values()))
        metrics["detectable_drop"] = margin + max(change.reach for change in gates.values())

        def told(names: Iterable[str]) -> str:
            return "; ".join(
                f"{name.replace('_', ' ')} {means[name]:.3f} ({gates[name].mean:+.3f} ± "
                f"{gates[name].reach:.3f})"
                for name in names
            )

        better = [name for name, change in gates.items() if change.mean - change.reach > RAISE_BY]
        worse = [name for name, change in gates.items() if -change.mean - change.reach > margin]
        reach = f"These {self.seen} images can show a drop of {metrics['detectable_drop']:.3f}."
        if any(change.mean < -margin for change in gates.values()):
            verdict = "lower, but within chance of"
        elif any(change.mean + change.reach < 0 for change in gates.values()):
            verdict = "lower, but within the margin of"
        else:
            verdict = "better than" if better else "no worse than"
        limits = {
            name: limit
            for name, limit in self.options.limits().items()
            if name != "max_unseen_drop"
        }
        causes = (f"Worse than the baseline: {told(worse)}.",) if worse else ()
        result = self.judge(
            None, metrics, limits, f"{verdict} the baseline: {told(gates)}", causes=(*causes, reach)
        )
        if result.ok and metrics["unseen_drop"] > self.options.max_unseen_drop:
            why = (
                f"too few images: they cannot rule out a drop of {metrics['unseen_drop']:.2f} "
                f"({told(gates)}); add more"
            )
            return result.model_copy(
                update={"status": "error", "reason": "too_few_images", "finding": why}
            )
        return result

    def _offer(
        self,
        policy: RecordingPolicy,
        verdict: Result,
        basis: Mapping[str, Any],
        new: Arrays,
        old: Arrays,
        summary: str,
    ) -> None:
        raised = {n for n in new if n not in old or new[n].mean() > old[n].mean() + RAISE_BY}
        if not policy.wants(verdict, improved=not raised.isdisjoint(self.gates())):
            return
        if verdict.status == "pass" and not policy.force:
            # Each score keeps its best, so that many small drops cannot add up unseen.
            new = {name: values if name in raised else old[name] for name, values in new.items()}
        goldens, origin = self.context.goldens, self.context.origin(self.model.canary)
        means = {name: round(fmean(values.tolist()), 4) for name, values in new.items()}
        entry = goldens.entry(self.spec.name, ALL_IMAGES)
        finding = "" if entry else f"recorded {summary}"
        if entry and verdict.status == "stale":  # no comparison can vouch for the new baseline
            before = entry.data.get("means", {})
            both = (name for name in self.gates() if name in before and name in means)
            moves = ", ".join(f"{name} {before[name]:.3f} to {means[name]:.3f}" for name in both)
            finding = f"{verdict.finding}; it starts afresh: {moves}"
        files = {"scores": goldens.add_file(file_name(self.spec.name), new)}
        staged = GoldenEntry(origin=origin.key, data={"basis": basis, "means": means}, files=files)
        policy.stage(verdict, staged, origin, finding)
