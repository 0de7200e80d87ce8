"""What the formats of boxes share: their geometry, and what is done about flawed labels."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vitcheck.data.datasets import files, selection
from vitcheck.data.datasets.sample import Box, DataSet, LeftOut, Sample, Split, Target
from vitcheck.data.probes import NoImagesError
from vitcheck.errors import ImageError
from vitcheck.text import counted, listed

Point = tuple[float, float]
_FAR = 0.1
"""A box that reaches past an edge by this share of the image was not merely drawn carelessly."""


def between(label: object, corners: Iterable[float | str], size: Sequence[float]) -> Box:
    """From left, top, right and bottom in an image of this size. A `ValueError` if it is no box."""
    left, top, right, bottom = map(float, corners)
    name, (width, height) = files.class_name("" if label is None else label), size
    if not (name and math.isfinite(left + top + right + bottom) and width > 0 and height > 0):
        raise ValueError
    if left > right or top > bottom:
        raise ValueError
    return Box(name, left / width, top / height, right / width, bottom / height)


def around(label: object, points: Iterable[Iterable[float | str]], size: Sequence[float]) -> Box:
    xs, ys = zip(*(map(float, point) for point in points), strict=True)
    if math.isnan(sum(xs + ys)):  # `min` may pass over it
        raise ValueError
    return between(label, (min(xs), min(ys), max(xs), max(ys)), size)


def turned(corners: Sequence[float], degrees: float, pivot: Point) -> list[Point]:
    """The four corners of a rectangle, turned clockwise."""
    left, top, right, bottom = corners
    centre, turn = complex(*pivot), cmath.rect(1, math.radians(degrees))
    points = (
        centre + (complex(x, y) - centre) * turn for x in (left, right) for y in (top, bottom)
    )
    return [(point.real, point.imag) for point in points]


@dataclass
class Collector:
    """Gathers images with their boxes. A few flaws are left out and named; many are an error."""

    format: str
    source: Path
    left_out: list[LeftOut] = field(default_factory=list)
    _samples: dict[tuple[Split, Path], Sample] = field(default_factory=dict)
    _faults: dict[tuple[Split, Path], str] = field(default_factory=dict)
    _backgrounds: list[str] = field(default_factory=list)

    def add(self, sample: Sample, read: Callable[[], Target]) -> None:
        """If `read` fails, the whole image goes: a model that found the lost box would be wrong."""
        key = sample.split, sample.path
        try:
            sample = replace(sample, target=read())
        except ImageError as error:
            self._faults.setdefault(key, str(error))
        first = self._samples.setdefault(key, sample)
        if first is not sample and {*(first.target.boxes or ())} != {*(sample.target.boxes or ())}:
            self._faults.setdefault(
                key, f"{self.source}: {sample.id} is labelled twice, differently"
            )

    def add_background(self, sample: Sample) -> None:
        """An image that has no label file."""
        self._backgrounds.append(sample.id)
        self.add(sample, lambda: Target(boxes=()))

    def data_set(self, class_names: dict[int, str] | None = None) -> DataSet:
        left_out, remarks, samples = [*self.left_out], list[str](), list[Sample]()
        for split in dict.fromkeys(split for split, _ in self._samples):
            own = {key: each for key, each in self._samples.items() if key[0] == split}
            faults = {each: self._faults[key] for key, each in own.items() if key in self._faults}
            left_out += selection.few(faults, len(own), "faulty labels")
            sound = [each for key, each in own.items() if key not in self._faults]
            remarks += self._flaws(sound)
            samples += map(_cut_to_image, sound)
        if not samples:
            first = f", such as {left_out[0].name}" if left_out else ""
            raise NoImagesError(f"{self.source} labels no image that is on disk{first}")
        if self._faults:
            remarks.append(f"Faulty labels: {listed(self._faults.values(), 3)}.")
        if bare := self._backgrounds:
            count = counted(len(bare), "image")
            remarks.append(f"With no label file, and so background: {count} ({listed(bare, 3)}).")
        return DataSet(
            self.format,
            "boxes",
            (*samples,),
            (*left_out,),
            (*remarks,),
            class_names=class_names or {},
        )

    def _flaws(self, samples: Sequence[Sample]) -> list[str]:
        """Remarks on a split's boxes, or an error where they must be in other units."""
        drawn = [(sample, box) for sample in samples for box in sample.target.boxes or ()]
        if drawn and all(_in_first_pixels(box, sample.target.size) for sample, box in drawn):
            raise ImageError(
                f"{self.source}: every box lies in the first two pixels, so they seem to run from "
                f"0 to 1. {self.format} gives boxes in pixels"
            )
        remarks, many = [], max(1, selection.FEW * len(drawn))
        if empty := [sample.id for sample, box in drawn if not _cut(box)]:
            told = f"{len(empty):,} of {len(drawn):,} boxes, in {listed(empty, 3)}"
            if len(empty) > many:
                raise ImageError(
                    f"{self.source}: too many have no size or lie off their image: {told}"
                )
            remarks.append(f"Left out for having no size, or lying off the image: {told}.")
        far = [s.id for s, b in drawn if max(-b.left, -b.top, b.right - 1, b.bottom - 1) > _FAR]
        if len(far) > many:
            remarks.append(
                f"{len(far):,} of {len(drawn):,} boxes reach far past their image, and were cut "
                f"({listed(far, 3)}). Does {self.source.name} mix up corners and sizes?"
            )
        return remarks


def _in_first_pixels(box: Box, size: tuple[int, int] | None) -> bool:
    return size is not None and box.right * size[0] < 2 and box.bottom * size[1] < 2


def _cut(box: Box) -> Box | None:
    """None if nothing of it is in the image."""
    corners = box.left, box.top, box.right, box.bottom
    left, top, right, bottom = (min(max(each, 0.0), 1.0) for each in corners)
    inside = left < right and top < bottom
    return Box(box.label, left, top, right, bottom, box.ignored, box.area) if inside else None


def _cut_to_image(sample: Sample) -> Sample:
    boxes = tuple(filter(None, map(_cut, sample.target.boxes or ())))
    return replace(sample, target=replace(sample.target, boxes=boxes))
