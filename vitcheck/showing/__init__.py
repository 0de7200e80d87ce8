"""`show`: one image through several models, one model at a time, with no suite."""

from __future__ import annotations

import gc
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

from vitcheck import devices, images, probes
from vitcheck.catalogue import named_model
from vitcheck.errors import UsageError, describe
from vitcheck.lazy import torch
from vitcheck.runner.session import Progress
from vitcheck.show_results import Failure, Showing
from vitcheck.spec import MAX_SIZE, MIN_SIZE, Recipe, StrPath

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
) -> Showing:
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
    from vitcheck.models.loading import open_model
    from vitcheck.showing.sight import at_size, look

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
            failures.append(Failure(name=name, message=describe(error)))
        report(name, 1, 1)
        if alive:  # a module in a cycle waits for the collector, and the next needs its memory
            gc.collect()
        if chosen.type == "cuda":
            torch.cuda.empty_cache()
    return Showing(
        image=os.fspath(image),
        width=photo.layers[0].width,
        height=photo.layers[0].height,
        sights=tuple(sights),
        failures=tuple(failures),
    )
