"""Which samples can be learnt from and scored honestly, once their pictures are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from vitcheck.data import duplicates
from vitcheck.data.datasets import describe, scenes
from vitcheck.data.datasets.sample import LeftOut, Sample, TargetKind
from vitcheck.data.datasets.selection import FEW
from vitcheck.data.duplicates import Fingerprint
from vitcheck.errors import ImageError
from vitcheck.text import counted, listed

_NAMED = 3
_MANY_RARE = 10
_LEAKED = "also in train, or nearly"


class NoScoreError(ImageError):
    """Too few of the labels can be learnt."""


@dataclass(frozen=True)
class Usable:
    samples: tuple[Sample, ...]
    groups: Mapping[str, int]
    """By id, a number that near-copies share."""
    rare: frozenset[str]
    """The classes that are too rare to learn, and so are not scored."""
    remarks: tuple[str, ...]
    caveat: str
    """The same in short, as a clause."""


def usable(
    samples: Sequence[Sample],
    kind: TargetKind,
    *,
    one_class: bool,
    learns: bool = True,
    copies: Mapping[Sample, Sample] | None = None,
    fingerprints: Mapping[str, Fingerprint] | None = None,
) -> Usable:
    """Raise `NoScoreError` if no score would be left.

    `copies` has, for each copy that is not among `samples`, its original. With `one_class`, the
    images of a rare class are left out. A model that has learnt already finds no class too rare.
    """
    has_train = any(sample.split == "train" for sample in (*samples, *(copies or ())))
    repeated, why = _of_copies(copies or {}, kind)
    groups = picture_groups(samples, kind, fingerprints)
    learnt = {
        groups[each.id] for each in samples if each.split == "train" or why.get(each) == _LEAKED
    }
    why |= {each: _LEAKED for each in samples if each.split == "val" and groups[each.id] in learnt}
    kept = [sample for sample in samples if sample not in why]
    pictures = defaultdict(set)
    for sample in kept:
        if sample.split == "train" or not has_train:
            for name in _classes(sample, kind):
                pictures[name].add(groups[sample.id])
    asked = {name for each in kept if each.split == "val" for name in _classes(each, kind)}
    rare = frozenset(name for name in asked if len(pictures[name]) < (1 if has_train else 2))
    rare = rare if learns else frozenset()
    if one_class:
        kept = [sample for sample in kept if rare.isdisjoint(sample.target.classes)]
    scored = [groups[sample.id] for sample in kept if sample.split == "val"]

    left_out = [LeftOut(sample.id, cause) for sample, cause in why.items()]
    told: dict[str, str] = {}
    if repeated:
        count = counted(len(repeated), "repeated image")
        told[f"left out {count} ({listed(repeated, _NAMED)})"] = (
            f"Copies count once: {listed(repeated)}."
        )
    if left_out:
        clause = describe(left_out, _NAMED).removeprefix("Left out: ").removesuffix(".")
        told[f"left out {clause}"] = describe(left_out)
    if rare:
        cause = "missing from train" if has_train else "with only one picture"
        names = [repr(name) for name in sorted(rare)]
        told[f"left out {counted(len(rare), 'class')} {cause} ({listed(names, _NAMED)})"] = (
            f"Left out as too rare to learn: {counted(len(rare), 'class')} {cause} "
            f"({listed(names, 20)})."
        )
    remarks = [*told.values()]
    if len(set(scored)) < len(scored):
        count = f"{len(scored):,} images as {counted(len(set(scored)), 'picture')}"
        remarks.append(f"Near-copies are held out together and count once, which takes {count}.")
        if len(set(scored)) < (1 - FEW) * len(scored):
            told[f"counted {count}, since the others are near-copies"] = remarks[-1]
    given = [each for each in (*samples, *(copies or ())) if each.split == "val"]
    if kind == "classes" and len(rare) > max(_MANY_RARE, len(given) / 2, 0.8 * len(asked)):
        raise NoScoreError(
            f"no labelled score is left: {len(given):,} images have {len(asked):,} classes, nearly "
            f"one each ({listed(map(repr, sorted(rare)), _NAMED)}). If those are no classes, the "
            "layout was not understood."
        )
    # Empty frames of one scene are all alike, and are no loss.
    shown = [each for each in given if len(_classes(each, kind)) > (kind == "masks")]
    leaked = [each.id for each in shown if why.get(each) == _LEAKED]
    if 2 * len(leaked) > len(shown):
        raise NoScoreError(
            f"no labelled score is left: {len(leaked):,} of the {len(shown):,} images to score are "
            f"{_LEAKED} ({listed(leaked, _NAMED)}), and the rest would not stand for them. Split "
            "by scene or by recording, or crop a fixed camera's images to the part that changes."
        )
    fewest = 2 if one_class or kind == "masks" else 1
    if len(asked - rare) < fewest or len(set(scored)) < 2:
        lacks = (
            "two images" if len(set(scored)) < 2 <= len(asked - rare) else counted(fewest, "class")
        )
        raise NoScoreError(
            " ".join([f"no labelled score is left: it needs at least {lacks} to score.", *remarks])
        )
    caveat = f"the labelled scores {' and '.join(told)}" if told else ""
    return Usable(tuple(kept), {s.id: groups[s.id] for s in kept}, rare, tuple(remarks), caveat)


def _of_copies(
    copies: Mapping[Sample, Sample], kind: TargetKind
) -> tuple[list[str], dict[Sample, str]]:
    """The copies that merely repeat an image, and why each other one, or its original, must go."""
    repeated, why = [], {}
    for copy, first in copies.items():
        if copy.split != first.split:
            why[copy if copy.split == "val" else first] = _LEAKED
        elif _labels(copy, kind) != _labels(first, kind):
            cause = "in two classes" if kind == "classes" else f"with different {kind}"
            why |= dict.fromkeys((first, copy), f"the same photo {cause}")
        else:
            repeated.append(f"{copy.id} = {first.id}")
    return repeated, why


def picture_groups(
    samples: Sequence[Sample], kind: TargetKind, fingerprints: Mapping[str, Fingerprint] | None
) -> dict[str, int]:
    """By id, a number that near-copies share."""
    # Training images come first, so that each scored one is compared with them.
    ordered = sorted(samples, key=lambda each: (each.split == "val", each.id))
    numbers: Sequence[int] = range(len(ordered))
    if fingerprints:
        numbers = duplicates.near_copy_groups(tuple(fingerprints[each.id] for each in ordered))
        numbers = numbers if kind == "classes" else scenes.by_objects(ordered, numbers)
    return {each.id: number for each, number in zip(ordered, numbers, strict=True)}


def _classes(sample: Sample, kind: TargetKind) -> set[str]:
    target = sample.target
    if kind == "masks":
        assert sample.origin and sample.origin.masks and target.mask
        return sample.origin.masks.classes_in(target.mask)
    if kind == "boxes":
        return {box.label for box in target.boxes or () if not box.ignored}
    return set(target.classes)


def _labels(sample: Sample, kind: TargetKind) -> Hashable:
    """What two copies of a photo must agree on."""
    if kind == "masks":
        assert sample.origin and sample.origin.masks and sample.target.mask
        return sample.origin.masks.masks[sample.target.mask].digest
    return frozenset(sample.target.boxes or ()), sample.target.classes
