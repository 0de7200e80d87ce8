"""`teacher`: agreement with another model, of any width and patch size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Annotated, Any

import numpy as np
from PIL import ImageOps
from pydantic import Field

from vitcheck.checks.base.check import Batch, Check, rows_of
from vitcheck.checks.support import pairs, pictures
from vitcheck.checks.support.fidelity_verdict import FidelityVerdict
from vitcheck.core.options import Fraction, Options, Text
from vitcheck.core.spec import Probe
from vitcheck.data import images
from vitcheck.data.images import View
from vitcheck.lazy import torch
from vitcheck.metrics import fidelity, pca, similarity
from vitcheck.metrics.basics import resample
from vitcheck.metrics.ssim import ssim
from vitcheck.results import Example, Result, Thumbnail

# Measured in docs/scores.md. The other scores gate only on request.
MIN_CONTENT_CKA = 0.2
MIN_CONTENT_CKA_COARSE = 0.28
"""Below 10 patches a side, an untrained network scores more."""
SAMPLED_IMAGES = 32
"""`cka`, `ssim` and `neighbour_overlap` come from this many, evenly spread, unless they gate."""


class TeacherOptions(Options):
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


class TeacherCheck(Check[TeacherOptions]):
    Settings = TeacherOptions
    order = 6
    ranks_by = ("image_fidelity", "similarity_agreement", "content_cka", "cka")
    per_image = False
    needs = "features"

    @classmethod
    def teacher_of(cls, options: TeacherOptions, checks: Mapping[str, Mapping[str, Any]]) -> str:
        return options.model

    def start(self) -> None:
        self.rows: list[dict[str, float]] = []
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
        self.samples: list[fidelity.FidelitySample] = []
        self.probes: list[Probe] = []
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
        pixels, first, total = batch.views[0].pixels, len(self.probes), len(self.spec.probes)
        self.samples.append(
            fidelity.sample(batch.outputs, batch.teacher, pixels, first=first, total=total)
        )
        self.probes += batch.probes
        pair = pairs.StudentTeacherPatches.of(batch.views[0], batch.teacher)
        self.floor = MIN_CONTENT_CKA if min(pair.grid) >= 10 else MIN_CONTENT_CKA_COARSE
        rows = rows_of(pair.scores(self.model.canary))
        self.rows += rows
        for name, positions in self.sampled.items():
            if chosen := [row for row in range(len(rows)) if first + row in positions]:
                self._add_sampled(name, pair.take(chosen))
        score, row = min((metrics["content_cka"], row) for row, metrics in enumerate(rows))
        if self.worst is None or score < self.worst[0]:
            self.worst = score, batch.probes[row].id, pair.take([row])
        return ()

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

    def finish(self) -> Iterable[Result]:
        if not self.finite or self.worst is None:
            return [self.not_finite(None)]
        metrics = {
            "cka": self.pooled.value(),
            **{name: fmean(row[name] for row in self.rows) for name in self.rows[0]},
            "ssim": fmean(torch.cat(self.ssims).tolist()),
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
        found = fidelity.measure(fidelity.FidelitySample.join(self.samples))
        quality = FidelityVerdict(found, self.options.limits(), self.model.spec.name)
        per_image = quality.per_image([probe.id for probe in self.probes])
        per_image["content_cka"] = {
            p.id: row["content_cka"] for p, row in zip(self.probes, self.rows, strict=True)
        }
        target, drawn = _maps(self.worst[2])
        evidence = pictures.side_by_side(target[0], drawn[0], self.worst[2].grid)
        if self.context.pictures:
            evidence = evidence.model_copy(
                update={"examples": tuple(map(self._example, found.departures))}
            )
        name = self.options.model
        result = self.judge(
            None,
            quality.metrics | metrics,
            {"min_content_cka": self.floor} | quality.default_limits | self.options.limits(),
            f"compared with {name}: {quality.summary}; content_cka {metrics['content_cka']:.2f}",
            evidence=evidence,
            per_image=per_image,
        )
        if result.ok and quality.unmeasured_limit:
            update = {
                "status": "error",
                "reason": "too_few_images",
                "finding": quality.unmeasured_limit,
            }
            return [result.model_copy(update=update)]
        if result.ok:
            return [result.model_copy(update={"caveat": quality.caveat})]
        cause = f"It agrees with {name} less than the suite requires."
        if metrics["content_cka"] < self.floor:
            cause = (
                f"It agrees with {name} as little as an untrained (random) network would: one of "
                "the two has learnt little, or is not loaded."
            )
        elif found.band == "broken":
            cause = (
                f"The images that it finds alike are mostly not those that {name} does. Students "
                "that score this low keep little of their teacher's accuracy."
            )
        causes = (cause, f"The maps show its worst image, {self.worst[1]}.")
        return [result.model_copy(update={"causes": causes})]

    def _example(self, departure: fidelity.Departure) -> Example:
        def thumbnails(*positions: int) -> tuple[Thumbnail, ...]:
            return tuple(self._thumbnail(self.probes[position]) for position in positions)

        rows = {
            "image": thumbnails(departure.image),
            "nearest for the teacher": thumbnails(*departure.teacher),
            "nearest for the student": thumbnails(*departure.student),
        }
        return Example(image=self.probes[departure.image].id, rows=rows)

    def _thumbnail(self, probe: Probe) -> Thumbnail:
        picture = ImageOps.fit(images.read(probe.path, self.model.recipe).layers[0], (112, 112))
        return Thumbnail(caption=probe.id, content=images.encode(np.asarray(picture), "JPEG"))


def _maps(pair: pairs.StudentTeacherPatches) -> tuple[torch.Tensor, torch.Tensor]:
    """The teacher's PCA maps, and the student's in the same colours."""
    target = pca.draw(pair.teacher, pca.fit(pair.teacher))
    return target, pca.aligned(pair.student, target)
