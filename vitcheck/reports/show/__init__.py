"""The reports of `show` and `review`."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path

from vitcheck.errors import UsageError
from vitcheck.files import outputs
from vitcheck.results.show import ShowReport

__all__ = ["kind_of", "write"]

_KINDS = {
    ".png": outputs.PICTURE,
    ".html": outputs.REPORTS["html"],
    ".htm": outputs.REPORTS["html"],
}


def kind_of(path: Path) -> outputs.OutputKind:
    if path.suffix.lower() not in _KINDS:
        raise UsageError(f"cannot tell what to write to {path}; end its name in .png or .html")
    return _KINDS[path.suffix.lower()]


def sections(reports: Sequence[ShowReport]) -> list[ShowReport]:
    """One for each image. A failure that every image shares is told with the last alone."""
    *earlier, last = reports
    shared = [f for f in last.failures if all(f in each.failures for each in earlier)]
    kept = [
        each.model_copy(update={"failures": tuple(f for f in each.failures if f not in shared)})
        for each in earlier
    ]
    return [*(each for each in kept if each.inspections or each.failures), last]


def write(
    reports: Sequence[ShowReport], path: Path, kind: outputs.OutputKind | None = None
) -> None:
    """Write a picture or a page; by default, the one that the name's ending asks for."""
    kind = kind or kind_of(path)
    renderer = importlib.import_module(f"{__name__}.{'png' if kind is outputs.PICTURE else 'html'}")
    outputs.write(kind, path, renderer.render(reports))
