"""From all of a data set to the images that are learnt from and scored."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from vitcheck.data import images
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Split
from vitcheck.errors import ImageError
from vitcheck.text import listed

FEW = 0.1
"""If more of the images than this share cannot be read, leaving them out would mislead."""


def scored_split(data: DataSet) -> Split:
    present = {sample.split for sample in data.samples}
    return "val" if "val" in present else "test" if "test" in present else "train"


def in_split(data: DataSet, split: Split) -> list[Sample]:
    """Each file once."""
    return list({each.path: each for each in data.samples if each.split == split}.values())


def class_names(sample: Sample) -> set[str]:
    return {*sample.target.classes, *(box.label for box in sample.target.boxes or ())}


def stratified(samples: Sequence[Sample], most: int | None) -> list[Sample]:
    """At most `most`, in which each class keeps its share, and two images where there is room.

    An image stands for its rarest class. The digests of the ids are the seeded draw, so a few new
    images leave most of the sample as it was.
    """
    if most is None or len(samples) <= most:
        return list(samples)
    sizes = Counter(name for sample in samples for name in class_names(sample))
    strata: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted(
        samples, key=lambda each: hashlib.sha256(ascii(each.id).encode()).digest()
    ):
        strata[min(class_names(sample), key=lambda n: (sizes[n], n), default="")].append(sample)
    turns = [
        (min(place, 2), (place + 0.5) / len(stratum), sample.id)
        for stratum in strata.values()
        for place, sample in enumerate(stratum)
    ]
    chosen = {name for _, _, name in sorted(turns)[:most]}
    return [sample for sample in samples if sample.id in chosen]


def unreadable(samples: Sequence[Sample]) -> dict[Sample, str]:
    """Why, for each image that cannot be decoded."""
    with images.whole_files_only(), ThreadPoolExecutor() as pool:
        faults = pool.map(images.fault, (sample.path for sample in samples))
        return {sample: fault for sample, fault in zip(samples, faults, strict=True) if fault}


def few(faults: dict[Sample, str], count: int, why: str) -> list[LeftOut]:
    """The samples to leave out, or an error if those are more than a few of `count`."""
    if len(faults) > max(1, FEW * count) or len(faults) == count > 0:
        names = listed((sample.id for sample in faults), 3)
        first = next(iter(faults.values()))
        raise ImageError(f"{first}. Too many to leave out: {len(faults):,} of {count:,} ({names})")
    return [LeftOut(sample.id, why) for sample in faults]
