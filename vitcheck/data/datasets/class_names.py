"""Class names which show that a data set's layout was not understood."""

from __future__ import annotations

import re
from collections.abc import Collection

from vitcheck.data.datasets import files
from vitcheck.errors import ImageError
from vitcheck.text import listed

_FEW_GRADES = 11
"""Grades such as 0.0, 0.1 and so on to 1.0 are classes."""
_NUMBERS = re.compile(r"\W*(\d*\.\d+|[\d.]+([^\w.]+[\d.]+){3})\W*")


def verify(names: Collection[str], where: str, *, guessed: bool = False) -> None:
    """Numbers may be classes, as road signs' codes are, unless their column was only `guessed`."""

    def most(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(name)) for name in names) > len(names)

    splits = files.split_folders(names)
    if len({*splits.values()}) > 1 and 2 * len(splits) > len(names):
        like = "splits"
    elif most(re.compile(r""".*([{}]|["']\s*:).*""")):
        like = "JSON"
    elif guessed and len(names) > _FEW_GRADES and most(_NUMBERS):
        like = "coordinates or measurements"
    elif 2 * sum(map(files.is_image_name, names)) > len(names):
        like = "the names of images"
    else:
        return
    shown = listed((repr(name[:40]) for name in sorted(names)), 3)
    raise ImageError(
        f"the layout of {where} was not understood: its classes would be {shown}, which look like "
        f"{like}. For a table, name its column of classes with --label"
    )
