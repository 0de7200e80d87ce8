"""From a suite's `images:` to probe images with unique ids."""

from __future__ import annotations

import glob
import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from vitcheck.errors import ImageError, suggest
from vitcheck.images import SUFFIXES, sample_path
from vitcheck.options import ImageEntry
from vitcheck.spec import Probe

MAX_IMAGES = 100_000


class EntryError(ImageError):
    """One entry of an `images:` list is at fault."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def resolve(text: str, base: Path) -> Path:
    """A path as typed on any system, made absolute. Links keep their names."""
    return Path(os.path.normpath(base.absolute() / os.path.expanduser(text.replace("\\", "/"))))  # noqa: PTH111


def find(text: str, base: Path) -> list[Path]:
    """The image files that a file, glob, folder or `sample:` names, sorted alike everywhere."""
    if text.startswith("sample:"):
        return [sample_path(text.removeprefix("sample:").strip())]
    path = resolve(text, base)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        return [path]
    # glob, unlike pathlib, passes over hidden files such as ._photo.jpg and .ipynb_checkpoints.
    if os.path.isdir(path):  # noqa: PTH112
        root, pattern = path, "**/*"
    elif glob.has_magic(text):
        root, pattern = base, os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111
    else:
        siblings = (
            [other.name for other in path.parent.iterdir()] if os.path.isdir(path.parent) else []
        )  # noqa: PTH112
        hint = suggest(path.name, siblings)
        raise ImageError(f"no such file or folder: {path}." + f" {hint}" * hint.startswith("Did"))
    matches = glob.iglob(_any_case_suffix(pattern), root_dir=root, recursive=True)  # noqa: PTH207
    found = _images(resolve(match, root) for match in matches)
    if not found:
        raise ImageError(f"{text!r} matches no image (looked in {root})")
    return found


def _any_case_suffix(pattern: str) -> str:
    """`*.jpg` takes a camera's IMG_1.JPG too, as it would on Windows."""
    stem, dot, suffix = pattern.rpartition(".")
    if not (dot and suffix.isalpha()):
        return pattern
    return stem + dot + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix)


def _images(paths: Iterable[Path]) -> list[Path]:
    images = (path for path in paths if path.suffix.lower() in SUFFIXES and not path.is_dir())
    found = list(itertools.islice(images, MAX_IMAGES + 1))
    if len(found) > MAX_IMAGES:
        raise ImageError(f"it names more than the limit of {MAX_IMAGES:,} images")
    return sorted(found, key=Path.as_posix)


def collect(entries: Sequence[ImageEntry], base: Path) -> tuple[Probe, ...]:
    """A later entry for the same file refines the earlier one, so a folder can gain an `expect`."""
    chosen: dict[tuple[Path, str | None], tuple[int, ImageEntry]] = {}
    for index, entry in enumerate(entries):
        try:
            paths = find(entry.path, base)
        except ImageError as error:
            raise EntryError(index, str(error)) from error
        if len(paths) > 1 and (entry.id or entry.mask):
            raise EntryError(index, f"id and mask belong to one image, but this names {len(paths)}")
        if entry.mask and not resolve(entry.mask, base).is_file():
            raise EntryError(index, f"no such mask: {resolve(entry.mask, base)}")
        for path in paths:
            if entry.id:
                chosen.pop((path, None), None)
            if entry.id or entry.expect or entry.mask or (path, None) not in chosen:
                chosen[path, entry.id] = (index, entry)

    names = [
        _normal(
            entry.id
            or (
                entry.path.partition(":")[2].strip()
                if entry.path.startswith("sample:")
                else path.stem
            )
        )
        for (path, _), (_, entry) in chosen.items()
    ]
    uses = Counter(name.casefold() for name in names)
    clashing = [
        path.parent
        for (path, given), name in zip(chosen, names, strict=True)
        if uses[name.casefold()] > 1 and not given and not _is_sample(chosen[path, given][1])
    ]
    root = Path(os.path.commonpath(clashing)) if clashing else base
    probes: dict[str, Probe] = {}
    for ((path, given), (index, entry)), name in zip(chosen.items(), names, strict=True):
        if uses[name.casefold()] > 1 and not given:  # cats/1.jpg and dogs/1.jpg keep their folders
            name = entry.path if _is_sample(entry) else _normal(path.relative_to(root).as_posix())
        if name in probes:
            raise EntryError(
                index, f"the id {name!r} is taken by {probes[name].path}; give another id"
            )
        mask = resolve(entry.mask, base) if entry.mask else None
        probes[name] = Probe(name, path, tuple(entry.expect), mask)
    return tuple(probes.values())


def _is_sample(entry: ImageEntry) -> bool:
    return entry.path.startswith("sample:")


def _normal(name: str) -> str:
    """macOS may hand back accents decomposed, and Linux bytes that are not text at all."""
    return unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()
