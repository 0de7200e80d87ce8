"""Telling apart the frames of a fixed camera, which look like near-copies of one picture."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from vitcheck.data.datasets.sample import Sample
from vitcheck.data.masks import UNLABELLED

MOST_COPIES = 8
"""More near-copies than this are taken for the frames of one scene."""
SAME_OBJECTS = 0.7
"""The IoU of two frames' objects from which one gives the other's answer away."""
_SIDE = 64


def by_objects(samples: Sequence[Sample], groups: Sequence[int]) -> list[int]:
    """`groups`, with each scene parted by where its objects lie. Training images come first."""
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[group].append(place)
    parted, unused = list(groups), max(groups, default=0) + 1
    for places in members.values():
        if len(places) > MOST_COPIES:
            for place, first in zip(places, _firsts([samples[p] for p in places]), strict=True):
                parted[place] = unused + places[first]
    return parted


def _firsts(frames: Sequence[Sample]) -> list[int]:
    """For each frame, the first that has the same objects, perhaps mirrored."""
    from scipy.sparse import csr_array

    numbers: dict[object, int] = {}
    cells = [
        np.unique(
            np.concatenate(
                [
                    [],
                    *(
                        numbers.setdefault(n, len(numbers)) * _SIDE**2 + each
                        for n, each in _cells(frame)
                    ),
                ]
            )
        ).astype(int)
        for frame in frames
    ]
    sizes = np.array([len(each) for each in cells])
    columns, starts = np.concatenate(cells), np.concatenate([[0], sizes.cumsum()])
    shape = len(frames), max(1, len(numbers)) * _SIDE**2
    covered = csr_array((np.ones(len(columns), np.int32), columns, starts), shape=shape).T.tocsr()
    scored = np.array([frame.split == "val" for frame in frames])
    firsts = np.full(len(frames), -1)
    for place, own in enumerate(cells):
        is_new = firsts[place] < 0
        if is_new or not scored[place]:
            mirrored = own + _SIDE - 1 - 2 * (own % _SIDE)
            shared = np.maximum(covered[own].sum(0), covered[mirrored].sum(0))
            alike = shared >= SAME_OBJECTS * (sizes + len(own) - shared)
            # Only a new frame gathers training frames, or a slow object would chain them all.
            firsts[alike & (firsts < 0) & (scored | is_new)] = place if is_new else firsts[place]
    return [*map(int, firsts)]


def _cells(sample: Sample) -> Iterator[tuple[object, np.ndarray]]:
    """Each class of its objects, with the cells of a grid that it covers."""
    grid, target = np.arange(_SIDE**2).reshape(_SIDE, _SIDE), sample.target
    for box in target.boxes or ():
        rows = slice(int(box.top * _SIDE), math.ceil(box.bottom * _SIDE))
        yield box.label, grid[rows, int(box.left * _SIDE) : math.ceil(box.right * _SIDE)].ravel()
    if target.mask and sample.origin and sample.origin.masks:
        labels = sample.origin.masks.labels(target.mask)
        values, areas = np.unique(labels, return_counts=True)
        for value in {*values} - {UNLABELLED, values[areas.argmax()]}:  # the largest is background
            ys, xs = np.nonzero(labels == value)
            yield int(value), grid[ys * _SIDE // labels.shape[0], xs * _SIDE // labels.shape[1]]
