"""Which of a head's outputs stands for each of a data set's classes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vitcheck.data import labels
from vitcheck.errors import UsageError
from vitcheck.text import counted, listed

_PLACEHOLDER = re.compile(r"(LABEL_|class ?)?\d+")
CURE = "name the head's classes, in its order, with the model's `labels:`"


@dataclass(frozen=True)
class HeadClasses:
    outputs: Mapping[str, Sequence[int]]
    """For each of the data's classes. A name such as `crane` may stand for several."""
    assumed: str = ""
    """How they were matched, if not by their names."""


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
