"""`show`: one image through several models, one model at a time, with no suite."""

from __future__ import annotations

import gc
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

from vitcheck.commands.catalogue import named_model
from vitcheck.core import devices
from vitcheck.core.show_results import ModelFailure, ShowReport
from vitcheck.core.spec import MAX_SIZE, MIN_SIZE, Recipe, StrPath
from vitcheck.data import images, probes
from vitcheck.errors import UsageError, describe
from vitcheck.lazy import torch
from vitcheck.runner.runner import Progress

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
    size: int | None = None,
    top: int = 5,
    outliers: bool = False,
    device: str = "auto",
    progress: Progress | None = None,
) -> ShowReport:
    """What each model, `SOURCE` or `SOURCE=CHECKPOINT`, makes of an image.

    A model that cannot be loaded or run becomes one of the `failures`. A bad image, size or
    device raises `VitcheckError`.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise UsageError(f"the size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}")
    if top < 1:
        raise UsageError(f"top must be at least 1, not {top}")
    names = [sources] if isinstance(sources, str) else list(sources)
    with images.whole_files_only():
        photo = images.read(find_image(image), Recipe())
    chosen = devices.choose(device)

    # Only now, so that a mistyped path does not wait for torch.
    from vitcheck.commands.show.inspection import at_size, look
    from vitcheck.models.loading import open_model

    sights, failures = [], []
    alive: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()

    def add(name: str) -> None:
        with open_model(named_model(name), chosen) as loaded, devices.exact():
            alive.add(loaded.network.module)
            model = at_size(loaded, size, insist=len(names) == 1)
            sights.append(look(model, os.fspath(image), photo, top=top, outliers=outliers))

    for name in names:
        report = progress or (lambda *_: None)
        report(name, 0, 0)
        try:
            add(name)
        except Exception as error:
            if os.environ.get("VITCHECK_DEBUG"):
                raise
            failures.append(ModelFailure(name=name, message=describe(error)))
        report(name, 1, 1)
        if alive:  # a module in a cycle waits for the collector, and the next needs its memory
            gc.collect()
        if chosen.type == "cuda":
            torch.cuda.empty_cache()
    return ShowReport(
        image=os.fspath(image),
        width=photo.layers[0].width,
        height=photo.layers[0].height,
        sights=tuple(sights),
        failures=tuple(failures),
    )
