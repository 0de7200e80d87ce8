"""Folders of labelled images: one subfolder for each class, or `images/` beside `masks/`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from vitcheck.core import names
from vitcheck.core.spec import Probe
from vitcheck.data import probes
from vitcheck.errors import ImageError

TRAIN = "train:"
"""Begins the id of each image of the training split."""


def layout_of(folder: Path) -> Literal["plain", "classes", "masks"]:
    """Which labels a folder has. One without images is plain."""
    if _has_masks(folder):
        return "masks"
    try:
        found = [name.parts for name in _files(folder).values()]
    except ImageError:
        return "plain"
    classed = all(len(parts) > 1 for parts in found) and len({parts[0] for parts in found}) > 1
    return "classes" if classed else "plain"


def image_folder(folder: Path) -> Path:
    """The part of a folder that holds its images, and no masks."""
    return folder / "images" if _has_masks(folder) else folder


def _has_masks(folder: Path) -> bool:
    return (folder / "images").is_dir() and (folder / "masks").is_dir()


def _files(folder: Path) -> dict[Path, Path]:
    """Each image file under a folder, with its path from there."""
    root = probes.resolve(str(folder), Path())
    if not root.is_dir():
        raise ImageError(f"no such folder: {root}")
    return {path: path.relative_to(root) for path in probes.find(str(root), root)}


def with_classes(folder: Path) -> list[Probe]:
    """The images of a folder of class folders, each with its class as `expect`."""
    files = _files(folder)
    if loose := [path for path, name in files.items() if len(name.parts) == 1]:
        raise ImageError(f"{loose[0]} is in no class folder; each class needs its own subfolder")
    classes = {name.parts[0] for name in files.values()}
    if classes == {"images", "masks"}:
        raise ImageError(f"{folder} holds images and masks, not classes; use `segmentation` for it")
    if len(classes) < 2:
        raise ImageError(f"at least two class folders are needed, and {folder} has one")
    return [Probe(name.as_posix(), path, expect=name.parts[:1]) for path, name in files.items()]


def with_masks(folder: Path) -> list[Probe]:
    """The files in `images/`, each with the file in `masks/` that has its stem."""
    if not folder.is_dir():
        raise ImageError(f"no such folder: {folder}")
    if not _has_masks(folder):
        raise ImageError(f"{folder} needs the two subfolders images/ and masks/")
    masks: dict[str, list[Path]] = defaultdict(list)
    for path, name in _files(folder / "masks").items():
        masks[_stem(name)].append(path)
    files = _files(folder / "images")
    if bare := [path for path, name in files.items() if _stem(name) not in masks]:
        more = f" (and {len(bare) - 1} more)" * (len(bare) > 1)
        expected = folder / "masks" / files[bare[0]].with_suffix(".png")
        raise ImageError(f"the image {bare[0]} has no mask{more}; expected {expected}")
    for path, name in files.items():
        if len(found := masks[_stem(name)]) > 1:
            raise ImageError(f"the image {path} has two masks, {found[0].name} and {found[1].name}")
    return [Probe(n.as_posix(), path, mask=masks[_stem(n)][0]) for path, n in files.items()]


def _stem(name: Path) -> str:
    return names.normal(name.with_suffix("").as_posix())


def splits(
    read: Callable[[Path], list[Probe]], folder: str, train: str | None, base: Path
) -> tuple[Probe, ...]:
    """The images to score, then those of the training split, which `in_train` tells apart."""
    scored = read(probes.resolve(folder, base))
    learnt = read(probes.resolve(train, base)) if train else []
    if both := {probe.path for probe in scored} & {probe.path for probe in learnt}:
        raise ImageError(
            f"{min(both)} is in both splits; leave out `train` to cross-validate on one folder"
        )
    if odd := next(filter(in_train, scored), None):
        raise ImageError(f"rename {odd.path}: names that begin with {TRAIN!r} are reserved")
    return (*scored, *(replace(probe, id=TRAIN + probe.id) for probe in learnt))


def in_train(probe: Probe) -> bool:
    return probe.id.startswith(TRAIN)
