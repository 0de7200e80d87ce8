"""`quality`: label-free scores that a later checkpoint must not fall below."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal

from PIL import Image
from pydantic import Field

from vitcheck.checks.base.check import Batch, rows_of
from vitcheck.data import images
from vitcheck.data.images import View
from vitcheck.errors import ImageError, UsageError
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.metrics import dense, health
from vitcheck.metrics.basics import patch_colours, resample
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe
from vitcheck.spec.options import Images, Text
from vitcheck.tasks import _patch_pairs as pairs
from vitcheck.tasks.base.task import Task, TaskOptions, named_teacher

Score = Literal[
    "place_match",
    "image_match",
    "content_cka",
    "similarity_agreement",
    "rank_share",
    "coherence",
    "inlier_share",
    "mask_separation",
    "boundary_sharpness",
]

# Those that track labelled k-NN accuracy, as measured in docs/evidence.md.
GATES: tuple[Score, ...] = ("place_match", "image_match", "content_cka", "similarity_agreement")

ZOOM: dense.Box = (0.08, 0.21, 0.7)
"""Off centre and no whole number of patches, so that position alone finds nothing."""


def zoomed_and_recoloured(image: Image.Image) -> Image.Image:
    top, left = ZOOM[0] * image.height, ZOOM[1] * image.width
    box = (left, top, left + ZOOM[2] * image.width, top + ZOOM[2] * image.height)
    hue, saturation, value = (
        image.resize(image.size, Image.Resampling.BICUBIC, box).convert("HSV").split()
    )
    # The gamma recolours grey images too, which have no hue to turn.
    shifted = (
        hue.point(lambda level: (level + 51) % 256),
        saturation,
        value.point(lambda level: round(255 * (level / 255) ** 0.7)),
    )
    return Image.merge("HSV", shifted).convert("RGB")


class QualityOptions(TaskOptions):
    images: Images | None = None
    """Its own images, in place of the model's: it wants 48 or more that were not trained on."""
    teacher: Text | None = None
    """By default the model of the `teacher` check, if there is one."""
    gate: Annotated[list[Score], Field(min_length=1)] | None = None
    """The scores that can fail. The others are only reported."""


class QualityTask(Task[QualityOptions]):
    Settings = QualityOptions
    order = 7
    metrics = (
        *pairs.METRICS,
        Metric(
            "coherence",
            "Mean cosine between adjacent patches; near 0, the grid is noise or scrambled.",
        ),
        Metric(
            "place_match",
            "Share of the patches of a zoomed, recoloured copy whose nearest patch in the "
            "original is at the right place.",
            title="place match",
            any_architecture=False,
            priority=51,
        ),
        Metric(
            "image_match",
            "Share of the patches of a zoomed, recoloured copy whose nearest patch, among about"
            " 16 images, is in the right image.",
            title="image match",
            any_architecture=False,
            priority=50,
        ),
        Metric(
            "rank_share",
            "Effective rank of the patch features, as a share of the highest possible.",
        ),
        Metric("inlier_share", "Share of patches whose norm is at most three times the median."),
        Metric(
            "mask_separation",
            "How well the features tell the mask's object from the background; 0.5 is chance.",
        ),
        Metric(
            "boundary_sharpness",
            "Share of the change from object to background that happens right at the mask's edge.",
        ),
    )
    ranks_by = GATES
    needs = "features"

    @classmethod
    def teacher_of(
        cls, options: QualityOptions, checks: Mapping[str, Mapping[str, Any]]
    ) -> str | None:
        return named_teacher(options.teacher, checks)

    def start(self) -> None:
        super().start()
        self.groups = pairs.GroupScorer(len(self.spec.probes), dense.finds_image)
        self.masks = hashlib.sha256()

    def views(self) -> Sequence[View]:
        own = [self.model.view, View(self.model.recipe, zoomed_and_recoloured)]
        return (
            [*own, pairs.teachers_region(self.model.recipe, self.teacher)] if self.teacher else own
        )

    def gates(self) -> Collection[str]:
        return self.options.gate or GATES

    def basis(self) -> dict[str, Any]:
        teacher = self.teacher and f"{self.teacher.weights_sha256}, {self.teacher.recipe}"
        return {"teacher": teacher, "masks": self.masks.hexdigest()}

    def update(self, batch: Batch) -> None:
        plain, zoomed = batch.views[0].outputs, batch.views[1].outputs
        assert plain.norms is not None
        grid = pairs.capped(plain.grid)
        patches, queries = (resample(each.patches, each.grid, grid) for each in (plain, zoomed))
        columns = {
            "place_match": dense.finds_place(queries, patches, grid, ZOOM),
            **(
                pairs.StudentTeacherPatches.of(batch.views[2], batch.teacher).scores(
                    self.model.canary
                )
                if batch.teacher
                else {}
            ),
            "rank_share": health.effective_rank(plain.patches) / min(plain.patches.shape[1:]),
            "coherence": health.coherence(plain.patches, plain.grid),
            "inlier_share": 1 - health.outliers(plain.norms).float().mean(1),
        }
        for row in rows_of(columns):
            for name, value in row.items():
                self.scores[name].append(value)
        self.groups.add(queries[:, :: max(1, queries.shape[1] // 49) | 1], patches)
        for index, probe in enumerate(batch.probes):
            if probe.mask:
                self._score_mask(probe, plain.take([index]))

    def _score_mask(self, probe: Probe, outputs: Outputs) -> None:
        assert probe.mask is not None
        mask, digest = images.decode(probe.mask, background="black")
        self.masks.update(digest.encode())
        photo = images.read(probe.path, self.model.recipe).layers[0]
        if abs(math.log(mask.width * photo.height / (mask.height * photo.width))) > 0.03:
            raise ImageError(
                f"the mask {probe.mask} is {mask.width} x {mask.height}, which is not the shape "
                f"of its image, {photo.width} x {photo.height}"
            )
        if classes := images.class_count(mask):
            raise ImageError(
                f"the mask {probe.mask} marks {classes} classes, and `mask:` takes one object on "
                "a black background. To score class masks, use the `segmentation` check"
            )
        cover = torch.from_numpy(images.render(images.binary(mask), self.model.view))[None]
        inside = (patch_colours(cover, outputs.grid)[0, :, 0] > 0.5).to(outputs.patches.device)
        separation, sharpness = dense.mask_scores(outputs.patches[0], inside, outputs.grid).tolist()
        if math.isfinite(separation):  # the crop may leave too little of the object or background
            self.scores["mask_separation"].append(separation)
            self.scores["boundary_sharpness"].append(sharpness)
            for name in ("mask_separation", "boundary_sharpness"):
                self.scored[name].append(probe.id)

    def compute(self) -> None:
        self.scores["image_match"] = self.groups.scores()
        if absent := [name for name in self.options.gate or () if not self.scores.get(name)]:
            raise UsageError(
                f"gate: {', '.join(absent)} could not be measured; it needs a teacher, or images "
                "with a mask"
            )
