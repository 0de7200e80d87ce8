"""Scores that set features beside a teacher's, or beside other images'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from vitcheck.checks.base.check import TeacherInfo, ViewBatch
from vitcheck.data.images import View
from vitcheck.inference.outputs import Outputs, take
from vitcheck.lazy import torch
from vitcheck.metrics import similarity
from vitcheck.metrics.basics import patch_colours, resample
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Recipe

MAX_SIDE = 32
"""Patch-to-patch matrices grow with the grid's fourth power, so finer grids are resampled."""
GROUP = 16
METRICS = (
    Metric(
        "content_cka",
        "Similarity (centred kernel alignment) of the patch features to the teacher's, "
        "beyond position and colour: 0 is unrelated, 1 the same.",
        title="content CKA",
        column=False,
        relative=True,
        any_architecture=False,
        priority=40,
    ),
    Metric(
        "similarity_agreement",
        "Correlation between the model's and the teacher's patch-to-patch similarities "
        "within an image; 1 is the same.",
        title="similarity agreement",
        column=False,
        relative=True,
        any_architecture=False,
        priority=41,
    ),
)
"""Those of `StudentTeacherPatches.scores`."""


def teachers_region(own: Recipe, teacher: TeacherInfo) -> View:
    """The part of the image that the teacher sees, at the student's size and normalisation."""
    theirs = teacher.recipe
    alike = theirs.fit == "squash" or Fraction(*own.shape) == Fraction(*theirs.shape)
    recipe = replace(own, fit=theirs.fit, crop_fraction=theirs.crop_fraction)
    return View(recipe, crop_shape=None if alike else theirs.shape)


def capped(grid: tuple[int, int], side: int = MAX_SIDE) -> tuple[int, int]:
    return min(grid[0], side), min(grid[1], side)


@dataclass(frozen=True)
class StudentTeacherPatches:
    """A student's and a teacher's patches on the coarser of their grids."""

    student: torch.Tensor
    teacher: torch.Tensor
    colours: torch.Tensor
    grid: tuple[int, int]

    @classmethod
    def of(cls, seen: ViewBatch, teacher: Outputs) -> StudentTeacherPatches:
        rows, columns = map(min, seen.outputs.grid, teacher.grid)
        grid = capped((rows, columns))
        student, taught = (
            resample(each.patches, each.grid, grid) for each in (seen.outputs, teacher)
        )
        return cls(student, taught, patch_colours(seen.pixels, grid), grid)

    def take(self, rows: Sequence[int]) -> StudentTeacherPatches:
        student, teacher = take(self.student, rows), take(self.teacher, rows)
        return StudentTeacherPatches(student, teacher, take(self.colours, rows), self.grid)

    def scores(self, unrelated: Outputs) -> dict[str, torch.Tensor]:
        """Per-image agreement that position and colour alone do not earn.

        `unrelated` is the student's answer to another input. What that explains is left out,
        so a student that ignores the image scores 0, whatever pattern it repeats.
        """
        blind = resample(unrelated.patches, unrelated.grid, self.grid).expand_as(self.student)
        three = [
            similarity.gram(similarity.content(each, self.colours, self.grid))
            for each in (self.student, self.teacher, blind)
        ]
        return {
            "content_cka": similarity.correlation(*map(similarity.products, three)),
            "similarity_agreement": similarity.correlation(
                *(similarity.cosines(each, self.grid) for each in three)
            ),
        }


class GroupScorer:
    """Scores images within fixed groups of about 16: bounded memory, whatever the batch size."""

    def __init__(
        self, images: int, score: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    ) -> None:
        count = max(1, round(images / GROUP))
        self._sizes = [images // count + (index < images % count) for index in range(count)]
        self._score = score
        self._waiting: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._scores: list[float] = []

    def add(self, first: torch.Tensor, second: torch.Tensor) -> None:
        for pair in zip(first, second, strict=True):
            self._waiting.append(pair)
            if len(self._waiting) == self._sizes[0]:
                self._sizes.pop(0)
                self._flush()

    def _flush(self) -> None:
        if len(self._waiting) > 1:
            first, second = (torch.stack(side) for side in zip(*self._waiting, strict=True))
            self._scores += self._score(first, second).tolist()
        self._waiting = []

    def scores(self) -> list[float]:
        """One for each image, in order; none for an image that is alone."""
        self._flush()
        return self._scores
