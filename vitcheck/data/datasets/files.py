"""What the formats share: listing images, naming splits, and reading annotation files."""

from __future__ import annotations

import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from vitcheck.data import folders, probes
from vitcheck.data.datasets.sample import Box, Split
from vitcheck.data.images import SUFFIXES
from vitcheck.errors import ImageError
from vitcheck.files import names
from vitcheck.files.storage import LFS_POINTER

MAX_IMAGES = 2_000_000
"""In a data set, before it is sampled. ImageNet has 1.3 million."""
MAX_ANNOTATION_BYTES = 1 << 30
"""COCO's `instances_train2017.json` is under half of this."""
MAX_CONFIG_BYTES = 1 << 20
_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_of(name: str) -> Split | None:
    """The split that a folder is named for, such as `Valid` or `train2017`."""
    return _SPLITS.get(re.sub(r"\d{4}$", "", name.strip().casefold()))


def split_in(name: str) -> Split | None:
    """The split that a word of a file's name means, as in `instances_val2017.json`."""
    return next(filter(None, map(split_of, re.findall("[a-zA-Z]+", name))), None)


def are_splits(folder_names: Iterable[str]) -> bool:
    """Beside `bus` and `car`, a lone `train` is a class."""
    found = set(map(split_of, folder_names))
    return len(found - {None}) > 1 or (bool(found) and None not in found)


def images_in(folder: Path) -> dict[Path, Path]:
    """Each image file under a folder, with its path from there."""
    if not folder.is_dir():
        raise ImageError(f"no such folder: {folder}")
    try:
        found = probes.search(str(folder), folder, MAX_IMAGES)[0]
    except probes.NoImagesError:
        return {}
    return {path: path.relative_to(folder) for path in found}


def files_in(folder: Path, *suffixes: str, deep: bool = False) -> list[Path]:
    found = folders.matches(folder, ["**" if deep else "*"])
    return [path for path in found if path.suffix.lower() in suffixes]


def subfolder(folder: Path, *choices: str) -> Path | None:
    """The first of these that is there, in any case."""
    present = {path.name.casefold(): path for path in folders.subfolders(folder)}
    return next((present[name] for name in map(str.casefold, choices) if name in present), None)


def stem(path: Path) -> str:
    """What an image and its label file have in common."""
    return names.normal(path.with_suffix("").as_posix())


def from_root(path: Path, root: Path) -> Path:
    """A name for an image that does not change when its data set moves."""
    return Path(probes.from_folder(path, probes.common_folder([root, path.parent])))


def content(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise ImageError(f"{path} is larger than {limit >> 20:,} MiB, the limit for its kind")
        found = path.read_bytes()
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error
    if found.startswith(LFS_POINTER):
        raise ImageError(f"{path} is a Git LFS pointer; run `git lfs pull`")
    return found


def text(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> str:
    try:
        return content(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ImageError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from error


def lines(path: Path) -> list[str]:
    """Those that are not blank, stripped."""
    return [line.strip() for line in text(path).splitlines() if line.strip()]


def json_of(path: Path, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(text(path), object_hook=hook)
    except json.JSONDecodeError as error:
        raise ImageError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error


def config(path: Path) -> dict[str, Any]:
    """A YAML file's mapping; empty if it holds anything else."""
    reader = YAML(typ="safe", pure=True)
    reader.allow_duplicate_keys = True
    try:
        found = reader.load(text(path, MAX_CONFIG_BYTES))
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}:{mark.line + 1}" if mark else path
        raise ImageError(f"{where}: not valid YAML: {getattr(error, 'problem', '')}") from error
    return found if isinstance(found, dict) else {}


def class_name(name: object) -> str:
    return names.normal(" ".join(str(name).split()))


def box(
    label: str, corners: Iterable[float], ignored: Any = None, area: float | None = None
) -> Box | None:
    """From left, top, right and bottom as shares, cut to the image. None if nothing is left."""
    left, top, right, bottom = (min(max(each, 0.0), 1.0) for each in corners)
    return (
        Box(label, left, top, right, bottom, ignored, area)
        if left < right and top < bottom
        else None
    )


class ImageFinder:
    """Finds the images that a file names, as they were typed, perhaps on another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def images(self) -> Mapping[Path, Path]:
        return images_in(self.root)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], Path]]]:
        found = defaultdict(list)
        for path, name in self.images.items():
            *parents, last = _parts(name.as_posix())
            for spelling in (last, last.rpartition(".")[0]):
                found[spelling].append((tuple(parents), path))
        return found

    def exact(self, name: str) -> list[Path]:
        if not is_image_name(name):
            return []
        path = probes.resolve(name.strip(), self.root)
        return [path] if os.path.isfile(path) else []  # noqa: PTH113 (it raises on a long name)

    def matches(self, name: str) -> list[Path]:
        """The files whose path ends as `name` does, or is its end. It may lack the extension."""
        if (found := self.exact(name)) or not (parts := _parts(name)):
            return found
        *typed, last = parts
        shared: dict[int, list[Path]] = defaultdict(list)
        for parents, path in self._by_name.get(last, ()):
            if all(a == b for a, b in zip(reversed(typed), reversed(parents), strict=False)):
                shared[min(len(typed), len(parents))].append(path)
        return shared[max(shared)] if shared else []


def is_image_name(name: str) -> bool:
    return PurePosixPath(name.strip()).suffix.lower() in SUFFIXES


def _parts(name: str) -> list[str]:
    parts = re.split(r"[\\/]", names.normal(name).strip().casefold())
    return [part for part in parts if part not in ("", ".", "..")]
