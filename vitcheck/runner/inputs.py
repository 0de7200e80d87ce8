"""What several runs can share: teachers' features, references' scores, and resized images."""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from vitcheck.data import images
from vitcheck.data.loader import RenderedImage
from vitcheck.features.cache import DiskCache
from vitcheck.features.teacher import TeacherFeatures
from vitcheck.results import Result
from vitcheck.runner import rendering
from vitcheck.tasks.base.task import Measurement

if TYPE_CHECKING:
    from vitcheck.models.model import Model

ModelKey = tuple[str, str]
"""The names of a suite and of one of its models."""


@dataclass(frozen=True)
class Scored:
    """What one check found for one model, for other models to be set beside."""

    result: Result
    measurement: Measurement | None = None


class SharedInputs:
    """Runners that are given the same one run and score each teacher once."""

    def __init__(self, *, keep_images: bool = False) -> None:
        self.teachers: dict[ModelKey, TeacherFeatures] = {}
        self.scored: dict[tuple[ModelKey, Hashable], Scored] = {}
        """The models that others are set beside, by `CheckSpec.scoring`."""
        self._keep_images = keep_images
        self._images: dict[tuple[Path, frozenset[images.View]], RenderedImage] = {}

    @functools.cached_property
    def disk(self) -> DiskCache:
        return DiskCache()

    def clear(self) -> None:
        """Free its memory and its temporary files."""
        for held in (self.teachers, self.scored, self._images):
            held.clear()

    def render(self, model: Model, path: Path, views: Collection[images.View]) -> RenderedImage:
        if (key := (path, frozenset(views))) in self._images:
            return self._images[key]
        rendered = rendering.render(model, path, views, self.disk)
        if self._keep_images:
            self._images[key] = rendered
        return rendered
