"""What `--images` adds to a suite and to its report: the images, and their labelled tasks."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from vitcheck.data import SAMPLE_SIZE, datasets, duplicates, probes
from vitcheck.data.datasets import Request, files
from vitcheck.data.datasets.usable import NoScoreError
from vitcheck.errors import UsageError
from vitcheck.files.names import shortest
from vitcheck.results import Report
from vitcheck.scoring import metric, slices
from vitcheck.spec import StrPath
from vitcheck.spec.registry import CHECKS
from vitcheck.suite import labelled_checks
from vitcheck.text import listed


def request(
    images: StrPath | None,
    train: StrPath | None = None,
    label: str | None = None,
    by: str | None = None,
    max_images: int = SAMPLE_SIZE,
    ignore_index: int | None = None,
) -> Request | None:
    """None for no images."""
    if max_images < 2:
        raise UsageError(f"--max-images must be at least 2, not {max_images}")
    if images is None:
        if train or label or by or ignore_index is not None:
            raise UsageError(
                "--train, --label, --by and --ignore-index need one data set as --images"
            )
        return None
    learnt = os.fspath(train) if train else None
    return Request(os.fspath(images), learnt, label, by, max_images, True, ignore_index)


def image_keys(data: Request) -> tuple[Any, dict[str, Any]]:
    """A suite's `images`, and the checks that its labels allow, with floors and so no baseline."""
    try:
        allowed = labelled_checks.of(data)
    except NoScoreError as error:
        everything = shlex.quote(Path(data.folder, "**").as_posix())
        hint = f" If its subfolders are no classes, give --images {everything}"
        is_folder = probes.resolve(data.folder, Path.cwd()).is_dir()
        raise UsageError(f"{data.folder}: {error}{hint if is_folder else ''}") from error
    checks = {
        name: options | {f"min_{CHECKS.load(name).metrics[0].name}": 0}
        for name, options in allowed.items()
    }
    if "knn" in checks:  # where a model's own head is for these classes, it is scored too
        checks["accuracy"] = checks["knn"] | {"optional": True}
    return image_entry(data), checks


def with_finetuning(checks: dict[str, Any], steps: int | None) -> dict[str, Any]:
    if "detection" not in checks:
        raise UsageError(
            "--finetune needs boxes: give --images a YOLO, COCO or Pascal VOC data set"
        )
    if steps is not None and steps < 1:
        raise UsageError(f"--finetune-steps must be at least 1, not {steps}")
    budget = {} if steps is None else {"finetune_steps": steps}
    return checks | {"detection": checks["detection"] | {"finetune": True} | budget}


def image_entry(data: Request) -> Any:
    is_one = data.folder.startswith("sample:") or files.is_image_name(data.folder)
    return data.folder if is_one and "*" not in data.folder else labelled_checks.image_entry(data)


def with_findings(report: Report, data: Request | None, trained_on: Sequence[Path] = ()) -> Report:
    """The report with its slices, and with a word on images that the run was `trained_on`."""
    update: dict[str, Any] = {"conclusion": (*report.conclusion, *_slices(report))}
    if data and trained_on:
        scored = [sample.path for sample in datasets.scored_images(data, Path.cwd()).samples]
        if seen := _among(scored, trained_on):
            clause = f"{len(seen):,} of the {len(scored):,} scored images were in the training data"
            note = (
                f"{clause}, which the run's log names ({listed(map(shortest, seen), 3)}). Scores "
                "on them may flatter the student: give --images that it has not seen."
            )
            update |= {"caveats": (*report.caveats, clause), "notes": (*report.notes, note)}
    return report.model_copy(update=update)


def _slices(report: Report) -> Iterator[str]:
    """Of the main score, or else the nearest: for the best student, or for each of two."""
    students = [card.model for card in report.graded]
    for model in students if len(students) < 3 else [report.best or students[-1]]:
        found = {
            next(iter(metric.of_check(result.check).values())): result.slices
            for result in report.results
            if result.model == model and result.slices
        }
        if found:
            main = min(found, key=lambda each: (each.key != report.main_score, each.priority))
            whose = f" of {model}" if len(students) > 1 else ""
            yield from slices.sentences(found[main], main.title + whose)


def _among(images: Iterable[Path], sources: Sequence[Path]) -> list[Path]:
    """The images that are in these folders or files, or have a copy of the same name there."""
    real = {image: image.resolve() for image in images}
    roots = {source.resolve() for source in sources}
    seen = {image for image, path in real.items() if not roots.isdisjoint((path, *path.parents))}
    if others := real.keys() - seen:
        listings = (files.images_in(root) if root.is_dir() else [root] for root in roots)
        seen |= duplicates.with_namesakes(others, (path for each in listings for path in each))
    return sorted(seen)
