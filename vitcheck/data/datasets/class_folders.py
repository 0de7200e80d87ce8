"""A folder with one subfolder of images for each class."""

from __future__ import annotations

from pathlib import Path

from vitcheck.data import probes
from vitcheck.data.datasets.sample import Sample, Target
from vitcheck.errors import ImageError


def recognises(folder: Path) -> bool:
    try:
        found = [name.parts for name in probes.below(folder).values()]
    except ImageError:
        return False
    return all(len(parts) > 1 for parts in found) and len({parts[0] for parts in found}) > 1


def read(folder: Path) -> list[Sample]:
    files = probes.below(folder)
    if loose := [path for path, name in files.items() if len(name.parts) == 1]:
        raise ImageError(f"{loose[0]} is in no class folder; each class needs its own subfolder")
    classes = {name.parts[0] for name in files.values()}
    if classes == {"images", "masks"}:
        raise ImageError(f"{folder} holds images and masks, not classes; use `segmentation` for it")
    if len(classes) < 2:
        raise ImageError(f"at least two class folders are needed, and {folder} has one")
    return [
        Sample(name.as_posix(), path, target=Target(classes=name.parts[:1]))
        for path, name in files.items()
    ]
