"""`show`: one image through several models, one model at a time, with no suite."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vitcheck.api import execute
from vitcheck.core import devices
from vitcheck.core.show_results import ModelFailure, ShowReport
from vitcheck.core.spec import CheckSpec, Probe, Shape, StrPath, Suite, parse_size
from vitcheck.data import images, probes
from vitcheck.errors import UsageError
from vitcheck.runner import Progress, Settings
from vitcheck.suite import named_model

__all__ = ["find_image", "show"]


def find_image(image: StrPath) -> Path:
    """The one file that a path or `sample:<name>` names."""
    found = probes.find(os.fspath(image), Path.cwd())
    if len(found) > 1:
        raise UsageError(f"{os.fspath(image)!r} names {len(found)} images, and show takes one")
    return found[0]


def show(
    sources: str | Sequence[str],
    image: StrPath,
    *,
    size: int | str | Shape | None = None,
    top: int = 5,
    outliers: bool = False,
    device: str = "auto",
    progress: Progress | None = None,
) -> ShowReport:
    """What each model, `SOURCE` or `SOURCE=CHECKPOINT`, makes of an image.

    A model that cannot be loaded or run becomes one of the `failures`. A bad image, size or
    device raises `VitcheckError`.
    """
    try:
        shape = None if size is None else parse_size(size)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if top < 1:
        raise UsageError(f"top must be at least 1, not {top}")
    names = [sources] if isinstance(sources, str) else list(sources)
    probe = Probe(os.fspath(image), find_image(image))
    with images.whole_files_only():
        photo = images.decode(probe.path)[0]
    devices.choose(device)

    # Only now, so that a mistyped path does not wait for torch.
    from vitcheck.commands.show.inspection import ModelInspector

    inspector = ModelInspector(shape, top=top, outliers=outliers, one_model=len(names) == 1)
    check = CheckSpec(
        "show", inspector, "absolute", True, None, (probe,), implementation=inspector.check
    )
    settings = Settings("score", device, progress=progress, opener=inspector.open)
    failures = []
    for name in names:
        try:
            suite = Suite("show", None, Path(), {name: replace(named_model(name), checks=(check,))})
            problems = [r.message for r in execute(suite, settings).results if not r.ok]
        except UsageError as error:
            problems = [str(error)]
        failures += [ModelFailure(name=name, message=problem) for problem in problems]
    return ShowReport(
        image=os.fspath(image),
        width=photo.width,
        height=photo.height,
        sights=tuple(inspector.found),
        failures=tuple(failures),
    )
