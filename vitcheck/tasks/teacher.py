"""`teacher`: fidelity to another model, of any width and patch size."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field

from vitcheck.checks.base.check import Batch, rows_of
from vitcheck.core.options import Fraction, Text
from vitcheck.core.spec import Probe
from vitcheck.data import duplicates
from vitcheck.data.images import View
from vitcheck.features.store import FeatureStore
from vitcheck.lazy import torch
from vitcheck.metrics import fidelity, pca, similarity
from vitcheck.metrics.basics import resample
from vitcheck.metrics.ssim import ssim
from vitcheck.pictures import maps, thumbnails
from vitcheck.results import Example, Kind, Result, Thumbnail
from vitcheck.scoring.metric import Metric
from vitcheck.tasks import _patch_pairs as pairs
from vitcheck.tasks._fidelity_verdict import FidelityVerdict
from vitcheck.tasks.base.task import Task, TaskOptions

# Measured in docs/scores.md. The other scores gate only on request.
MIN_CONTENT_CKA = 0.2
MIN_CONTENT_CKA_COARSE = 0.28
"""Below 10 patches a side, an untrained network scores more."""
SAMPLED_IMAGES = 32
"""`cka`, `ssim` and `neighbour_overlap` come from this many, evenly spread, unless they gate."""


class TeacherOptions(TaskOptions):
    model: Text
    """Another model of the suite."""
    min_image_fidelity: Fraction | None = None
    """By default a student fails only where it is clearly broken."""
    min_patch_fidelity: Fraction | None = None
    """No default: a sound convolutional network's coarse grid scores low."""
    min_content_cka: Annotated[float, Field(ge=-1, le=1)] | None = None
    min_similarity_agreement: Fraction | None = None
    min_cka: Fraction | None = None
    min_neighbour_overlap: Fraction | None = None
    min_ssim: Fraction | None = None


class TeacherTask(Task[TeacherOptions]):
    Settings = TeacherOptions
    order = 6
    metrics = (
        *pairs.METRICS,
        Metric(
            "image_fidelity",
            "Whether the model finds the same images alike as the teacher does: 0 is no better "
            "than raw pixels, 1 matches the teacher.",
            title="image fidelity",
            key="image_fidelity",
            relative=True,
            priority=30,
        ),
        Metric(
            "patch_fidelity",
            "Whether the model finds the same patches alike as the teacher does, from 0 to 1. A"
            " coarser patch grid lowers it.",
            title="patch fidelity",
            key="patch_fidelity",
            relative=True,
            any_architecture=False,
        ),
        Metric(
            "mean_patch_fidelity",
            "Image fidelity measured on the mean of the patches, for a model whose CLS token is"
            " poor.",
            title="mean-patch fidelity",
            key="mean_patch_fidelity",
            relative=True,
        ),
        Metric("distinct_images", "How many images were scored; near-duplicates count once."),
        Metric(
            "cka",
            "Similarity (centred kernel alignment) of the patch features to the teacher's; 1 is"
            " the same up to a rotation.",
            title="CKA",
            column=False,
            relative=True,
            any_architecture=False,
            priority=42,
        ),
        Metric(
            "neighbour_overlap",
            "Share of a patch's 10 nearest patches in other images that the teacher picks too.",
        ),
        Metric("ssim", "Structural similarity of the PCA map to the teacher's; 1 is identical."),
    )
    ranks_by = ("image_fidelity", "content_cka", "similarity_agreement", "cka")
    needs = "features"

    @classmethod
    def teacher_of(cls, options: TeacherOptions, checks: Mapping[str, Mapping[str, Any]]) -> str:
        return options.model

    @classmethod
    def kind_of(cls, options: TeacherOptions) -> Kind:
        """It has floors by default."""
        return "ratchet" if options.ratchet else "absolute"

    def start(self) -> None:
        super().start()
        self.pooled = similarity.PooledCka()
        self.ssims: list[torch.Tensor] = []
        total, limits = len(self.spec.probes), self.options.limits()
        spread = {index * total // SAMPLED_IMAGES for index in range(SAMPLED_IMAGES)}
        self.sampled = {
            name: range(total) if f"min_{name}" in limits else spread
            for name in ("cka", "ssim", "neighbour_overlap")
        }
        """The positions of the images behind each of those scores."""
        self.overlap = pairs.GroupScorer(
            len(self.sampled["neighbour_overlap"]), similarity.neighbour_overlap
        )
        self.worst: tuple[float, str, pairs.StudentTeacherPatches] | None = None
        self.store = FeatureStore()
        self.probes: list[Probe] = []
        self.fingerprints: list[duplicates.Fingerprint] = []
        self.floor = MIN_CONTENT_CKA

    def views(self) -> Sequence[View]:
        assert self.teacher is not None
        return [pairs.teachers_region(self.model.recipe, self.teacher)]

    def update(self, batch: Batch) -> None:
        assert batch.teacher is not None
        pixels, first, total = batch.views[0].pixels, len(self.probes), len(self.spec.probes)
        kept = fidelity.sample(batch.outputs, batch.teacher, pixels, first=first, total=total)
        self.store.add([probe.id for probe in batch.probes], kept._asdict())
        self.probes += batch.probes
        self.fingerprints += [image.fingerprint for image in batch.images]
        pair = pairs.StudentTeacherPatches.of(batch.views[0], batch.teacher)
        self.floor = MIN_CONTENT_CKA if min(pair.grid) >= 10 else MIN_CONTENT_CKA_COARSE
        rows = rows_of(pair.scores(self.model.canary))
        for name in rows[0]:
            self.scores[name] += [row[name] for row in rows]
        for name, positions in self.sampled.items():
            if chosen := [row for row in range(len(rows)) if first + row in positions]:
                self._add_sampled(name, pair.take(chosen))
        score, row = min((metrics["content_cka"], row) for row, metrics in enumerate(rows))
        if self.worst is None or score < self.worst[0]:
            self.worst = score, batch.probes[row].id, pair.take([row])

    def _add_sampled(self, name: str, pair: pairs.StudentTeacherPatches) -> None:
        if name == "cka":
            self.pooled.add(pair.student, pair.teacher)
        elif name == "ssim":
            self.ssims.append(ssim(*_maps(pair), pair.grid))
        else:
            coarse = pairs.capped(pair.grid, 8)
            self.overlap.add(
                *(resample(x, pair.grid, coarse) for x in (pair.student, pair.teacher))
            )

    def gates(self) -> Collection[str]:
        return "image_fidelity", "content_cka"

    def basis(self) -> dict[str, Any]:
        assert self.teacher is not None
        return {"teacher": f"{self.teacher.weights_sha256}, {self.teacher.recipe}"}

    def compute(self) -> None:
        self.exact |= {"cka": self.pooled.value(), "ssim": fmean(torch.cat(self.ssims).tolist())}
        if overlaps := self.overlap.scores():
            self.exact["neighbour_overlap"] = fmean(overlaps)
        firsts = duplicates.near_copies(tuple(self.fingerprints))
        self.distinct = [self.probes[position] for position in sorted(set(firsts))]
        ids = [probe.id for probe in self.distinct]
        kept = fidelity.FidelitySample(**self.store.get(ids, self.model.device))
        self.found = fidelity.measure(kept, ids)
        self.quality = FidelityVerdict(self.found, self.options.limits(), self.model.spec.name)
        for name, score in self.quality.scores.items():
            self.put(name, score)
            self.exact["distinct_images"] = len(ids)

    def limits(self) -> dict[str, float]:
        return {"min_content_cka": self.floor} | self.quality.default_limits | super().limits()

    def summary(self, means: Mapping[str, float]) -> str:
        agreement = f"content_cka {means['content_cka']:.2f}"
        return f"compared with {self.options.model}: {self.quality.summary}; {agreement}"

    def explain(self, verdict: Result) -> Result:
        assert self.worst is not None
        target, drawn = _maps(self.worst[2])
        evidence = maps.side_by_side(target[0], drawn[0], self.worst[2].grid)
        if self.context.pictures:
            examples = tuple(map(self._example, self.found.worst))
            evidence = evidence.model_copy(update={"examples": examples})
        verdict = verdict.model_copy(update={"evidence": evidence})
        unmeasured = self.quality.unmeasured_limit
        if self.options.min_neighbour_overlap is not None and "neighbour_overlap" not in self.exact:
            unmeasured = "neighbour_overlap needs at least two images"
        if verdict.ok and unmeasured:
            return verdict.overruled("error", "too_few_images", unmeasured)
        if verdict.status != "fail":
            return verdict.model_copy(update={"caveat": verdict.caveat or self.quality.caveat})
        name = self.options.model
        cause = f"It agrees with {name} less than the suite requires."
        if fmean(self.scores["content_cka"]) < self.floor:
            cause = (
                f"It agrees with {name} as little as an untrained (random) network would: one of "
                "the two has learnt little, or is not loaded."
            )
        elif self.found.band == "broken":
            cause = (
                f"The images that it finds alike are mostly not those that {name} does. Students "
                "that score this low keep little of their teacher's accuracy."
            )
        causes = (cause, *verdict.causes, f"The maps show its worst image, {self.worst[1]}.")
        return verdict.model_copy(update={"causes": causes})

    def _example(self, worst: fidelity.WorstImage) -> Example:
        def photos(*positions: int) -> tuple[Thumbnail, ...]:
            shown = (self.distinct[position] for position in positions)
            return tuple(thumbnails.photo(each.path, self.model.recipe, each.id) for each in shown)

        rows = {
            "image": photos(worst.image),
            "nearest for the teacher": photos(*worst.teacher),
            "nearest for the student": photos(*worst.student),
        }
        return Example(image=self.distinct[worst.image].id, rows=rows)


def _maps(pair: pairs.StudentTeacherPatches) -> tuple[torch.Tensor, torch.Tensor]:
    """The teacher's PCA maps, and the student's in the same colours."""
    target = pca.draw(pair.teacher, pca.fit(pair.teacher))
    return target, pca.aligned(pair.student, target)
