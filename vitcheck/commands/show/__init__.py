"""`show`: images through several models, one model at a time, with no suite."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vitcheck.api import execute
from vitcheck.data import probes
from vitcheck.data.images import decode, whole_files_only
from vitcheck.data.labels import read as read_labels
from vitcheck.errors import UsageError
from vitcheck.inference import devices
from vitcheck.results.show import ModelFailure, ShowReport
from vitcheck.runner import Progress, Settings
from vitcheck.spec import DEFAULT_PROMPT, CheckSpec, Probe, Shape, StrPath, Suite
from vitcheck.spec.recipe import parse_size
from vitcheck.suite import named_model

__all__ = ["MAX_IMAGES", "find_images", "show_each"]

MAX_IMAGES = 24


def find_images(images: Sequence[StrPath]) -> tuple[Probe, ...]:
    """The files that paths, folders, globs and samples name, each once and in order."""
    names: dict[Path, str] = {}
    for given in (os.fspath(image) for image in images):
        named = probes.resolve(given, Path.cwd())
        for path in probes.find(given, Path.cwd()):
            as_typed = path == named or given.startswith("sample:")
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            names.setdefault(path, given if as_typed else shown.as_posix())
    if not 0 < len(names) <= MAX_IMAGES:
        raise UsageError(
            f"show takes from 1 to {MAX_IMAGES} images, not {len(names):,}. Name some, or a "
            "pattern such as 'photos/a*'"
        )
    return tuple(Probe(name, path) for path, name in names.items())


def show_each(
    sources: str | Sequence[str],
    images: StrPath | Sequence[StrPath],
    *,
    size: int | str | Shape | None = None,
    top: int = 5,
    outliers: bool = False,
    labels: StrPath | Sequence[str] | None = None,
    prompt: str | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> list[ShowReport]:
    """For each image, what each model, `SOURCE` or `SOURCE=CHECKPOINT`, makes of it.

    `labels`, a list or a text file, makes CLIP and SigLIP zero-shot classifiers. A model that
    cannot be loaded or run becomes one of the `failures`. A bad image, size or device raises
    `VitcheckError`.
    """
    try:
        shape = None if size is None else parse_size(size)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if top < 1:
        raise UsageError(f"top must be at least 1, not {top}")
    zero_shot = _zero_shot(labels, prompt)
    names = [sources] if isinstance(sources, str) else list(sources)
    found = find_images([images] if isinstance(images, str | os.PathLike) else images)
    with whole_files_only():
        sizes = {probe.id: decode(probe.path)[0].size for probe in found}
    devices.choose(device)

    # Only now, so that a mistyped path does not wait for torch.
    from vitcheck.commands.show.inspection import ModelInspector

    inspector = ModelInspector(shape, top=top, outliers=outliers, one_model=len(names) == 1)
    check = CheckSpec(
        "show", inspector, "absolute", True, None, found, implementation=inspector.check
    )
    settings = Settings("score", device, batch_size=1, progress=progress, opener=inspector.open)
    failures: dict[str, list[ModelFailure]] = {image: [] for image in sizes}
    for name in names:
        try:
            model = replace(named_model(name), reference=False, checks=(check,), **zero_shot)
            results = execute(Suite("show", None, Path(), {name: model}), settings).results
            problems = [(result.image, result.message) for result in results if not result.ok]
        except UsageError as error:
            problems = [(None, str(error))]
        for image, problem in problems:
            for each in [image] if image else sizes:
                failures[each].append(ModelFailure(name=name, message=problem))
    return [
        ShowReport(
            image=image,
            width=width,
            height=height,
            inspections=tuple(
                inspected for inspected in inspector.found if inspected.panel.image == image
            ),
            failures=tuple(failures[image]),
        )
        for image, (width, height) in sizes.items()
    ]


def _zero_shot(labels: StrPath | Sequence[str] | None, prompt: str | None) -> dict[str, Any]:
    if prompt is not None and (labels is None or "{}" not in prompt):
        raise UsageError(
            f"a prompt needs labels, and a {{}} that each label replaces, as in {DEFAULT_PROMPT!r}"
        )
    if labels is None:
        return {}
    given = Path(labels).expanduser() if isinstance(labels, str | os.PathLike) else labels
    return {"labels": read_labels(given), "prompt": prompt or DEFAULT_PROMPT}
