"""Which format a file or a folder is in. Each format is one file beside this one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vitcheck.data import folders, probes
from vitcheck.data.datasets import (
    class_folders,
    coco,
    files,
    mask_config,
    mask_folders,
    tables,
    voc,
    yolo,
)
from vitcheck.data.datasets.sample import Columns, DataSet, LeftOut, Sample, Split, TargetKind
from vitcheck.errors import ImageError
from vitcheck.text import listed

_CONFIGS = (".yaml", ".yml")
_LABEL_FILES = (*tables.SUFFIXES, ".xml", ".json", ".jsonl", ".txt", ".xlsx", ".xls", ".parquet")


def find(text: str, base: Path, columns: Columns) -> list[DataSet]:
    """What a path holds: one data set for each kind of target, or else one without labels."""
    path = probes.resolve(text, base)
    if text.startswith("sample:") or not path.exists() or files.is_image_name(path.name):
        found, others = probes.search(text, base, files.MAX_IMAGES)
        root = probes.common_folder([each.parent for each in found])
        data = _unlabelled({each: Path(probes.from_folder(each, root)) for each in found})
        return [replace(data, passed_over=tuple(others))]
    return _folder(path, columns) if path.is_dir() else [_file(path, columns)]


def _file(path: Path, columns: Columns) -> DataSet:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return coco.read(path)
    if suffix in _CONFIGS:
        if data := _configured(path):
            return data
        raise ImageError(
            f"{path} describes no data set: expected `val` and `names`, as for YOLO, or `val` with "
            "`images` and `masks`, or with `annotations`, as for lightly-train"
        )
    if suffix not in (*tables.SUFFIXES, ".txt"):
        raise ImageError(
            f"{path} is no image or data set; name a folder, a YAML or COCO file, or a table "
            "saved as CSV"
        )
    if table := tables.parse(path, files.ImageFinder(path.parent)):
        return tables.read(table, columns)
    raise ImageError(f"{path} lists no image that is in {path.parent}")


def _configured(path: Path) -> DataSet | None:
    config = files.config(path)
    known = (each for each in (yolo, mask_config, coco) if each.recognises(config))
    return next((each.from_config(path, config) for each in known), None)


def _folder(folder: Path, columns: Columns) -> list[DataSet]:
    if described := _described(folder):
        return described
    found, others = probes.search(str(folder), folder, files.MAX_IMAGES)
    inside = _laid_out(folder, {path: path.relative_to(folder) for path in found}, columns)
    return [replace(data, passed_over=tuple(others)) for data in inside]


def _laid_out(folder: Path, everything: Mapping[Path, Path], columns: Columns) -> list[DataSet]:
    photos, beside = mask_folders.among_photos(everything)
    subfolders = {name.parts[0] for name in photos.values() if len(name.parts) > 1}
    in_splits = files.are_splits(subfolders)
    masks = mask_folders.read(folder, everything)
    boxes = coco.from_folder(folder, photos)
    if not (masks or boxes) and in_splits:
        table = _tables(folder, photos, columns, only_named=False)
        return [table] if table else _splits(folder, columns, photos)
    masks = masks or mask_folders.side_by_side(folder, photos, beside)
    if masks:
        photos = {sample.path: photos[sample.path] for sample in masks.samples}
    boxes = boxes or voc.read(folder) or yolo.from_folder(folder, photos)
    by_folder = None if masks or boxes else class_folders.read(photos)
    classes = (
        _tables(folder, photos, columns, only_named=bool(masks or boxes or by_folder)) or by_folder
    )
    unread: Sequence[Path]
    if found := [each for each in (boxes, masks, classes) if each]:
        unread = (
            files.files_in(folder, *tables.SUFFIXES) if classes is by_folder is not None else []
        )
    else:
        found, unread = [_unlabelled(photos)], _label_files(folder, photos)
    stray = [] if masks else [LeftOut(name.as_posix(), "a mask") for name in beside.values()]
    return [replace(e, left_out=(*e.left_out, *stray), unread=tuple(unread)) for e in found]


def _described(folder: Path) -> list[DataSet]:
    """The data sets of the YAML files in a folder."""
    paths = files.files_in(folder, *_CONFIGS)
    by_kind: dict[TargetKind | None, dict[Path, DataSet]] = defaultdict(dict)
    for path in [path for path in paths if path.stem == "data"] or filter(_may_describe, paths):
        if data := _configured(path):
            by_kind[data.kind][path] = data
    for found in by_kind.values():
        if len(found) > 1:
            names = listed(path.name for path in found)
            raise ImageError(f"{folder} holds several data sets ({names}); name the one to score")
    return [data for found in by_kind.values() for data in found.values()]


def _may_describe(path: Path) -> bool:
    """Any other YAML file is no concern of a data set's, even if it is damaged."""
    keys = {key.decode() for key in re.findall(rb"(\w+)['\"]?\s*:", files.content(path))}
    return any(map(files.split_of, keys)) and bool(keys & {"names", "nc", "masks", "annotations"})


def _tables(
    folder: Path, photos: Mapping[Path, Path], columns: Columns, *, only_named: bool
) -> DataSet | None:
    """Beside other labels, a table counts only if it, or the user, names a column of labels."""
    finder, asked = files.ImageFinder(folder), columns != Columns()
    found = []
    for path in files.files_in(folder, *tables.SUFFIXES):
        try:
            table = tables.parse(path, finder)
        except ImageError:
            if asked or not only_named:
                raise
            continue
        if table and len(table.columns) > 1 and (asked or table.names_its_labels or not only_named):
            found.append(table)
    splits = {split: each for each in found if (split := files.split_in(each.file.stem))}
    if len(found) > 1 and len(splits) < len(found):
        names = listed(each.file.name for each in found)
        raise ImageError(f"{folder} holds several tables ({names}); name the one to score")
    if not found:
        return None
    if len(found) > 1:
        data = _joined({split: tables.read(each, columns) for split, each in splits.items()})
    else:
        data = tables.read(found[0], columns)
    named = {
        path
        for table in found
        for name in table.columns[table.image_column]
        for path in finder.matches(name)
    }
    unlisted = [
        LeftOut(name.as_posix(), "not in the table")
        for path, name in photos.items()
        if path not in named
    ]
    return replace(data, left_out=(*data.left_out, *unlisted))


def _splits(folder: Path, columns: Columns, photos: Mapping[Path, Path]) -> list[DataSet]:
    tops = {name.parts[0] for name in photos.values()}
    places: dict[Split, Path] = {}
    for path in folders.subfolders(folder):
        split = files.split_of(path.name) if path.name in tops else None
        if split and places.setdefault(split, path) != path:
            raise ImageError(
                f"{folder} has both {places[split].name} and {path.name}; name the one to score"
            )
    if "val" in places:
        places.pop("test", None)
    by_kind: dict[TargetKind | None, dict[Split, DataSet]] = defaultdict(dict)
    for split, path in places.items():
        for data in _folder(path, columns):
            by_kind[data.kind][split] = data
    stray = [
        LeftOut(name.as_posix(), "in no split")
        for name in photos.values()
        if not files.split_of(name.parts[0])
    ]
    found = []
    for parts in [parts for kind, parts in by_kind.items() if kind] or [by_kind[None]]:
        data = _joined(parts)
        bare = [
            f"{path.name} has no {data.kind}, so it is not used."
            for split, path in places.items()
            if split not in parts
        ]
        remarks = (*data.remarks, *bare)
        found.append(replace(data, left_out=(*data.left_out, *stray), remarks=remarks))
    return found


def _joined(parts: Mapping[Split, DataSet]) -> DataSet:
    return replace(
        parts.get("val") or next(iter(parts.values())),
        samples=tuple(replace(s, split=split) for split in parts for s in parts[split].samples),
        left_out=tuple(each for part in parts.values() for each in part.left_out),
        remarks=tuple(each for part in parts.values() for each in part.remarks),
        unread=tuple(each for part in parts.values() for each in part.unread),
    )


def _unlabelled(images: Mapping[Path, Path]) -> DataSet:
    samples = tuple(Sample(name.as_posix(), path) for path, name in images.items())
    return DataSet("images", None, samples)


def _label_files(folder: Path, images: Mapping[Path, Path]) -> Sequence[Path]:
    """Tables, and files that are named as an image is."""
    stems = {path.stem for path in images}
    return [
        path
        for path in files.files_in(folder, *_LABEL_FILES, deep=True)
        if path.stem in stems or (path.parent == folder and path.suffix.lower() != ".txt")
    ]
