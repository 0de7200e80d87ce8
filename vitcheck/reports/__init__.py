"""Reports. Each reads the values in `vitcheck.results`, and none imports torch."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from vitcheck.errors import UsageError
from vitcheck.files import outputs

if TYPE_CHECKING:
    from vitcheck.results import Report

__all__ = ["FORMATS", "write"]

FORMATS = {
    "json": "write the results as JSON",
    "junit": "write JUnit XML",
    "markdown": "write a Markdown summary for a pull request",
    "html": "write a self-contained HTML page, with pictures",
}
"""Each is a module here with `render(report) -> str`, and a flag of every command that reports."""


def __getattr__(name: str) -> ModuleType:
    """Modules load at first use: the HTML page alone needs jinja2, numpy and Pillow."""
    if not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def write(report: Report, **paths: str | Path | None) -> None:
    """Write each of `FORMATS` that is given a path. One that fails does not cost the others.

    A file that is not an earlier report of that format is left as it is, with a `UsageError`.
    """
    if unknown := paths.keys() - FORMATS.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    save(paths, lambda name: __getattr__(name).render(report))


def save(paths: Mapping[str, str | Path | None], render: Callable[[str], str]) -> None:
    """`render` gives the text of a format, which `paths` names."""
    failures = []
    for name, path in paths.items():
        if path is None:
            continue
        content = render(name).encode(errors="backslashreplace")
        try:
            outputs.write(outputs.REPORTS[name], Path(path), content)
        except UsageError as error:
            failures.append(str(error))
    if failures:
        raise UsageError("\n".join(failures))
