"""A folder with one subfolder of images for each class."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Target
from vitcheck.files.names import normal

FORMAT = "class folders"


def read(images: Mapping[Path, Path]) -> DataSet | None:
    """None with fewer than two subfolders, or if most images lie outside them."""
    samples = tuple(
        Sample(name.as_posix(), path, target=Target(classes=(normal(name.parts[0]),)))
        for path, name in images.items()
        if len(name.parts) > 1
    )
    loose = [name.name for name in images.values() if len(name.parts) == 1]
    if len({sample.target for sample in samples}) < 2 or len(loose) > len(samples):
        return None
    left_out = tuple(LeftOut(name, "in no class folder") for name in loose)
    return DataSet(FORMAT, "classes", samples, left_out)
