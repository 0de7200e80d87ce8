"""Putting samples in their splits: by their label files, by lists, or by their folders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from vitcheck.data.datasets import files
from vitcheck.data.datasets.finder import ImageFinder
from vitcheck.data.datasets.sample import DataSet, LeftOut, Split
from vitcheck.data.probes import NoImagesError
from vitcheck.errors import ImageError
from vitcheck.text import listed


def joined(parts: Mapping[Split, DataSet]) -> DataSet:
    return replace(
        parts.get("val") or parts.get("test") or parts["train"],
        samples=tuple(replace(s, split=split) for split in parts for s in parts[split].samples),
        left_out=tuple(each for part in parts.values() for each in part.left_out),
        remarks=tuple(each for part in parts.values() for each in part.remarks),
    )


def of_files(paths: Sequence[Path], read: Callable[[Path], DataSet], what: str) -> DataSet | None:
    """One label file, or one that is named for each split."""
    if len(paths) < 2:
        return read(paths[0]) if paths else None
    named = {split: path for path in paths if (split := files.split_in(path.stem))}
    if len(named) < len(paths):
        names = listed(path.name for path in paths)
        raise ImageError(f"{paths[0].parent} holds several {what} ({names}); name the one to score")
    if "val" in named:
        named.pop("test", None)
    return of_parts(named, lambda split: read(named[split]))


def of_parts(given: Mapping[Split, object], read: Callable[[Split], DataSet]) -> DataSet:
    """The training images may be missing: a trained model is scored without them."""
    parts, remarks = {}, []
    for split, source in given.items():
        try:
            parts[split] = read(split)
        except NoImagesError:
            if split != "train" or len(given) == 1:
                raise
            remarks.append(no_training_images(source))
    data = joined(parts)
    return replace(data, remarks=(*data.remarks, *remarks))


def no_training_images(source: object) -> str:
    return f"The training images of {source} are not on disk."


def in_image_sets(data: DataSet, folder: Path, task: str) -> DataSet:
    """By Pascal VOC's lists in `ImageSets/<task>/`."""
    sets = files.subfolder(folder, "ImageSets")
    return _in_lists(data, folder, _lists(files.subfolder(sets, task) or sets)) if sets else data


def unpooled(data: DataSet, folder: Path) -> DataSet:
    """Where labels give no splits, lists such as `train.txt` may, or the images' own folders."""
    if len({sample.split for sample in data.samples}) > 1:
        return data
    lists = _lists(folder)
    if len(lists) > 1 and (found := _in_lists(data, folder, lists)) is not data:
        return found
    places = {
        parent: files.from_root(parent / "_", folder).parent.parts
        for parent in {s.path.parent for s in data.samples}
    }
    named = files.split_folders({part for parts in places.values() for part in parts})
    own = {p: next(filter(None, map(named.get, parts)), None) for p, parts in places.items()}
    if len({*own.values()} - {None}) < 2:
        return replace(data, unread=(*data.unread, *lists)) if len(lists) > 1 else data
    samples = tuple(replace(s, split=split) for s in data.samples if (split := own[s.path.parent]))
    stray = (LeftOut(s.id, "in no split") for s in data.samples if not own[s.path.parent])
    return replace(data, samples=samples, left_out=(*data.left_out, *stray))


def _lists(folder: Path) -> dict[Path, Split]:
    paths = files.files_in(folder, ".txt")
    return {path: split for path in paths if (split := files.split_of(path.stem))}


def _in_lists(data: DataSet, folder: Path, lists: Mapping[Path, Split]) -> DataSet:
    """`data` itself if they list none of its images."""
    finder = ImageFinder(folder, {s.path: files.from_root(s.path, folder) for s in data.samples})
    members: dict[Split, set[Path]] = defaultdict(set)
    both, missing = set[Path](), []
    told = {PurePosixPath(each.name).stem for each in data.left_out}
    for path, split in lists.items():
        for line in files.lines(path):
            # A line may go on to name the image's label file, or its class.
            found = finder.matches(line) or finder.matches(line.split()[0])
            (both if path.stem.casefold() == "trainval" else members[split]).update(found)
            unused = split == "test" and "val" in lists.values()
            if not (found or unused or PurePosixPath(line).stem in told):
                missing.append(LeftOut(line, "listed, but not found"))
    members["train"] |= both - members["val"]
    samples = tuple(
        replace(sample, split=split)
        for split in sorted(members)
        for sample in data.samples
        if sample.path in members[split]
    )
    if not samples:
        return data
    placed = {sample.path for sample in samples}
    stray = (LeftOut(s.id, "in no split") for s in data.samples if s.path not in placed)
    return replace(data, samples=samples, left_out=(*data.left_out, *missing, *stray))
