"""Data sets as they lie on disk: `read` gives the samples to score and those to learn from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from vitcheck.data import probes
from vitcheck.data.datasets import class_names, exif, formats, selection
from vitcheck.data.datasets.sample import (
    Box,
    Columns,
    DataSet,
    LeftOut,
    Sample,
    Target,
    TargetKind,
)
from vitcheck.data.masks import Colour, MaskSet
from vitcheck.errors import ImageError
from vitcheck.text import counted, listed

__all__ = ["Box", "DataSet", "LeftOut", "Request", "Sample", "Target", "TargetKind", "read"]

T = TypeVar("T")
_EXPECTED = {
    "classes": "at least two class folders, or a table that lists its images",
    "masks": "images/ and masks/, or another layout of masks",
    "boxes": "YOLO, COCO, Pascal VOC, CVAT, Label Studio or labelme files, or a table of corners",
}
_known: ContextVar[dict[Hashable, Any] | None] = ContextVar("known", default=None)


@dataclass(frozen=True)
class Request:
    """What to read. The fields are the options of a labelled check."""

    folder: str
    train: str | None = None
    label: str | None = None
    by: str | None = None
    max_images: int | None = None
    skip_unreadable: bool = False
    ignore_index: int | Colour | None = None

    def options(self) -> dict[str, Any]:
        """Those that are set."""
        return {k: v for k, v in vars(self).items() if v is not None and v is not False}

    def of_kind(self, kind: TargetKind) -> Request:
        """Without the options that belong to other kinds of target."""
        own = self if kind == "masks" else replace(self, ignore_index=None)
        return own if kind == "classes" else replace(own, label=None)


@contextmanager
def reading_once() -> Iterator[None]:
    """Within this, files are taken not to change, and each data set is read only once."""
    known = _known.get()
    token = _known.set({} if known is None else known)
    try:
        yield
    finally:
        _known.reset(token)


def _once(work: Callable[..., T], *given: Hashable) -> T:
    if (known := _known.get()) is None:
        return work(*given)
    if (work, given) not in known:
        known[work, given] = work(*given)
    found: T = known[work, given]
    return found


def kinds(request: Request, base: Path) -> list[TargetKind]:
    """The kinds of target that the images to score have."""
    return [data.kind for data in _found(request.folder, request, base) if data.kind]


def has_table(request: Request, base: Path) -> bool:
    return any(data.from_table for data in _found(request.folder, request, base))


def _found(text: str, request: Request, base: Path) -> list[DataSet]:
    return _once(formats.find, text, base, Columns(request.label, request.by))


def _of_kind(text: str, request: Request, base: Path, kind: TargetKind | None) -> DataSet:
    found = _found(text, request, base)
    if data := next((each for each in found if kind in (None, each.kind)), None):
        return data
    held = f"It holds {found[0].kind}" if found[0].kind else f"Expected {_EXPECTED[kind or '']}"
    raise ImageError(f"{probes.resolve(text, base)} has no {kind}. {held}")


def read(
    request: Request, base: Path, kind: TargetKind | None = None, *, learns: bool = True
) -> DataSet:
    """The `val` samples to score, then the `train` ones, under ids that tell them apart.

    With no `train` samples, a task cross-validates. With no `kind`, it takes the first there is.
    Unless it `learns`, it gives only the samples to score, and opens no training image.
    """
    return _once(_read, request, base, kind, learns)


def scored_images(request: Request, base: Path) -> DataSet:
    """What `read` scores, for checks that need no labels."""
    data = _of_kind(request.folder, request, base, None)
    split = selection.scored_split(data)
    given = selection.in_split(data, split)
    chosen, left_out = _once(_sampled, tuple(given), request.max_images, request.skip_unreadable)
    told = f"{_count(len(given), request.max_images)} images"
    told += f" of {split}" if len(given) < len(data.samples) else ""
    summary = (
        f"Read {request.folder}: {told}, {'not using their' if data.kind else 'with no'} labels."
    )
    return _finished(data, chosen, left_out, summary, request, len(given))


def _sampled(
    samples: Sequence[Sample], most: int | None, skip_unreadable: bool
) -> tuple[list[Sample], list[LeftOut]]:
    chosen = selection.stratified(samples, most)
    if len(chosen) > probes.MAX_IMAGES:
        raise ImageError(f"{probes.too_many(probes.MAX_IMAGES)}; `max_images` takes a sample")
    faults = selection.unreadable(chosen) if skip_unreadable else {}
    left_out = selection.few(faults, len(chosen), "unreadable")
    return [sample for sample in chosen if sample not in faults], left_out


def _read(request: Request, base: Path, kind: TargetKind | None, learns: bool) -> DataSet:
    data = _of_kind(request.folder, request, base, kind)
    if (request.label or request.by) and not data.from_table:
        raise ImageError(f"`label` and `by` name columns, and {request.folder} has no table")
    split = selection.scored_split(data)
    scored, learnt = selection.in_split(data, split), selection.in_split(data, "train")
    if request.train:
        other = _of_kind(request.train, request, base, data.kind)
        learnt = selection.in_split(other, "train") or selection.in_split(
            other, selection.scored_split(other)
        )
        data = replace(
            data,
            left_out=tuple(dict.fromkeys((*data.left_out, *other.left_out))),
            remarks=tuple(dict.fromkeys((*data.remarks, *other.remarks))),
        )
    if not scored:
        raise ImageError(
            f"no labelled image is left in {request.folder}. {describe(data.left_out)}"
        )
    known = {sample.path for sample in learnt}
    if all(sample.path in known for sample in scored):
        if request.train:
            raise ImageError(
                f"{scored[0].path} is in both splits; leave out `train` to cross-validate"
            )
        learnt, known = [], set()
    learnt = learnt if learns else []
    if taken := {sample.id for sample in scored} & {f"train:{sample.id}" for sample in learnt}:
        raise ImageError(f"rename {min(taken)}: a training image goes by that name")
    most, skip = request.max_images, request.skip_unreadable
    asked, left_out = _once(_sampled, tuple(scored), most, skip)
    taught, unread = _once(
        _sampled, tuple(replace(s, id=f"train:{s.id}") for s in learnt), most, skip
    )
    asked, turned, remarks = exif.upright(asked)
    taught, also_turned, also = exif.upright(taught)
    data = replace(data, remarks=(*data.remarks, *remarks, *also))
    left_out = [*left_out, *unread, *turned, *also_turned]
    left_out += [LeftOut(each.id, "also in train") for each in asked if each.path in known]
    chosen = [replace(each, split="val") for each in asked if each.path not in known]
    chosen += [replace(each, split="train") for each in taught]
    if data.kind == "masks":
        pairs = {sample: (sample.target.mask or Path(), sample.path) for sample in chosen}
        found = MaskSet(dict(pairs.values()), request.ignore_index, data.legend)
        faults = {s: found.faults[mask] for s, (mask, _) in pairs.items() if mask in found.faults}
        if faults and not skip:
            raise ImageError(next(iter(faults.values())))
        left_out += selection.few(faults, len(chosen), "unreadable mask, or one of another size")
        chosen = [sample for sample in chosen if sample not in faults]
        data = replace(data, masks=found, remarks=(*data.remarks, *found.remarks()))
    named = sorted({name for sample in chosen for name in selection.class_names(sample)})
    class_names.verify(named, request.folder)
    names = data.masks.names if data.masks else named
    which = f" of {split}" if known and not request.train else ""
    sizes = f"{_count(len(scored), most)} images{', cross-validated' if learns else which}"
    if learnt:
        sizes = (
            f"{_count(len(learnt), most)} images to learn from, {_count(len(scored), most)}{which} "
            "to score"
        )
    summary = (
        f"Read {request.folder} ({data.format}): {sizes}; {counted(len(names), 'class')} "
        f"({listed(names)})."
    )
    return _finished(data, chosen, left_out, summary, request, max(len(scored), len(learnt)))


def _count(count: int, most: int | None) -> str:
    return f"{most:,} of {count:,}" if most and count > most else f"{count:,}"


def _finished(
    data: DataSet,
    chosen: Sequence[Sample],
    left_out: Sequence[LeftOut],
    summary: str,
    request: Request,
    largest: int,
) -> DataSet:
    if request.max_images and largest > request.max_images:
        summary += " That is a seeded, stratified sample; --max-images takes more."
    origin = replace(data, samples=(), left_out=(*data.left_out, *left_out), summary=summary)
    return replace(origin, samples=tuple(replace(sample, origin=origin) for sample in chosen))


def describe(left_out: Iterable[LeftOut], most: int = 20) -> str:
    """A sentence that names the images, by cause."""
    by_cause = defaultdict(list)
    for each in dict.fromkeys(left_out):
        by_cause[each.why].append(each.name)
    told = (
        f"{counted(len(names), 'image')}, {why} ({listed(names, most)})"
        for why, names in by_cause.items()
    )
    return f"Left out: {'; '.join(told)}." if by_cause else ""
