"""Finding the image files that a path, a folder or a glob names."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from vitcheck.data import folders
from vitcheck.data.images import SUFFIXES, sample_path
from vitcheck.errors import ImageError, did_you_mean
from vitcheck.files import names

# pathlib raises on an overlong or forbidden name, and its glob takes hidden files.
# ruff: noqa: PTH111, PTH113, PTH207

MAX_IMAGES = 100_000
_OTHER_FORMATS = frozenset(
    {".heic", ".heif", ".hif", ".jxl", ".j2k", ".jpe", ".exr", ".hdr", ".tga", ".psd"}
    | {".svg", ".dcm", ".pbm", ".pnm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf"}
)


class NoImagesError(ImageError):
    """A folder or a glob holds no image."""


def too_many(limit: int) -> str:
    return f"this passes the limit of {limit:,} images"


def resolve(text: str, base: Path) -> Path:
    """A path as typed on any system, made absolute. Links keep their names."""
    return Path(os.path.normpath(base.absolute() / os.path.expanduser(text.replace("\\", "/"))))


def find(text: str, base: Path) -> list[Path]:
    """The image files that a file, glob, folder or `sample:` names, sorted alike everywhere."""
    return search(text, base)[0]


def search(text: str, base: Path, most: int | None = None) -> tuple[list[Path], list[Path]]:
    """What `find` gives, and the images among them that are in a format that is not read."""
    if sample := sample_name(text):
        return [sample_path(sample)], []
    path = resolve(text, base)
    if os.path.isfile(path):
        if path.suffix.lower() in (".yaml", ".yml", ".json", ".csv", ".tsv"):
            raise ImageError(
                f"{path} is no image; for a data set, write {{path: ..., scored: true}}"
            )
        return [path], []
    # What exists is taken as it is spelled, so a folder may be called `photos [2024]`.
    root = next(filter(os.path.isdir, (path, *path.parents)), path.parent)
    pattern = "**/*" if root == path else path.relative_to(root).as_posix()
    if not glob.has_magic(pattern):
        hint = did_you_mean(pattern.partition("/")[0], glob.glob("*", root_dir=root))
        raise ImageError(f"no such file or folder: {path}. {hint}".rstrip())
    files: dict[str, Path] = {}
    others = []
    for match in folders.matches(root, _any_case_suffix(pattern).split("/")):
        if _is_image(match):
            real = os.path.realpath(match)
            # A file that a link leads to as well keeps its own name.
            files[real] = min(files.get(real, match), match, key=_through_links)
        elif match.suffix.lower() in _OTHER_FORMATS:
            others.append(match)
        if len(files) > (most or MAX_IMAGES):
            raise ImageError(too_many(most or MAX_IMAGES))
    if not files:
        raise NoImagesError(
            f"{text!r} matches no image (looked in {root} for {' '.join(sorted(SUFFIXES))})"
        )
    # A camera's raw file beside its JPEG is no loss.
    read = {path.with_suffix("") for path in files.values()} if others else set()
    passed_over = [path for path in others if path.with_suffix("") not in read]
    return sorted(files.values(), key=Path.as_posix), passed_over


def _through_links(path: Path) -> tuple[int, str]:
    return sum(map(os.path.islink, (path, *path.parents))), path.as_posix()


def sample_name(text: str) -> str | None:
    return text.removeprefix("sample:").strip() if text.startswith("sample:") else None


def _any_case_suffix(pattern: str) -> str:
    """`*.jpg` takes a camera's IMG_1.JPG too, as it would on Windows."""
    stem, dot, suffix = pattern.rpartition(".")
    if not (dot and suffix.isalpha()):
        return pattern
    return stem + dot + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix)


def _is_image(path: Path) -> bool:
    if path.suffix.lower() not in SUFFIXES:
        return False
    # With `images: .`, each recording's PCA maps would become the next one's probe images.
    return not (
        names.CONTENT_NAMED.fullmatch(path.name) and os.path.isfile(path.with_name(names.MANIFEST))
    )


def common_folder(folders: Sequence[PurePath]) -> PurePath | None:
    """The deepest folder that holds them all. On Windows, two drives have none."""
    candidates = (folders[0], *folders[0].parents)
    return next((root for root in candidates if all(f.is_relative_to(root) for f in folders)), None)


def from_folder(path: PurePath, root: PurePath | None) -> str:
    return (path if root is None else path.relative_to(root)).as_posix()
