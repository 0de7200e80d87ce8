"""From a suite's `images:` to probe images with unique ids."""

from __future__ import annotations

import glob
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from vitcheck.core import names
from vitcheck.core.options import ImageEntry
from vitcheck.core.spec import Probe
from vitcheck.data import folders
from vitcheck.data.images import SUFFIXES, sample_path
from vitcheck.errors import ImageError, did_you_mean

if TYPE_CHECKING:
    from vitcheck.data.datasets import DataSet

# pathlib raises on an overlong or forbidden name, and its glob takes hidden files.
# ruff: noqa: PTH111, PTH113, PTH207

MAX_IMAGES = 100_000
_OTHER_FORMATS = frozenset(
    {".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".jpe", ".exr", ".hdr", ".tga", ".psd"}
    | {".svg", ".dcm", ".pbm", ".pnm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf"}
)


class NoImagesError(ImageError):
    """A folder or a glob holds no image."""


class EntryError(ImageError):
    """One entry of an `images:` list is at fault."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


@dataclass(frozen=True)
class ListedProbe(Probe):
    """The first probe of a list, with what a report should say of the list."""

    passed_over: tuple[Path, ...] = ()
    """Images in a format that is not read."""
    data_sets: tuple[DataSet, ...] = field(default=(), compare=False, repr=False)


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
    if sample := _sample(text):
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


def _sample(text: str) -> str | None:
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


@dataclass(frozen=True)
class _Draft:
    """A probe whose id may yet have to tell it from another."""

    probe: Probe
    index: int
    """The entry that last spoke of it."""
    named: bool = False
    """The suite gave the id."""
    sample: bool = False


def collect(entries: Sequence[ImageEntry], base: Path) -> tuple[Probe, ...]:
    """Entries for the same file add up, so one photo of a folder can gain an `id` or `expect`."""
    drafts: dict[Path, list[_Draft]] = defaultdict(list)
    passed_over: list[Path] = []
    data_sets = []
    for index, entry in enumerate(entries):
        try:
            if entry.scored:
                data_sets.append(data := _data_set(entry, base))
                paths, others = [sample.path for sample in data.samples], [*data.passed_over]
            else:
                paths, others = search(entry.path, base)
            mask = _mask(entry, len(paths), base)
        except ImageError as error:
            raise EntryError(index, str(error)) from error
        passed_over += others
        for path in paths:
            drafts[path] = _refined(drafts[path], path, mask, entry, index)
        if len(drafts) > MAX_IMAGES:
            raise EntryError(index, too_many(MAX_IMAGES))
    found = _told_apart([draft for each in drafts.values() for draft in each])
    others = [path for path in passed_over if path not in drafts]
    if others or data_sets:
        first = ListedProbe(**vars(found[0]), passed_over=(*others,), data_sets=(*data_sets,))
        return first, *found[1:]
    return found


def _data_set(entry: ImageEntry, base: Path) -> DataSet:
    from vitcheck.data import datasets  # which lists its images with this module

    options = entry.model_dump(include={"label", "by", "max_images", "skip_unreadable"})
    return datasets.scored_images(datasets.Request(entry.path, **options), base)


def _mask(entry: ImageEntry, count: int, base: Path) -> Path | None:
    if count > 1 and (entry.id or entry.mask):
        raise ImageError(f"id and mask belong to one image, but this names {count}")
    mask = resolve(entry.mask, base) if entry.mask else None
    if mask and not os.path.isfile(mask):
        raise ImageError(f"no such mask: {mask}")
    return mask


def _refined(
    known: list[_Draft], path: Path, mask: Path | None, entry: ImageEntry, index: int
) -> list[_Draft]:
    """One file's drafts after `entry`. Only a second id makes a second probe of a file."""
    given, sample = entry.id and names.normal(entry.id), _sample(entry.path)

    def meant(draft: _Draft) -> bool:
        return not given or not draft.named or draft.probe.id == given

    def refine(draft: _Draft) -> _Draft:
        old = draft.probe
        probe = Probe(given or old.id, path, tuple(entry.expect) or old.expect, mask or old.mask)
        return _Draft(probe, index, draft.named or bool(given), draft.sample)

    if not any(map(meant, known)):
        fresh = Probe(sample or names.normal(path.stem), path)
        known = [*known, _Draft(fresh, index, sample=bool(sample))]
    return [refine(draft) if meant(draft) else draft for draft in known]


def common_folder(folders: Sequence[PurePath]) -> PurePath | None:
    """The deepest folder that holds them all. On Windows, two drives have none."""
    candidates = (folders[0], *folders[0].parents)
    return next((root for root in candidates if all(f.is_relative_to(root) for f in folders)), None)


def from_folder(path: PurePath, root: PurePath | None) -> str:
    return (path if root is None else path.relative_to(root)).as_posix()


def _told_apart(drafts: Sequence[_Draft]) -> tuple[Probe, ...]:
    """Images with one stem keep as much of their paths as differs: cats/1.jpg and dogs/1.jpg."""
    alike: dict[str, list[_Draft]] = defaultdict(list)
    for draft in drafts:
        alike[draft.probe.id.casefold()].append(draft)
    roots = {
        name: common_folder(parents)
        for name, group in alike.items()
        if len(group) > 1
        and (parents := [d.probe.path.parent for d in group if not (d.named or d.sample)])
    }
    probes: dict[str, Probe] = {}
    for draft in drafts:
        probe, name = draft.probe, draft.probe.id.casefold()
        if len(alike[name]) > 1 and not draft.named:
            longer = f"sample:{probe.id}" if draft.sample else from_folder(probe.path, roots[name])
            probe = replace(probe, id=names.normal(longer))
        if probe.id in probes:
            taken = f"the id {probe.id!r} is taken by {probes[probe.id].path}; give another id"
            raise EntryError(draft.index, taken)
        probes[probe.id] = probe
    return tuple(probes.values())
