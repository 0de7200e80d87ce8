"""`teacher`: agreement with another model, of any width and patch size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field

from vitcheck.checks.base.check import Batch, Check, rows_of
from vitcheck.checks.support import pairs, pictures
from vitcheck.core.options import Fraction, Options, Text
from vitcheck.data.images import View
from vitcheck.metrics import pca, similarity
from vitcheck.metrics.basics import resample
from vitcheck.metrics.ssim import ssim
from vitcheck.results import Evidence, Result

# Measured in docs/scores.md. The other scores gate only on request.
MIN_CONTENT_CKA = 0.2
MIN_CONTENT_CKA_COARSE = 0.28
"""Below 10 patches a side, an untrained network scores more."""


class TeacherOptions(Options):
    model: Text
    """Another model of the suite."""
    min_content_cka: Annotated[float, Field(ge=-1, le=1)] | None = None
    min_similarity_agreement: Fraction | None = None
    min_cka: Fraction | None = None
    min_neighbour_overlap: Fraction | None = None
    min_ssim: Fraction | None = None


class TeacherCheck(Check[TeacherOptions]):
    Settings = TeacherOptions
    order = 6
    ranks_by = ("similarity_agreement", "content_cka", "cka")
    per_image = False
    needs = "features"

    @classmethod
    def teacher_of(cls, options: TeacherOptions, checks: Mapping[str, Mapping[str, Any]]) -> str:
        return options.model

    def start(self) -> None:
        self.rows: list[dict[str, float]] = []
        self.pooled = similarity.PooledCka()
        self.overlap = pairs.GroupScorer(len(self.spec.probes), similarity.neighbour_overlap)
        self.worst: tuple[float, str, Evidence] | None = None
        self.finite = True
        self.floor = MIN_CONTENT_CKA

    def views(self) -> Sequence[View]:
        assert self.teacher is not None
        return [pairs.teachers_region(self.model.recipe, self.teacher)]

    def feed(self, batch: Batch) -> Iterable[Result]:
        assert batch.teacher is not None
        self.finite = self.finite and bool(batch.outputs.finite().all())
        if not self.finite:
            return ()
        pair = pairs.StudentTeacherPatches.of(batch.views[0], batch.teacher)
        self.floor = MIN_CONTENT_CKA if min(pair.grid) >= 10 else MIN_CONTENT_CKA_COARSE
        target = pca.draw(pair.teacher, pca.fit(pair.teacher))
        drawn = pca.aligned(pair.student, target)
        rows = rows_of({**pair.scores(self.model.canary), "ssim": ssim(drawn, target, pair.grid)})
        self.rows += rows
        self.pooled.add(pair.student, pair.teacher)
        coarse = pairs.capped(pair.grid, 8)
        self.overlap.add(
            resample(pair.student, pair.grid, coarse), resample(pair.teacher, pair.grid, coarse)
        )
        score, row = min((metrics["content_cka"], row) for row, metrics in enumerate(rows))
        if self.worst is None or score < self.worst[0]:
            self.worst = (
                score,
                batch.probes[row].id,
                pictures.side_by_side(target[row], drawn[row], pair.grid),
            )
        return ()

    def finish(self) -> Iterable[Result]:
        if not self.finite or self.worst is None:
            return [self.not_finite(None)]
        metrics = {
            "cka": self.pooled.value(),
            **{name: fmean(row[name] for row in self.rows) for name in self.rows[0]},
        }
        if overlaps := self.overlap.scores():
            metrics["neighbour_overlap"] = fmean(overlaps)
        elif self.options.min_neighbour_overlap is not None:
            return [
                self.result(
                    None,
                    "error",
                    "neighbour_overlap needs at least two images",
                    reason="too_few_images",
                )
            ]
        name = self.options.model
        summary = f"against {name}: " + ", ".join(
            f"{key.replace('_', ' ')} {value:.2f}" for key, value in metrics.items()
        )
        result = self.judge(
            None,
            metrics,
            {"min_content_cka": self.floor} | self.options.limits(),
            summary,
            evidence=self.worst[2],
        )
        if result.ok:
            return [result]
        cause = f"It agrees with {name} less than the suite asks."
        if metrics["content_cka"] < self.floor:
            cause = (
                f"It agrees with {name} as little as an untrained (random) network would: one of "
                "the two has learnt little, or is not loaded."
            )
        causes = (cause, f"The maps show its worst image, {self.worst[1]}.")
        return [result.model_copy(update={"causes": causes})]
