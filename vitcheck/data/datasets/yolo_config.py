"""A YOLO `data.yaml`: where its images lie, by ultralytics' and lightly-train's rules."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs
from PIL import Image

from vitcheck.data import probes
from vitcheck.data.datasets import files, splits, yolo
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Split, Target
from vitcheck.data.images import SUFFIXES
from vitcheck.data.masks import Legend
from vitcheck.errors import ImageError

_MASK_SUFFIXES = (".png", *sorted(SUFFIXES))


def recognises(config: Mapping[str, Any]) -> bool:
    given = [config[key] for key in config if files.split_of(str(key)) and config[key]]
    named = "names" in config or "nc" in config
    return named and bool(given) and all(isinstance(each, str | list) for each in given)


def from_config(file: Path, config: Mapping[str, Any]) -> list[DataSet]:
    """Its boxes, its masks, or both."""
    names, listing = _names(file, config), _Listing(file, str(config.get("path") or "."))
    given = {split: config[k] for k in config if (split := files.split_of(str(k))) and config[k]}
    if "val" in given:
        given.pop("test", None)
    for split, entries in given.items():
        try:
            listing.add(split, [*map(str, entries)] if isinstance(entries, list) else [entries])
        except probes.NoImagesError:
            if split != "train" or len(given) == 1:
                raise
            listing.remarks.append(splits.no_training_images(file.name))
    labels = listing.label_files("labels", ".txt")
    has_boxes = any(path.is_file() for path in labels.values())
    found = []
    if config.get("masks_dir") or not has_boxes:
        masks = listing.label_files(str(config.get("masks_dir") or "masks"), *_MASK_SUFFIXES)
        if config.get("masks_dir") or any(path.is_file() for path in masks.values()):
            found.append(_masks(file, config, names, masks))
    if has_boxes or not found:
        found.insert(0, _boxes(file, config, names, labels))
    return [
        replace(
            data,
            left_out=(*listing.left_out, *data.left_out),
            remarks=(*listing.remarks, *data.remarks),
            passed_over=tuple(listing.passed_over),
        )
        for data in found
    ]


def _boxes(
    file: Path, config: Mapping[str, Any], names: dict[int, str], labels: Mapping[Sample, Path]
) -> DataSet:
    _verify_labelled(file, labels)
    keypoints = config.get("kpt_shape")
    with files.expecting(file, "numbers in `kpt_shape`, and a list as `ignore_classes`"):
        rows = yolo.RowReader(
            names,
            ignored=frozenset(map(str, config.get("ignore_classes") or ())),
            keypoints=math.prod(keypoints) if isinstance(keypoints, list) else 0,
        )
    return yolo.read(
        file, labels, rows, skip_unlabelled=bool(config.get("skip_if_label_file_missing"))
    )


def _masks(
    file: Path, config: Mapping[str, Any], names: dict[int, str], masks: Mapping[Sample, Path]
) -> DataSet:
    """`label_mapping` turns a mask's values into class numbers. One class has a background too."""
    _verify_labelled(file, masks)
    names = {0: "background", 1: names[0]} if names.keys() == {0} else names
    numbers = {number: number for number in names}
    with files.expecting(
        file, "a class number or `ignore_label` for each value in `label_mapping`"
    ):
        for value, number in (config.get("label_mapping") or {}).items():
            numbers[int(value)] = -1 if number in (None, "ignore_label") else int(number)
    present = {sample: mask for sample, mask in masks.items() if mask.is_file()}
    with suppress(OSError), Image.open(next(iter(present.values()))) as first:
        if first.mode == "1":  # its 1 is read as white
            numbers[255] = numbers.get(1, -1)
    legend = Legend(
        {v: names[number] for v, number in numbers.items() if number in names}, complete=True
    )
    samples = tuple(replace(sample, target=Target(mask=mask)) for sample, mask in present.items())
    left_out = tuple(LeftOut(sample.id, "no mask") for sample in masks if sample not in present)
    return DataSet("YOLO masks", "masks", samples, left_out, legend=legend, class_names=names)


def _verify_labelled(file: Path, labels: Mapping[Sample, Path]) -> None:
    for split in dict.fromkeys(sample.split for sample in labels):
        own = [path for sample, path in labels.items() if sample.split == split]
        if not any(path.is_file() for path in own):
            raise ImageError(f"{file}: no image of {split} has a label file, such as {own[0]}")


def _names(file: Path, config: Mapping[str, Any]) -> dict[int, str]:
    given = config.get("names")
    with files.expecting(file, "`names` to list the classes, or to number them"):
        if given is None:
            return {number: str(number) for number in range(min(int(config["nc"]), 100_000))}
        pairs = enumerate(given) if isinstance(given, list) else given.items()
        return {int(n): files.class_name(n if name is None else name) for n, name in pairs}


@dataclass
class _Listing:
    file: Path
    path: str
    images: dict[Sample, tuple[Path, Path]] = field(default_factory=dict)
    """Each with its data set's root, and its own path once a link to its split is followed."""
    left_out: list[LeftOut] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    passed_over: list[Path] = field(default_factory=list)

    def add(self, split: Split, entries: list[str]) -> None:
        images, missing = {}, list[LeftOut]()
        for entry in entries:
            root, place = self._located(entry)
            if place.is_dir():
                found, others = files.listing(place)
                self.passed_over += others
            else:
                found = dict(_listed_in(place, root, missing))
            prefix, real = f"{entry}/" if len(entries) > 1 else "", place.resolve()
            for path, name in found.items():
                sample = Sample(prefix + name.as_posix(), path, split=split)
                images[sample] = root, real / name if place.is_dir() else path
        if not images:
            raise probes.NoImagesError(f"{self.file}: {split}: there is no image in {place}")
        self.images |= images
        self.left_out += missing

    def label_files(self, folder: str, *suffixes: str) -> dict[Sample, Path]:
        labels = yolo.LabelFinder(folder, suffixes)
        return {s: labels.of(root, s.path, real) for s, (root, real) in self.images.items()}

    def _located(self, entry: str) -> tuple[Path, Path]:
        """The data set's root, and a split's folder or list.

        lightly-train starts `path` from the file, and ultralytics from the working directory or its
        `datasets_dir`. A moved data set still has its file at its root. Roboflow writes
        `../train/images` for `train/images`.
        """
        starts = (self.file.parent, Path.cwd(), *_datasets_dir())
        tried = [
            (root, probes.resolve(spelling, root))
            for root in (*(probes.resolve(self.path, start) for start in starts), self.file.parent)
            for spelling in (entry, entry.removeprefix("../"))
        ]
        if found := next((pair for pair in tried if pair[1].exists()), None):
            return found
        raise probes.NoImagesError(f"{self.file}: no such file or folder: {tried[0][1]}")


def _datasets_dir() -> list[Path]:
    """From ultralytics' settings. Importing it would take seconds, and write to them."""
    home = os.environ.get("YOLO_CONFIG_DIR") or platformdirs.user_config_dir(roaming=True)
    try:
        return [
            Path(
                files.json_of(Path(home, "Ultralytics", "settings.json").expanduser())[
                    "datasets_dir"
                ]
            )
        ]
    except (ImageError, KeyError, TypeError):
        return []


def _listed_in(file: Path, root: Path, missing: list[LeftOut]) -> Iterator[tuple[Path, Path]]:
    beside, finder, here = ImageFinder(file.parent), ImageFinder(root), ImageFinder(Path.cwd())
    for line in files.lines(file):
        paths = beside.exact(line) or finder.matches(line) or here.exact(line)
        if len(paths) == 1:
            yield paths[0], files.from_root(paths[0], root)
        else:
            missing.append(LeftOut(line, "listed, but not found"))
