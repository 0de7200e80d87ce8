"""Boxes on photos that EXIF turns. vitcheck shows a model the photo upright, as a viewer does."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from vitcheck.data import images
from vitcheck.data.datasets import selection
from vitcheck.data.datasets.sample import Box, LeftOut, Sample
from vitcheck.errors import ImageError
from vitcheck.text import counted, listed


def upright(samples: Sequence[Sample]) -> tuple[list[Sample], list[LeftOut], list[str]]:
    """The samples with upright boxes, those that had to be left out, and remarks.

    The size in a label file shows whether a quarter turn was applied before the boxes were drawn.
    It cannot show a half turn or a mirror, so there the other photos decide, or else the format.
    """
    headers = {}
    for sample in samples:
        if sample.target.boxes and sample.target.size:
            with suppress(ImageError):  # decoding it will say what is wrong
                headers[sample] = images.header(sample.path)
    on_stored, faults = {}, {}
    for sample, header in headers.items():
        width, height = sample.target.size or header.upright
        if header.stored != header.upright and width != height:
            on_stored[sample] = (width > height) == (header.stored[0] > header.stored[1])
        elif (height, width) == header.upright and width != height:
            faults[sample] = (
                f"{sample.path} is {height} x {width}, but was labelled as {width} x {height}"
            )
    left_out = selection.few(faults, len(samples), "turned since it was labelled")
    shown = set(on_stored.values())
    unclear = [
        s for s, each in headers.items() if each.orientation in range(2, 9) and s not in on_stored
    ]
    on_stored |= {s: True in shown if len(shown) == 1 else s.target.on_stored for s in unclear}
    remarks = []
    if unclear and len(shown) != 1:
        how = "stored pixels" if on_stored[unclear[0]] else "upright photo"
        remarks.append(
            f"The labels do not show whether EXIF's turn was applied to "
            f"{counted(len(unclear), 'image')} ({listed((s.id for s in unclear), 3)}); the boxes "
            f"are taken as drawn on the {how}."
        )
    kept = [_turned(s, headers[s]) if on_stored.get(s) else s for s in samples if s not in faults]
    return kept, left_out, remarks


def _turned(sample: Sample, header: images.Header) -> Sample:
    target = sample.target
    boxes = tuple(_turned_box(box, header.orientation) for box in target.boxes or ())
    size = target.size[::-1] if target.size and header.orientation > 4 else target.size
    return replace(sample, target=replace(target, boxes=boxes, size=size, on_stored=False))


def _turned_box(box: Box, orientation: int) -> Box:
    """EXIF's orientations 5 to 8 swap the axes first. Most then mirror one or both."""
    left, top, right, bottom = box.left, box.top, box.right, box.bottom
    if orientation > 4:
        left, top, right, bottom = top, left, bottom, right
    if orientation in (2, 3, 6, 7):
        left, right = 1 - right, 1 - left
    if orientation in (3, 4, 7, 8):
        top, bottom = 1 - bottom, 1 - top
    return replace(box, left=left, top=top, right=right, bottom=bottom)
