"""What several runs can share: teachers' features, and images that are already resized."""

from __future__ import annotations

import functools
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from vitcheck.data import images
from vitcheck.data.loader import RenderedImage
from vitcheck.runner import rendering
from vitcheck.runner.cache import DiskCache
from vitcheck.runner.teachers import TeacherFeatures

if TYPE_CHECKING:
    from vitcheck.models.model import Model


class SharedInputs(ExitStack):
    """Runners that are given the same one run each teacher once. Closing it frees its files."""

    def __init__(self, *, keep_images: bool = False) -> None:
        super().__init__()
        self.teachers: dict[tuple[str, str], TeacherFeatures] = {}
        """By the names of the suite and the model."""
        self._keep_images = keep_images
        self._images: dict[tuple[Path, frozenset[images.View]], RenderedImage] = {}

    @functools.cached_property
    def disk(self) -> DiskCache:
        return DiskCache()

    def teacher(self, suite: str, model: Model) -> TeacherFeatures:
        if (key := (suite, model.spec.name)) not in self.teachers:
            folder = self.enter_context(TemporaryDirectory(prefix="vitcheck-"))
            self.teachers[key] = TeacherFeatures(model, Path(folder), self.disk)
        return self.teachers[key]

    def render(self, model: Model, path: Path, views: Collection[images.View]) -> RenderedImage:
        if (key := (path, frozenset(views))) in self._images:
            return self._images[key]
        rendered = rendering.render(model, path, views, self.disk)
        if self._keep_images:
            self._images[key] = rendered
        return rendered
