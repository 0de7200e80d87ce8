"""From a suite's `images:` to probe images with unique ids."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from vitcheck.data import datasets, probes
from vitcheck.data.datasets import DataSet
from vitcheck.data.probes import common_folder, from_folder, resolve, sample_name, search, too_many
from vitcheck.errors import ImageError
from vitcheck.files import names
from vitcheck.spec import Probe
from vitcheck.spec.options import ImageEntry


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
        if len(drafts) > probes.MAX_IMAGES:
            raise EntryError(index, too_many(probes.MAX_IMAGES))
    found = _told_apart([draft for each in drafts.values() for draft in each])
    others = [path for path in passed_over if path not in drafts]
    if others or data_sets:
        first = ListedProbe(**vars(found[0]), passed_over=(*others,), data_sets=(*data_sets,))
        return first, *found[1:]
    return found


def _data_set(entry: ImageEntry, base: Path) -> DataSet:
    options = entry.model_dump(include={"label", "by", "max_images", "skip_unreadable"})
    return datasets.scored_images(datasets.Request(entry.path, **options), base)


def _mask(entry: ImageEntry, count: int, base: Path) -> Path | None:
    if count > 1 and (entry.id or entry.mask):
        raise ImageError(f"id and mask belong to one image, but this names {count}")
    mask = resolve(entry.mask, base) if entry.mask else None
    if mask and not os.path.isfile(mask):  # noqa: PTH113 (pathlib raises on an overlong name)
        raise ImageError(f"no such mask: {mask}")
    return mask


def _refined(
    known: list[_Draft], path: Path, mask: Path | None, entry: ImageEntry, index: int
) -> list[_Draft]:
    """One file's drafts after `entry`. Only a second id makes a second probe of a file."""
    given, sample = entry.id and names.normal(entry.id), sample_name(entry.path)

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
