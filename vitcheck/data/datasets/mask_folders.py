"""`images/` beside `masks/`, in which each image's mask has its stem."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from vitcheck.core import names
from vitcheck.data import probes
from vitcheck.data.datasets.sample import Sample, Target
from vitcheck.errors import ImageError


def recognises(folder: Path) -> bool:
    return (folder / "images").is_dir() and (folder / "masks").is_dir()


def read(folder: Path) -> list[Sample]:
    if not folder.is_dir():
        raise ImageError(f"no such folder: {folder}")
    if not recognises(folder):
        raise ImageError(f"{folder} needs the two subfolders images/ and masks/")
    masks: dict[str, list[Path]] = defaultdict(list)
    for path, name in probes.below(folder / "masks").items():
        masks[_stem(name)].append(path)
    files = probes.below(folder / "images")
    if bare := [path for path, name in files.items() if _stem(name) not in masks]:
        more = f" (and {len(bare) - 1} more)" if len(bare) > 1 else ""
        expected = folder / "masks" / files[bare[0]].with_suffix(".png")
        raise ImageError(f"the image {bare[0]} has no mask{more}; expected {expected}")
    for path, name in files.items():
        if len(found := masks[_stem(name)]) > 1:
            raise ImageError(f"the image {path} has two masks, {found[0].name} and {found[1].name}")
    return [
        Sample(name.as_posix(), path, target=Target(mask=masks[_stem(name)][0]))
        for path, name in files.items()
    ]


def _stem(name: Path) -> str:
    return names.normal(name.with_suffix("").as_posix())
