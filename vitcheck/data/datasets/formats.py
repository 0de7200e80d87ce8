"""Which format a file or a folder is in. Each format is one file beside this one."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vitcheck.data import probes
from vitcheck.data.datasets import (
    box_tables,
    class_folders,
    class_tables,
    coco,
    cvat,
    files,
    label_studio,
    labelme,
    leftovers,
    mask_config,
    mask_folders,
    splits,
    tables,
    voc,
    yolo,
    yolo_config,
)
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import Columns, DataSet, LeftOut, Sample, Split, TargetKind
from vitcheck.errors import ImageError
from vitcheck.text import listed

_CONFIGS = (".yaml", ".yml")
Files = Mapping[Path, Path]
"""Each image, with its path from a folder."""


def find(text: str, base: Path, columns: Columns) -> list[DataSet]:
    """What a path holds: one data set for each kind of target, or else one without labels."""
    path = probes.resolve(text, base)
    if text.startswith("sample:") or not path.exists() or files.is_image_name(path.name):
        found, others = probes.search(text, base, files.MAX_IMAGES)
        root = probes.common_folder([each.parent for each in found])
        data = _unlabelled({each: Path(probes.from_folder(each, root)) for each in found})
        return [replace(data, passed_over=tuple(others))]
    if path.is_dir() or path.suffix.lower() == ".data":  # Darknet's names what lies beside it
        return _folder(path if path.is_dir() else path.parent, columns)
    if path.suffix.lower() in _CONFIGS:
        if described := _configured(path):
            return described
        raise ImageError(
            f"{path} describes no data set: expected `val` and `names`, as for YOLO, or `val` with "
            "`images` and `masks`, or with `annotations`, as for lightly-train"
        )
    data = _file(path, columns)
    return [
        data if files.split_in(path.stem) else splits.unpooled(data, ImageFinder.around(path).root)
    ]


def _file(path: Path, columns: Columns) -> DataSet:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return cvat.read(path)
    if suffix == ".json":
        content = files.json_of(path, coco.without_outlines)
        if isinstance(content, list):
            return label_studio.from_tasks(path, content)
        if isinstance(content, dict) and "shapes" in content:
            raise ImageError(f"{path} is labelme's file for one image; name its folder")
        return coco.read(path, content)
    if suffix not in (*tables.SUFFIXES, ".txt"):
        raise ImageError(
            f"{path} is no image or data set; name a folder, a YAML, JSON or XML file, or a table "
            "saved as CSV"
        )
    for root in (path.parent, path.parent.parent / "images"):
        if root.is_dir() and (table := tables.parse(path, ImageFinder(root))):
            return _table(table, columns)
    raise ImageError(f"{path} lists no image that is in {path.parent}")


def _configured(path: Path) -> list[DataSet]:
    config = files.config(path)
    known = (each for each in (yolo_config, mask_config, coco) if each.recognises(config))
    return next((each.from_config(path, config) for each in known), [])


def _folder(folder: Path, columns: Columns) -> list[DataSet]:
    if described := _described(folder):
        return described
    paths, others = probes.search(str(folder), folder, files.MAX_IMAGES)
    everything = {path: path.relative_to(folder) for path in paths}
    found = _laid_out(folder, everything, columns)
    found = [splits.unpooled(data, folder) if data.kind else data for data in found]
    unread, unused = (
        leftovers.label_files(found, folder, everything),
        leftovers.images(found, everything),
    )
    return [
        replace(
            e, remarks=(*e.remarks, *unused), unread=(*e.unread, *unread), passed_over=(*others,)
        )
        for e in found
    ]


def _laid_out(folder: Path, everything: Files, columns: Columns) -> list[DataSet]:
    photos, beside = mask_folders.among_photos(everything)
    in_splits = files.split_folders({name.parts[0] for name in photos.values() if name.parts[1:]})
    boxes = _box_files(folder, photos)
    # Below COCO's `annotations/` lie maps of its objects, which are no masks of classes.
    is_coco = boxes and boxes.format == "COCO"
    maps = {
        p
        for p, n in everything.items()
        if is_coco and re.match("annotations/(panoptic|stuff)_", n.as_posix())
    }
    masks = mask_folders.read(folder, {p: name for p, name in everything.items() if p not in maps})
    if not (masks or boxes) and in_splits:
        table = _tables(folder, photos, columns, only_named=False)
        return [table] if table else _splits(folder, everything, in_splits, columns)
    masks = masks or mask_folders.side_by_side(folder, photos, beside)
    if masks:
        photos = {sample.path: photos[sample.path] for sample in masks.samples}
    boxes = (
        boxes
        or voc.read(folder)
        or yolo.from_folder(folder, photos)
        or labelme.read(folder, photos)
    )
    by_folder = None if masks or boxes else class_folders.read(photos)
    only_named = bool(masks or boxes or by_folder)
    table = _tables(folder, photos, columns, only_named=only_named, has_boxes=bool(boxes))
    found = [each for each in (boxes, masks, table or by_folder) if each] or [_unlabelled(photos)]
    stray = [] if masks else [LeftOut(name.as_posix(), "a mask") for name in beside.values()]
    return [replace(each, left_out=(*each.left_out, *stray)) for each in found]


def _box_files(folder: Path, photos: Files) -> DataSet | None:
    """Files that each hold the boxes of many images."""
    sidecars = {path.stem for path in photos}
    paths = [
        path
        for place in filter(None, (folder, files.subfolder(folder, "annotations")))
        for path in files.files_in(place, ".json", ".xml")
        if path.stem not in sidecars
    ]
    # COCO's own download has captions and keypoints for the same images.
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    for what, tool in (("COCO files", coco), ("CVAT files", cvat), ("exports", label_studio)):
        own = [path for path in paths if tool.is_one(files.content(path))]
        if data := splits.of_files(own, lambda path: _file(path, Columns()), what):
            return data
    return None


def _described(folder: Path) -> list[DataSet]:
    """The data sets of the YAML files in a folder."""
    paths = files.files_in(folder, *_CONFIGS)
    by_kind: dict[TargetKind | None, dict[Path, DataSet]] = defaultdict(dict)
    for path in [path for path in paths if path.stem == "data"] or filter(_may_describe, paths):
        for data in _configured(path):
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


def _holds_boxes(table: tables.Table) -> bool:
    return box_tables.holds_boxes(table) or bool(label_studio.columns_of(table))


def _table(table: tables.Table, columns: Columns) -> DataSet:
    if not _holds_boxes(table):
        return class_tables.read(table, columns)
    if columns.label:
        data = class_tables.read(table, columns)
        remark = f"The boxes in {table.file.name} are not read, since `label` asks for classes."
        return replace(data, remarks=(remark,))
    return (
        label_studio.from_table(table)
        if label_studio.columns_of(table)
        else box_tables.read(table, columns.by)
    )


def _tables(
    folder: Path, photos: Files, columns: Columns, *, only_named: bool, has_boxes: bool = False
) -> DataSet | None:
    """Beside other labels, a table counts only if it, or the user, names a column of labels."""
    finder, asked = ImageFinder(folder), columns != Columns()
    of_boxes, of_classes = {}, {}
    for path in files.files_in(folder, *tables.SUFFIXES):
        try:
            table = tables.parse(path, finder)
        except ImageError:
            if asked or not only_named:
                raise
            continue
        if table and _holds_boxes(table) and not columns.label:
            of_boxes[path] = table
        elif (
            table and len(table.columns) > 1 and (asked or table.names_its_labels or not only_named)
        ):
            of_classes[path] = table
    found = of_classes if has_boxes else of_boxes or of_classes
    if not (data := splits.of_files([*found], lambda path: _table(found[path], columns), "tables")):
        return None
    named = {
        path
        for table in found.values()
        for name in set(table.columns[table.image_column])
        for path in finder.matches(name)
    }
    unlisted = [
        LeftOut(name.as_posix(), "not in the table")
        for path, name in photos.items()
        if path not in named
    ]
    unread = tuple(of_classes.keys() - found.keys())
    return replace(data, left_out=(*data.left_out, *unlisted), unread=unread)


def _splits(
    folder: Path, images: Files, named: Mapping[str, Split], columns: Columns
) -> list[DataSet]:
    # Beside `train` and `val`, `train_labels` and `val_labels` are something else.
    plain = {name: split for name, split in named.items() if files.split_of(name)}
    named = plain if len(plain) > 1 else named
    places: dict[Split, str] = {}
    for name, split in sorted(named.items()):
        if places.setdefault(split, name) != name:
            raise ImageError(f"{folder} has both {places[split]} and {name}; name the one to score")
    if "val" in places:
        places.pop("test", None)
    by_kind: dict[TargetKind | None, dict[Split, DataSet]] = defaultdict(dict)
    for split, top in places.items():
        own = {path: name.relative_to(top) for path, name in images.items() if name.parts[0] == top}
        for data in _described(folder / top) or _laid_out(folder / top, own, columns):
            by_kind[data.kind][split] = data
    stray = [
        LeftOut(n.as_posix(), "in no split") for n in images.values() if n.parts[0] not in named
    ]
    found = []
    for parts in [parts for kind, parts in by_kind.items() if kind] or [by_kind[None]]:
        data = splits.joined(parts)
        bare = [
            f"{top} has no {data.kind}, so it is not used."
            for split, top in places.items()
            if split not in parts
        ]
        remarks = (*data.remarks, *bare)
        found.append(replace(data, left_out=(*data.left_out, *stray), remarks=remarks))
    return found


def _unlabelled(images: Mapping[Path, Path]) -> DataSet:
    samples = tuple(Sample(name.as_posix(), path) for path, name in images.items())
    return DataSet("images", None, samples)
