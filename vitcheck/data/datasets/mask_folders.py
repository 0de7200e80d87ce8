"""Class masks in a folder beside their images' or among them, paired by name.

That is how Pascal VOC, ADE20K, Cityscapes and Roboflow lay them out.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vitcheck.data import masks
from vitcheck.data.datasets import files, splits
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Target
from vitcheck.data.masks import Legend
from vitcheck.errors import ImageError

Files = Mapping[Path, Path]
"""Each file, with its path from a folder."""

_PHOTO_FOLDERS = ("images", "jpegimages", "leftimg8bit", "img_dir", "imgs", "img", "image")
_MASK_FOLDERS = ("masks", "segmentationclass", "gtfine", "gtcoarse", "annotations", "ann_dir")
_PHOTO_END = re.compile(r"_leftImg8bit$")
_MASK_END = re.compile(
    r"(_gt(Fine|Coarse)_label(Train)?Ids|[_.-](mask|seg|segmentation|gt|label))$", re.IGNORECASE
)
_CITYSCAPES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole",
    19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky",
    24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle",
    33: "bicycle",
}  # fmt: skip
"""The classes of its benchmark, by their values in `labelIds`. `labelTrainIds` counts them up."""


def read(folder: Path, images: Files) -> DataSet | None:
    by_folder: dict[str, dict[Path, Path]] = defaultdict(dict)
    nested = {path: name.parts for path, name in images.items() if name.parts[1:]}
    in_splits = files.split_folders({parts[0] for parts in nested.values()})
    for path, (top, *rest) in nested.items():
        if in_splits and (split := files.split_in(top)):
            # `X_val/` and `y_val/` are read as `x/val/` and `y/val/`
            by_folder[files.without_split(top)][path] = Path(split, *rest)
        else:
            by_folder[top][path] = Path(*rest)
    if not (chosen := _by_name(by_folder) or _by_content(by_folder)):
        return None
    photos, found = (by_folder[name] for name in chosen)
    data = _in_splits(_named(photos, found, folder / chosen[1]))
    if chosen[1].casefold() != "segmentationclass":
        return data
    # Most of VOC's own photos have only boxes, and its lists name the others.
    in_sets = splits.in_image_sets(masked := replace(data, left_out=()), folder, "Segmentation")
    return replace(data if in_sets is masked else in_sets, format="Pascal VOC")


def among_photos(images: Files) -> tuple[Files, Files]:
    """The photos, and the masks that lie beside them, as `1_mask.png` does beside `1.jpg`."""
    stems = set(map(files.stem, images))
    found = {}
    for path, name in images.items():
        bare, marked = re.subn(r"_(mask|seg|parts)(_\d)?$", "", files.stem(path), flags=re.I)
        if marked and bare in stems:
            found[path] = name
    return {path: name for path, name in images.items() if path not in found}, found


def side_by_side(folder: Path, photos: Files, found: Files) -> DataSet | None:
    """None if most photos have no mask."""
    if not found or 2 * len(found) < len(photos):
        return None
    if any(path.name.startswith("ADE_") for path in found):
        raise ImageError(
            f"the masks in {folder} colour each object, not each class; use ADE20K's scene "
            "parsing form, with images/ and annotations/"
        )
    data = paired(photos, found, folder)
    listing = folder / "_classes.csv"
    rows = csv.reader(files.lines(listing), skipinitialspace=True) if listing.is_file() else ()
    names = {
        int(row[0]): files.class_name(row[1]) for row in rows if row[1:] and row[0].isdecimal()
    }
    return replace(data, legend=Legend(names), class_names=names)


def _by_name(by_folder: Mapping[str, Files]) -> tuple[str, str] | None:
    present = {name.casefold(): name for name in by_folder}
    photos, found = (
        next((present[name] for name in choices if name in present), None)
        for choices in (_PHOTO_FOLDERS, _MASK_FOLDERS)
    )
    return (photos, found) if photos and found else None


def _by_content(by_folder: Mapping[str, Files]) -> tuple[str, str] | None:
    """Two folders of any names whose files pair up, where only one's look like masks."""
    if len(by_folder) > 4 or any(map(files.split_of, by_folder)):
        return None
    for first, second in itertools.permutations(by_folder, 2):
        found = {_key(name, _MASK_END): path for path, name in by_folder[second].items()}
        keys = {path: _key(name, _PHOTO_END) for path, name in by_folder[first].items()}
        pairs = [(path, found[key]) for path, key in keys.items() if key in found]
        most = 2 * len(pairs) > min(len(keys), len(found))
        if most and masks.are_masks_of(pairs[:: len(pairs) // 8 + 1]):
            return first, second
    return None


def _named(photos: Files, found: Files, folder: Path) -> DataSet:
    """Paired, with the classes of the benchmark whose names the files have."""
    for ending, values in (
        ("_labelTrainIds", range(len(_CITYSCAPES))),
        ("_labelIds", _CITYSCAPES.keys()),
    ):
        if own := {path: name for path, name in found.items() if path.stem.endswith(ending)}:
            legend = Legend(dict(zip(values, _CITYSCAPES.values(), strict=True)), complete=True)
            return replace(paired(photos, own, folder), format="Cityscapes", legend=legend)
    data = paired(photos, found, folder)
    if all(path.name.startswith("ADE_") for path in found):
        return replace(data, format="ADE20K", legend=Legend(void=0))
    return data


def paired(photos: Files, found: Files, folder: Path) -> DataSet:
    """Each photo with the mask of its name. `folder` is the masks'."""
    same, marked = defaultdict(list), defaultdict(list)
    for path, name in found.items():
        same[files.stem(name)].append(path)
        marked[_key(name, _MASK_END)].append(path)
    samples, left_out = [], []
    for path, name in photos.items():
        own = same.get(files.stem(name)) or marked.get(_key(name, _PHOTO_END), [])
        if len(own) > 1:
            raise ImageError(f"the image {path} has two masks, {own[0].name} and {own[1].name}")
        if own:
            samples.append(Sample(name.as_posix(), path, target=Target(mask=own[0])))
        else:
            left_out.append(LeftOut(name.as_posix(), "no mask"))
    if photos and not samples:
        path, name = next(iter(photos.items()))
        raise ImageError(
            f"no image has a mask; for {path}, expected {folder / files.stem(name)}.png"
        )
    return DataSet("images and masks", "masks", tuple(samples), tuple(left_out))


def _key(name: Path, ending: re.Pattern[str]) -> str:
    return ending.sub("", files.stem(name))


def _in_splits(data: DataSet) -> DataSet:
    """`images/train/` and `images/val/` are splits."""
    parts = {sample: sample.id.partition("/") for sample in data.samples}
    if not all(rest and files.split_of(first) for first, _, rest in parts.values()):
        return data
    samples = tuple(
        replace(sample, id=rest, split=files.split_of(first) or "val")
        for sample, (first, _, rest) in parts.items()
    )
    return replace(data, samples=samples)
