"""Which of a head's outputs stands for each of a data set's classes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vitcheck.data import labels
from vitcheck.errors import UsageError
from vitcheck.text import counted, listed

_PLACEHOLDER = re.compile(r"(LABEL_|class ?)?\d+")
_NUMBERED = re.compile(r"(?:label|class)?(\d+)")
_NO_NAME = ("", "n/a")
CURE = "name the head's classes, in its order, with the model's `labels:`"


@dataclass(frozen=True)
class HeadClasses:
    outputs: Mapping[str, Sequence[int]]
    """For each of the data's classes. A name such as `crane` may stand for several."""
    assumed: str = ""
    """How they were matched, if not by their names."""
    lacking: tuple[str, ...] = ()
    """The data's classes that have no output."""
    dropped: tuple[str, ...] = ()
    """The head's classes that the data does not have."""

    def notes(self) -> list[str]:
        """What a report should say of the match."""
        lacking, dropped = (listed(map(repr, names), 3) for names in (self.lacking, self.dropped))
        sentences = (
            self.assumed and f"{self.assumed[0].upper()}{self.assumed[1:]}.",
            lacking and f"Its head has no class named {lacking}, so those count as missed.",
            dropped and f"The data has no class named {dropped}, so those are not scored.",
        )
        return [sentence for sentence in sentences if sentence]


def match(classes: Sequence[str], names: Sequence[str] | None, count: int) -> HeadClasses:
    """`classes` are the data's, sorted; the head has `count` outputs. May raise `UsageError`."""
    by_name = labels.by_name(names or ())
    unknown = [name for name in classes if labels.fold(name) not in by_name]
    numbered = names is None or all(
        _PLACEHOLDER.fullmatch(name) and name.endswith(str(index))
        for index, name in enumerate(names)
    )
    if not numbered:
        if unknown:
            raise UsageError(f"its head has no class named {listed(map(repr, unknown), 3)}")
        return HeadClasses({name: by_name[labels.fold(name)] for name in classes})
    if all(name.isdecimal() and int(name) < count for name in classes):
        how = "its head's classes have no names, so each class's number was taken for its index"
        return HeadClasses({name: [int(name)] for name in classes}, how)
    if count != len(classes):
        raise UsageError(
            f"its head has {counted(count, 'class')} with no names, and the data {len(classes):,}"
        )
    how = (
        "its head's classes have no names, so they were taken to be the data's in sorted order, "
        f"as torchvision's ImageFolder numbers them ({listed(classes, 3)})"
    )
    return HeadClasses({name: [index] for index, name in enumerate(classes)}, how)


def match_dense(
    classes: Sequence[str], names: Mapping[int, str], ids: Mapping[str, int] | None = None
) -> HeadClasses:
    """For a detector or a segmenter, whose `names` are by output. May raise `UsageError`.

    `outputs` keeps the order of `classes`. `ids` are their numbers in the data's own files, where
    it has any; they matter only to a head with no names.
    """
    named = {key: name for key, name in names.items() if _key(name) not in _NO_NAME}
    if all(_number_in(name) == key for key, name in named.items()):
        named = {}
    outputs = _by_name(classes, named)
    numbers = {name: n for name in classes if (n := _number_in(name)) is not None}
    only_numbers, assumed = len(numbers) == len(classes), ""
    if not any(outputs.values()):
        if named and not only_numbers:
            own, theirs = (listed(map(repr, each), 3) for each in (named.values(), classes))
            raise UsageError(
                f"its head does not fit the data: it predicts {own}, and the data has {theirs}"
            )
        keys = sorted(key for key, name in names.items() if _key(name) != "n/a")
        outputs = _by_number(classes, keys, numbers if only_numbers else ids or {}, only_numbers)
        pairs = (
            f"{name} is its {named.get(key, f'class {key}')}"
            for name in classes
            for key in outputs[name]
        )
        whose = "the data's" if named else "its head's"
        assumed = (
            f"{whose} classes have no names, so they were matched by number ({listed(pairs, 3)})"
        )
    used = {key for keys in outputs.values() for key in keys}
    lacking = tuple(name for name in classes if not outputs[name])
    dropped = tuple(name for key, name in named.items() if key not in used)
    return HeadClasses(outputs, assumed, lacking, dropped)


def _key(name: str) -> str:
    """VOC's `pottedplant` is COCO's `potted plant`."""
    return re.sub(r"[ -]", "", labels.fold(name))


def _number_in(name: str) -> int | None:
    """Of a name that is only a number, such as `3`, `class3` or `LABEL_3`."""
    return int(found[1]) if (found := _NUMBERED.fullmatch(_key(name))) else None


def _by_name(classes: Sequence[str], names: Mapping[int, str]) -> dict[str, list[int]]:
    """Each output stands for at most one class, and the same spelling goes first."""
    outputs: dict[str, list[int]] = {name: [] for name in classes}
    folded = {_key(name): name for name in reversed(classes)}
    for key, name in names.items():
        forms = (folded.get(_key(form)) for form in (name, *name.split(",")))
        if (own := name if name in outputs else next(filter(None, forms), None)) is not None:
            outputs[own].append(key)
    return outputs


def _by_number(
    classes: Sequence[str], keys: Sequence[int], ids: Mapping[str, int], only_numbers: bool
) -> dict[str, list[int]]:
    if len(classes) == len(keys) == 1:
        return {classes[0]: [keys[0]]}
    if not keys or not classes or not ids.keys() >= set(classes):
        raise UsageError(
            f"its head's classes have no names, and the data's ({listed(map(repr, classes), 3)}) "
            "no numbers, so they cannot be matched"
        )
    numbers = sorted(ids[name] for name in classes)
    if len(numbers) == len(keys):  # such as 1 and 2 for 0 and 1, or a mask's 0 and 255
        return {name: [keys[numbers.index(ids[name])]] for name in classes}
    # Masks may lack a class or add a void one. Named classes only leave gaps, as COCO's do.
    within, around = set(numbers) <= set(keys), set(keys) <= set(numbers)
    if (within or around) if only_numbers else (within and numbers[-1] == keys[-1]):
        return {name: [ids[name]] if ids[name] in keys else [] for name in classes}
    raise UsageError(
        f"its head does not fit the data: it has {counted(len(keys), 'class')}, numbered "
        f"{keys[0]} to {keys[-1]}, and the data {len(numbers):,}, numbered {numbers[0]} to "
        f"{numbers[-1]}, with no names to match them by"
    )
