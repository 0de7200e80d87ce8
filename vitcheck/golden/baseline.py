"""A ratchet's scores together with the images that they belong to, known by content."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitcheck.files.names import file_name
from vitcheck.golden.manifest import GoldenEntry
from vitcheck.golden.store import GoldenStore

SIMILAR_SHARE = 0.8
"""Two sets of images are similar where this share of each is in the other."""

Identity = tuple[int, int]
"""An image by its file and by its pixels. Either finds it again."""


def identity(file: str, pixels: str, annotation: str) -> Identity:
    """An image with another label or mask counts as another image."""
    first, second = (
        int.from_bytes(hashlib.sha256(f"{digest} {annotation}".encode()).digest()[:8])
        for digest in (file, pixels)
    )
    return first, second


@dataclass(frozen=True)
class ImageScores:
    values: NDArray[Any]
    images: Sequence[Identity] | None
    """The image of each value, then those seen but not scored. None where that is not known."""

    @property
    def mean(self) -> float:
        return float(self.values.mean(dtype=np.float64))


@dataclass(frozen=True)
class PairedScores:
    """One score, now and in the baseline, on the images that the two have in common."""

    new: ImageScores
    old: ImageScores
    rows: dict[int, int]
    """For each place in `new.values`, that of the same image in `old.values`."""
    shared: float
    """The share of the images that are in common, of whichever set has more."""
    sign: int
    """-1 where lower is better."""

    @classmethod
    def of(
        cls, new: ImageScores, old: ImageScores, sign: int, *, same_images: bool
    ) -> PairedScores:
        """Without identities, only the `same_images` in the same order can be paired."""
        if new.images is None or old.images is None:
            count = len(new.values) if same_images and len(new.values) == len(old.values) else 0
            return cls(new, old, {row: row for row in range(count)}, float(count > 0), sign)
        # The earliest place wins, since the scored images come first.
        places = {key: row for row, image in reversed([*enumerate(old.images)]) for key in image}
        found = {
            row: places[key]
            for row, image in enumerate(new.images)
            for key in reversed(image)
            if key in places
        }
        scored = {b: a for a, b in found.items() if a < len(new.values) and b < len(old.values)}
        shared = len(set(found.values())) / max(len(set(new.images)), len(set(old.images)))
        return cls(new, old, {a: b for b, a in scored.items()}, shared, sign)

    @property
    def now(self) -> list[float]:
        return [float(self.new.values[row]) for row in self.rows]

    @property
    def before(self) -> list[float]:
        return [float(self.old.values[row]) for row in self.rows.values()]

    @property
    def gain(self) -> float:
        return self.sign * (sum(self.now) - sum(self.before)) / len(self.rows)

    @property
    def distance(self) -> float:
        """The mean absolute change."""
        return float(np.abs(np.subtract(self.now, self.before)).mean())

    def best(self, rounding: float) -> ImageScores:
        """What the baseline keeps, so that many small drops cannot add up unseen.

        New images join it only from a model that is no lower on the others.
        """
        if self.gain > rounding:
            return self.new
        if self.gain < -rounding and self.old.images is not None:
            return self.old
        values = self.new.values.copy()
        values[list(self.rows)] = self.before
        return ImageScores(values, self.new.images)


def add_files(goldens: GoldenStore, check: str, scores: dict[str, ImageScores]) -> dict[str, str]:
    """The `files` of a baseline's entry."""
    values = {name: each.values for name, each in scores.items()}
    images = {name: np.array(s.images, np.uint64) for name, s in scores.items() if s.images}
    files = {"scores": goldens.add_file(file_name(check), values)}
    if images:
        files["images"] = goldens.add_file(f"{file_name(check)}.images", images)
    return files


def read(goldens: GoldenStore, entry: GoldenEntry) -> dict[str, ImageScores]:
    arrays = goldens.arrays(entry.files["images"]) if "images" in entry.files else {}
    images = {name: [(a, b) for a, b in rows.tolist()] for name, rows in arrays.items()}
    return {
        name: ImageScores(values, images.get(name))
        for name, values in goldens.arrays(entry.files["scores"]).items()
    }
