"""What `--images` gives a command: the images, and their labelled tasks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from vitcheck.commands.grade.arguments import GivenModel
from vitcheck.data import datasets, duplicates, probes
from vitcheck.data.datasets import Request, files
from vitcheck.data.datasets.usable import NoScoreError
from vitcheck.errors import UsageError
from vitcheck.files.names import shortest
from vitcheck.spec import StrPath
from vitcheck.spec.options import ImageEntry
from vitcheck.suite import labelled_checks, named_options
from vitcheck.text import listed


def request(
    images: StrPath | None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int | None = None,
    ignore_index: int | None = None,
) -> Request | None:
    """None for no images."""
    if max_images is not None and max_images < 2:
        raise UsageError(f"--max-images must be at least 2, not {max_images}")
    if images is None:
        if train or label or by or ignore_index is not None:
            raise UsageError(
                "--train, --label, --by and --ignore-index need one data set as --images"
            )
        return None
    learnt = os.fspath(train) if train else None
    return Request(os.fspath(images), learnt, label, by, max_images, True, ignore_index)


def checks(data: Request, *, heads: bool = False) -> dict[str, dict[str, Any]]:
    """The tasks that its labels allow. The verdict judges them, so they keep no baseline."""
    try:
        allowed = labelled_checks.of(data)
    except NoScoreError as error:
        everything = shlex.quote(Path(data.folder, "**").as_posix())
        hint = f" If its subfolders are no classes, give --images {everything}"
        is_folder = probes.resolve(data.folder, Path.cwd()).is_dir()
        raise UsageError(f"{data.folder}: {error}{hint if is_folder else ''}") from error
    found = {name: options | {"ratchet": False} for name, options in allowed.items()}
    if "knn" in found:  # where a model's own head is for these classes, it is scored too
        found["accuracy"] = found["knn"] | {"optional": True}
    elif heads and (dense := found.get("detection") or found.get("segmentation")):
        found["accuracy"] = dense | {"optional": True}
    return found


def with_finetuning(checks: dict[str, Any], steps: int | None) -> dict[str, Any]:
    if "detection" not in checks:
        raise UsageError("--finetune needs a data set with boxes, such as a YOLO's data.yaml")
    if steps is not None and steps < 1:
        raise UsageError(f"--finetune-steps must be at least 1, not {steps}")
    budget = {} if steps is None else {"finetune_steps": steps}
    return checks | {"detection": checks["detection"] | {"finetune": True} | budget}


def image_entry(data: Request) -> ImageEntry:
    is_one = data.folder.startswith("sample:") or files.is_image_name(data.folder)
    one = is_one and "*" not in data.folder
    return named_options(
        ImageEntry, {"path": data.folder} if one else labelled_checks.image_entry(data)
    )


def seen_in_training(data: Request, models: Iterable[GivenModel]) -> tuple[str, str] | None:
    """A clause for the headline and a note, if a run was trained on images that are scored."""
    if not (trained_on := [path for model in models for path in model.trained_on]):
        return None
    scored = [sample.path for sample in datasets.scored_images(data, Path.cwd()).samples]
    if not (seen := _among(scored, trained_on)):
        return None
    clause = f"{len(seen):,} of the {len(scored):,} scored images were in the training data"
    return clause, (
        f"The run's log names images that are scored ({listed(map(shortest, seen), 1)}). They may "
        "flatter the student: give --images that it has not seen."
    )


def _among(images: Iterable[Path], sources: Sequence[Path]) -> list[Path]:
    """The images that are in these folders or files, or have a copy of the same name there."""
    real = {image: image.resolve() for image in images}
    roots = {source.resolve() for source in sources}
    seen = {image for image, path in real.items() if not roots.isdisjoint((path, *path.parents))}
    if others := real.keys() - seen:
        listings = (files.images_in(root) if root.is_dir() else [root] for root in roots)
        seen |= duplicates.with_namesakes(others, (path for each in listings for path in each))
    return sorted(seen)
