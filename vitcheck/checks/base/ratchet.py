"""The life cycle of a ratchet: stored per-image scores that a later model must not fall below."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from vitcheck.checks.base.check import Batch, Check
from vitcheck.checks.diagnosis import inputs
from vitcheck.errors import GoldenError
from vitcheck.files.storage import file_digest
from vitcheck.golden import ALL_IMAGES, GoldenEntry, baseline, legacy
from vitcheck.golden.baseline import SIMILAR_SHARE, ImageScores, PairedScores
from vitcheck.golden.policy import RecordingPolicy
from vitcheck.results import Result
from vitcheck.scoring import metric, paired
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe
from vitcheck.spec.options import Fraction, Options

MIN_IMAGES = 16
RAISE_BY = 0.002
"""A smaller gain may be rounding, and would rewrite the baseline at every `record`."""


class RatchetOptions(Options):
    max_drop: Fraction = 0.02
    """The margin: a score fails when it is worse by more than this with 99% confidence."""
    max_unseen_drop: Annotated[float, Field(gt=0, le=1)] = 0.2
    """If the images cannot rule out a drop this large, that is an error and not a pass."""


_METRICS = (
    Metric(
        "drop", "How far a gated score has fallen below its baseline at least, with 99% confidence."
    ),
    Metric(
        "unseen_drop",
        "The largest fall below the baseline that these images cannot rule out. More "
        "images lower it.",
    ),
    Metric(
        "detectable_drop",
        "How far a score must fall to fail on these images: max_drop plus the uncertainty.",
    ),
)
R = TypeVar("R", bound=RatchetOptions)


@dataclass(frozen=True)
class _Outcome:
    verdict: Result
    kept: dict[str, ImageScores] | None = None
    """What a `record` without --force stores; None where the baseline stays as it is."""


class RatchetCheck(Check[R]):
    """A subclass collects named `scores`, each with one value an image.

    A score from `update` depends on its image alone, and one from `compute` on the others too.
    """

    kind = "ratchet"
    per_image = False
    annotations: ClassVar[Collection[str]] = ("classes", "masks")
    """The keys of `basis` that digest labels and masks, and so change with the images."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.metrics = (*(each for each in cls.metrics if each not in _METRICS), *_METRICS)

    def start(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)
        self.scored: dict[str, list[str]] = defaultdict(list)
        """The ids of the images behind a score, in order, where those are not all of them."""
        self.exact: dict[str, float] = {}
        """Metrics besides the scores' means, or in their place."""
        self.digests: dict[str, str] = {}
        """Each image's SHA-256 by its id, in the order seen."""
        self.finite = True
        self._pixels: dict[str, str] = {}
        self.seen = 0

    def update(self, batch: Batch) -> None:
        raise NotImplementedError

    def compute(self) -> None:
        """Add the scores that need all the images."""

    def gates(self) -> Collection[str]:
        return self.scores.keys()

    def limits(self) -> dict[str, float]:
        return self.options.limits()

    def summary(self, means: Mapping[str, float]) -> str:
        """The finding of a model that keeps its floors."""
        gated = (name for name in self.gates() if name in means)
        return ", ".join(f"{self.called(name)} {means[name]:.3f}" for name in gated)

    def annotation(self, probe: Probe) -> str:
        """An image's labels, as part of its identity in a stored baseline."""
        basis = self.basis()
        mask = file_digest(probe.mask) if probe.mask and "masks" in basis else ""
        return f"{probe.expect if 'classes' in basis else ()!a} {mask}"

    def basis(self) -> dict[str, Any]:
        """Whatever, besides the images and the size, makes two runs' scores comparable."""
        return {}

    def changes(self, before: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        """More metrics, from each gated score's values in the baseline by image id."""
        return {}

    def stored(self) -> dict[str, Any]:
        """What else its baseline keeps."""
        return {}

    def feed(self, batch: Batch) -> Iterable[Result]:
        for probe, pixels in zip(batch.probes, batch.views[0].host_pixels, strict=True):
            self._pixels[probe.id] = inputs.digest(pixels)
        self.digests |= {p.id: d for p, d in zip(batch.probes, batch.digests, strict=True)}
        self.seen += len(batch.probes)
        self.finite = self.finite and all(bool(view.outputs.finite().all()) for view in batch.views)
        if self.finite:
            self.update(batch)
        return ()

    def finish(self) -> Iterable[Result]:
        if not self.finite:
            return [self.not_finite(None)]
        self._independent = {name for name, values in self.scores.items() if values}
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
        summary = self.summary(means)
        floor = self.judge(None, means, self.limits(), summary)
        if self.context.mode == "score" or self.spec.kind == "absolute":
            return [floor]
        files = self.files or self.digests
        if any(probe.id not in files for probe in self.spec.probes):
            why = "some images could not be read, and a baseline applies only to all of them"
            return [self.result(None, "error", why, reason="unreadable_image", metrics=means)]
        fewest = min((len(scores[name]) for name in gated), default=self.seen)
        if fewest < MIN_IMAGES:
            once = " (copies count once)" if self.spec.copies else ""
            why = (
                f"{fewest} images{once} are too few to tell a worse model from chance; give "
                f"{self.spec.name} at least {MIN_IMAGES}, and 48 or more to see small drops"
            )
            return [self.result(None, "error", why, reason="too_few_images", metrics=means)]

        images = hashlib.sha256("".join(files.values()).encode()).hexdigest()
        basis = {"images": images, "size": self.model.recipe.size, **self.basis()}
        basis |= {"width": self.model.recipe.width} if self.model.recipe.width else {}
        known = self._identities()
        new = {name: self._with_images(name, values, known) for name, values in scores.items()}
        entry = self.context.goldens.entry(self.spec.name, ALL_IMAGES)
        if entry is None:
            causes = (f"It scores {summary}.",)
            outcome = _Outcome(self.without_golden(None, metrics=means, causes=causes), new)
        elif "basis" not in entry.data or "scores" not in entry.files:
            outcome = _Outcome(self.incomplete(None, metrics=means))
        else:
            try:
                old = self._stored(entry, basis, known)
                outcome = self._against(entry, basis, new, old, means)
            except GoldenError as error:
                damaged = self.result(None, "error", str(error), reason="damaged_golden")
                outcome = _Outcome(damaged.model_copy(update={"metrics": floor.metrics}))
        if not floor.ok and outcome.verdict.status not in ("fail", "error"):
            outcome = _Outcome(floor)
        if policy := self.context.recording:
            self._offer(policy, outcome, basis, new, summary)
        verdict = outcome.verdict
        if entry and (checkpoint := entry.data.get("checkpoint")) and not policy:
            said = f"baseline is from {checkpoint}"
            passed = {"finding": f"{verdict.finding}; the {said}"}
            verdict = verdict.model_copy(
                update=passed if verdict.ok else {"causes": (*verdict.causes, f"The {said}.")}
            )
        return [verdict]

    def _identities(self) -> dict[str, baseline.Identity]:
        """By id, for each image that it was given."""
        return {
            p.id: baseline.identity(self.digests[p.id], self._pixels[p.id], self.annotation(p))
            for p in self.spec.probes
            if p.id in self.digests
        }

    def _with_images(
        self, name: str, values: Any, known: Mapping[str, baseline.Identity]
    ) -> ImageScores:
        scored = self.scored.get(name) or list(self.digests)
        if len(scored) != len(values) or not known.keys() >= set(scored):
            return ImageScores(values, None)
        others = [] if name in self._independent else sorted(known.keys() - set(scored))
        return ImageScores(values, [known[image] for image in (*scored, *others)])

    def _stored(
        self, entry: GoldenEntry, basis: Mapping[str, Any], known: Mapping[str, baseline.Identity]
    ) -> dict[str, ImageScores]:
        old = baseline.read(self.context.goldens, entry)
        if any(basis.get(key) != entry.data["basis"].get(key) for key in self._image_keys):
            return old
        return {name: legacy.with_images(each, [*self.files], known) for name, each in old.items()}

    def _sign(self, name: str) -> int:
        declared = metric.of_check(self.spec.name).get(name)
        return declared.sign if declared else 1

    @property
    def _image_keys(self) -> set[str]:
        return {"images", *self.annotations}

    def _against(
        self,
        entry: GoldenEntry,
        basis: Mapping[str, Any],
        new: dict[str, ImageScores],
        old: dict[str, ImageScores],
        means: dict[str, float],
    ) -> _Outcome:
        """Compare on the images in common, or say why only --force can replace the baseline."""
        then, gated = entry.data["basis"], [name for name in self.gates() if name in new]
        changed = {key for key in basis.keys() | then.keys() if basis.get(key) != then.get(key)}
        same_images = changed.isdisjoint(self._image_keys)
        found = {
            name: PairedScores.of(new[name], old[name], self._sign(name), same_images=same_images)
            for name in new
            if name in old
        }
        pairs = {n: p for n, p in found.items() if len(p.rows) >= (MIN_IMAGES if n in gated else 2)}
        before = entry.data.get("means", {})
        moves = "; ".join(
            f"{self.called(name)} from {before[name]:.3f} to {new[name].mean:.3f}"
            for name in gated
            if name in before
        )

        def stale(why: str, *, force: bool = True) -> Result:
            causes = [f"A new baseline would move {moves}."] if moves and force else []
            return self.result(
                None,
                "stale",
                why,
                reason="settings_changed",
                metrics=means,
                causes=causes,
                needs_force=force,
            )

        if settings := changed - self._image_keys:
            what = " and ".join(sorted(settings))
            return _Outcome(
                stale(f"the baseline's {what} changed, so the scores cannot be compared")
            )

        # Among many other images, a score such as k-NN accuracy moves with no change of model.
        altered = [name for name in gated if name in pairs and pairs[name].shared < SIMILAR_SHARE]
        unlike = [name for name in altered if name not in self._independent]
        alone = [pairs[name] for name in gated if name in pairs and name in self._independent]
        # Where every single image scores as before, whatever else moved is the images' doing.
        same_model = bool(alone) and all(pair.distance < RAISE_BY for pair in alone)
        regrouped = {name for name, pair in pairs.items() if pair.new.images != pair.old.images}
        left_out = regrouped - self._independent if same_model else set(unlike)
        compared = [name for name in gated if name in pairs and name not in left_out]
        lost = [name for name in gated if name in old and name not in pairs]
        what = " and ".join(sorted(changed)) or "images"
        incomparable = stale(f"the baseline's {what} changed too much to compare the scores")
        if not changed and not lost:
            incomparable = stale(f"the baseline has no {' or '.join(gated)}")
        elif any(old[name].images is None for name in lost):
            incomparable = stale(
                f"the baseline's {what} changed before any `record` listed its images, so the "
                "scores cannot be compared"
            )
        if not compared:
            return _Outcome(incomparable)
        verdict = self._compare(
            {n: p for n, p in pairs.items() if n not in left_out}, compared, means
        )
        if not verdict.ok:
            causes = (*verdict.causes, *self._other_version(entry))
            return _Outcome(verdict.model_copy(update={"causes": causes}))
        if lost or (not same_model and any(self._is_worse(pairs[name]) for name in unlike)):
            return _Outcome(incomparable)
        if altered:
            common = min(len(pairs[name].rows) for name in altered)
            without = f", without {' and '.join(unlike)}" if unlike else ""
            caveat = (
                f"{self.spec.name} of {verdict.model} was compared only on the {common} images in "
                f"common with its baseline{without} (`vitcheck record --force` starts a new one)"
            )
            return _Outcome(verdict.model_copy(update={"caveat": caveat}))

        kept = new | {name: pair.best(RAISE_BY) for name, pair in pairs.items()}
        if lacking := [name for name in gated if name not in old]:
            return _Outcome(stale(f"the baseline has no {' or '.join(lacking)}", force=False), kept)
        raised = any(pairs[name].gain > RAISE_BY for name in gated)
        listed = baseline.read(self.context.goldens, entry)
        other_images = any(
            set(kept[name].images or ()) != set(listed[name].images or ()) for name in gated
        )
        return _Outcome(verdict, kept if raised or other_images else None)

    def _other_version(self, entry: GoldenEntry) -> list[str]:
        """A later vitcheck may read a model more rightly, and so score it differently."""
        goldens = self.context.goldens
        now = self.model.libraries
        then = goldens.origin(entry).libraries if goldens.has_origin(entry) else now
        if then.get("vitcheck") in (None, now["vitcheck"]):
            return legacy.unlisted_version(then, now)
        return [f"vitcheck went from {then['vitcheck']} to {now['vitcheck']}."]

    def _is_worse(self, pair: PairedScores) -> bool:
        change = paired.difference(pair.now, pair.before, pair.sign)
        return -change.mean - change.reach > self.options.max_drop

    def _compare(
        self, pairs: Mapping[str, PairedScores], gated: list[str], means: dict[str, float]
    ) -> Result:
        # A stored score is taken to be as noisy as this run's.
        noise = {name: 2**0.5 * means.get(f"{name}_noise", 0) for name in pairs}
        changes = {
            n: paired.difference(p.now, p.before, p.sign, noise[n]) for n, p in pairs.items()
        }
        gates, margin = {name: changes[name] for name in gated}, self.options.max_drop
        sure = {name: -change.mean - change.reach for name, change in gates.items()}
        metrics = means | {f"{n}_change": pairs[n].sign * c.mean for n, c in changes.items()}
        metrics["drop"] = max(0, *sure.values())
        metrics["unseen_drop"] = max(0, *(-change.mean + change.reach for change in gates.values()))
        metrics["detectable_drop"] = margin + max(change.reach for change in gates.values())
        ids = {name: self.scored.get(name) or list(self.digests) for name in gated}
        metrics |= self.changes(
            {
                name: {
                    ids[name][row]: then
                    for row, then in zip(pairs[name].rows, pairs[name].before, strict=True)
                }
                for name in gated
            }
        )
        count = max(len(pairs[name].rows) for name in gated)
        partly = any(pairs[name].shared < 1 for name in gated)
        common = f" on the {count} images in common" if partly else ""

        def figure(name: str) -> str:
            moved = f"{metrics[f'{name}_change']:+.3f} ± {gates[name].reach:.3f}"
            drop = f", a drop of at least {sure[name]:.3g}" if sure[name] > margin else ""
            return f"{self.called(name)} {means[name]:.3f} ({moved}{drop})"

        def told(names: Iterable[str]) -> str:
            figures = "; ".join(map(figure, names))
            return f"{figures}; ± is a one-sided {paired.CONFIDENCE:.0%} bound"

        lower = [name for name, change in gates.items() if change.mean < -margin]
        if any(sure[name] > 0 for name in lower):
            verdict = f"lower than the baseline, though not surely by more than {margin:g}"
        elif lower:
            verdict = "lower, but within chance of the baseline"
        elif metrics["drop"] > 0:
            verdict = "lower, but within the margin of the baseline"
        elif any(change.mean - change.reach > RAISE_BY for change in gates.values()):
            verdict = "better than the baseline"
        else:
            verdict = "no worse than the baseline"
        limits = {k: v for k, v in self.limits().items() if k != "max_unseen_drop"}
        worse = [name for name in gates if sure[name] > margin]
        causes = (
            *([f"Worse than the baseline{common}: {told(worse)}."] if worse else []),
            f"With {count} images, a score must fall by about {metrics['detectable_drop']:.3f} to "
            f"fail: max_drop ({margin:g}) plus the uncertainty of the comparison.",
        )
        result = self.judge(
            None,
            metrics,
            limits,
            f"{verdict}{common and ',' + common}: {told(gates)}",
            causes=causes,
        )
        if result.ok and metrics["unseen_drop"] > self.options.max_unseen_drop:
            why = (
                f"too few images: they cannot rule out a drop of {metrics['unseen_drop']:.2f} "
                f"from the baseline, and max_unseen_drop allows {self.options.max_unseen_drop:g} "
                f"({told(gates)}); add more images"
            )
            return result.overruled("error", "too_few_images", why)
        if result.ok and lower:
            name = min(lower, key=lambda name: gates[name].mean)
            caveat = (
                f"{self.called(name)} of {result.model} is {-gates[name].mean:.3f} below its "
                "baseline, on too few images to fail it"
            )
            return result.model_copy(update={"caveat": caveat})
        return result

    def _offer(
        self,
        policy: RecordingPolicy,
        outcome: _Outcome,
        basis: Mapping[str, Any],
        new: dict[str, ImageScores],
        summary: str,
    ) -> None:
        verdict, kept = outcome.verdict, new if policy.force else outcome.kept
        if not policy.wants(verdict, improved=kept is not None) or kept is None:
            return
        goldens, origin = self.context.goldens, self.context.origin(self.model.canary)
        means = {name: round(each.mean, 4) for name, each in kept.items()}
        finding = "" if goldens.entry(self.spec.name, ALL_IMAGES) else f"recorded {summary}"
        if verdict.status == "stale":
            finding = f"{verdict.finding}; recorded {summary}"
        files = baseline.add_files(goldens, self.spec.name, kept)
        data: dict[str, Any] = {"basis": basis, "means": means, **self.stored()}
        path, step = self.model.checkpoint
        if path:  # a golden is committed, so it holds no path of this machine
            name = Path(path).name if Path(path).is_absolute() else path
            data["checkpoint"] = name if step is None else f"{name} (step {step})"
        staged = GoldenEntry(origin=origin.key, data=data, files=files)
        policy.stage(verdict, staged, origin, finding)
