"""lightly-train's `data=` for semantic segmentation, as a YAML file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vitcheck.data import masks, probes
from vitcheck.data.datasets import files, mask_folders, splits
from vitcheck.data.datasets.sample import DataSet, LeftOut, Sample, Split, Target
from vitcheck.data.masks import Legend
from vitcheck.errors import ImageError

_SPLITS: tuple[Split, ...] = ("train", "val")


def recognises(config: Mapping[str, Any]) -> bool:
    return any(isinstance(config.get(s), dict) and "masks" in config[s] for s in _SPLITS)


def from_config(file: Path, config: Mapping[str, Any]) -> list[DataSet]:
    passed_over = []

    def part(split: Split) -> DataSet:
        given = config[split] if isinstance(config[split], dict) else {}
        if not all(isinstance(given.get(key), str) for key in ("images", "masks")):
            raise ImageError(f"{file}: {split} needs `images` and `masks`")
        photos, others = files.listing(folder := probes.resolve(given["images"], file.parent))
        if not photos:
            raise probes.NoImagesError(f"{file}: {split}: there is no image in {folder}")
        passed_over.extend(others)
        if "{" in given["masks"]:
            return _by_template(file, photos, given["masks"])
        folder = probes.resolve(given["masks"], file.parent)
        return mask_folders.paired(photos, files.images_in(folder), folder)

    data = splits.of_parts({split: file.name for split in _SPLITS if config.get(split)}, part)
    legend, names = _classes(file, config)
    data = replace(data, format="lightly-train masks", legend=legend, class_names=names)
    return [replace(data, passed_over=tuple(passed_over))]


def _by_template(file: Path, photos: Mapping[Path, Path], template: str) -> DataSet:
    """Such as `{image_path.parent}/{image_path.stem}_mask.png`."""
    try:
        found = {p: probes.resolve(template.format(image_path=p), file.parent) for p in photos}
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ImageError(f"{file}: {template!r} is no template of `image_path`") from error
    samples, left_out, named = [], [], set(found.values())
    for path, name in photos.items():
        if path in named:
            continue
        if found[path].is_file():
            samples.append(Sample(name.as_posix(), path, target=Target(mask=found[path])))
        else:
            left_out.append(LeftOut(name.as_posix(), "no mask"))
    if not samples:
        raise ImageError(f"{file}: no image has a mask, such as {next(iter(found.values()))}")
    return DataSet("", "masks", tuple(samples), tuple(left_out))


def _classes(file: Path, config: Mapping[str, Any]) -> tuple[Legend, dict[int, str]]:
    """A class is a name, or a name with its values or colours. Other values are unlabelled."""
    classes = config.get("classes")
    if classes is None:
        return Legend(), {}
    if isinstance(classes, str):
        classes = files.json_of(probes.resolve(classes, file.parent))
    names, numbered, colours = {}, {}, False
    try:
        ignored = set(map(int, config.get("ignore_classes") or ()))
        for number, given in classes.items():
            entry = given if isinstance(given, dict) else {"name": given, "labels": [int(number)]}
            numbered[int(number)] = files.class_name(entry["name"])
            for value in () if int(number) in ignored else entry.get("labels") or entry["values"]:
                colours = colours or isinstance(value, list)
                stored = masks.value_of(value[:3]) if isinstance(value, list) else int(value)
                names[stored] = numbered[int(number)]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ImageError(
            f"{file}: `classes` must give each number a name, or a `name` and its `labels`"
        ) from error
    return Legend(names, complete=True, colours=colours), numbered
