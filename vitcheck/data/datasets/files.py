"""What the formats share: listing images, naming splits, and reading annotation files."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from vitcheck.data import folders, probes
from vitcheck.data.datasets.sample import Split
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
    "trainval": "train",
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
    return next(filter(None, map(split_of, (name, *_words(name)))), None)


def without_split(name: str) -> str:
    """`obj_valid_data` is `obj data`."""
    return " ".join(word for word in _words(name) if not split_of(word)).casefold()


def _words(name: str) -> list[str]:
    return re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)


def split_folders(folder_names: Collection[str]) -> dict[str, Split]:
    """Those that are splits: `train` beside `val`, or `X_train` beside `X_val`.

    Beside `bus`, a lone `train` is a class, and so are `bullet_train` and `test_tube`.
    """
    named = {name: split for name in folder_names if (split := split_in(name))}
    if len(named) == len(folder_names) and (
        len({*named.values()}) > 1 or all(map(split_of, named))
    ):
        return named
    alike = defaultdict(set)
    for name, split in named.items():
        alike[without_split(name)].add(split)
    return {name: split for name, split in named.items() if len(alike[without_split(name)]) > 1}


def listing(folder: Path) -> tuple[dict[Path, Path], list[Path]]:
    """Each image under a folder with its path from there, and those in other formats."""
    if not folder.is_dir():
        raise probes.NoImagesError(f"no such folder: {folder}")
    try:
        found, others = probes.search(str(folder), folder, MAX_IMAGES)
    except probes.NoImagesError:
        return {}, []
    return {path: path.relative_to(folder) for path in found}, others


def images_in(folder: Path) -> dict[Path, Path]:
    return listing(folder)[0]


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
    except (RecursionError, ValueError) as error:
        raise ImageError(f"{path}: not valid JSON: {error}") from error


def xml_of(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(content(path, limit).lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ImageError(f"{path}: not valid XML: {error}") from error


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
    return names.normal(" ".join(str(name).replace("\0", " ").split()))


@contextmanager
def expecting(where: object, what: str) -> Iterator[None]:
    """For code that takes a file's content to have the right form."""
    try:
        yield
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise ImageError(f"{where}: expected {what}") from error


def is_image_name(name: str) -> bool:
    return PurePosixPath(name.strip()).suffix.lower() in SUFFIXES
