"""Reports. Each reads the values in `vitcheck.results`, and none imports torch."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path

from vitcheck.errors import UsageError
from vitcheck.results import Report

__all__ = ["write"]


def write(
    report: Report,
    *,
    json: Path | None = None,
    junit: Path | None = None,
    markdown: Path | None = None,
    html: Path | None = None,
) -> None:
    """Write each report that is given a path. One that fails does not cost the others."""
    paths = {"json": json, "junit": junit, "markdown": markdown, "html": html}
    # Imported on demand: the HTML page alone needs jinja2, numpy and Pillow.
    save(paths, lambda name: importlib.import_module(f"{__name__}.{name}").render(report))


def save(paths: Mapping[str, Path | None], render: Callable[[str], str]) -> None:
    """`render` gives the text of a format, which `paths` names."""
    failures = []
    for name, path in paths.items():
        if path is None:
            continue
        text = render(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        except OSError as error:
            failures.append(f"Cannot write the {name} report to {path}: {error.strerror}.")
    if failures:
        raise UsageError("\n".join(failures))
