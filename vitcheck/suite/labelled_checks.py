"""Which checks a data set's labels allow, for the suites that commands write."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from vitcheck.data import datasets
from vitcheck.data.datasets import Request
from vitcheck.data.datasets.usable import usable
from vitcheck.errors import UsageError

_BY_KIND = {"classes": ("knn", "linear"), "masks": ("segmentation",), "boxes": ("detection",)}


def of(request: Request) -> dict[str, dict[str, Any]]:
    """Each check's options, with no floor. Paths start from the working directory.

    Raise `NoScoreError` if there are labels, but too few to learn from.
    """
    found, where = {}, request.folder
    kinds = datasets.kinds(request, Path.cwd())
    if request.ignore_index is not None and "masks" not in kinds:
        raise UsageError(f"--ignore-index applies to masks, and {where} has none")
    if request.train and not kinds:
        raise UsageError(f"--train needs labels, and {where} has none")
    if (request.label or request.by) and not datasets.has_table(request, Path.cwd()):
        raise UsageError(f"--label and --by name a table's columns, and {where} has no table")
    for kind in kinds:
        own = request.of_kind(kind)
        samples = datasets.read(own, Path.cwd(), kind).samples
        several = kind == "classes" and any(len(each.target.classes) != 1 for each in samples)
        usable(samples, kind, one_class=kind == "classes" and not several)
        for name in ("multilabel",) if several else _BY_KIND[kind]:
            found[name] = own.options()
    return found


def image_entry(request: Request) -> dict[str, Any]:
    """For `images:`, so that the other checks see the images that are scored."""
    shared = ("label", "by", "max_images", "skip_unreadable")
    options = {key: value for key, value in request.options().items() if key in shared}
    return {"path": request.folder, "scored": True} | options
