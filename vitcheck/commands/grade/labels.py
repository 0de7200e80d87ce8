"""What `--images` and `--train` add to a suite: the images, and their labelled tasks."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitcheck.core.spec import StrPath
from vitcheck.data import datasets, probes
from vitcheck.errors import SuiteError, UsageError
from vitcheck.results import Report


def image_keys(
    images: StrPath,
    train: StrPath | None = None,
    ignore_index: int | None = None,
) -> tuple[str, dict[str, Any]]:
    """A suite's `images`, and the checks that its labels allow, with floors and so no baseline."""
    given = os.fspath(images)
    kinds = datasets.kinds(datasets.Request(given), Path.cwd())
    split: dict[str, Any] = {"folder": given} | ({"train": os.fspath(train)} if train else {})
    if "masks" in kinds:
        split |= {} if ignore_index is None else {"ignore_index": ignore_index}
        return str(Path(given, "images")), {"segmentation": split | {"min_miou": 0}}
    if ignore_index is not None:
        raise UsageError(f"--ignore-index applies to masks, and {images} has no images/ and masks/")
    if "classes" in kinds:
        unlimited = {"min_accuracy": 0}
        return given, {"knn": split | unlimited, "linear": split | unlimited}
    if train:
        raise UsageError(
            f"--train needs labels, and {images} has neither class folders nor images/ and masks/"
        )
    probes.find(given, Path.cwd())
    return given, {}


def if_usable(score: Callable[[dict[str, Any]], Report], labelled: dict[str, Any]) -> Report:
    """`score` with the `labelled` checks, or else without: subfolders need not be classes."""
    if "knn" not in labelled or "train" in labelled["knn"]:
        return score(labelled)
    try:
        report = score(labelled)
        errors = [result for result in report.results if result.status == "error"]
        if not errors or any(result.check not in labelled for result in errors):
            return report
        why = errors[0].finding
    except SuiteError as error:
        why = error.problems[0]
    report = score({})
    update = {
        "caveats": (*report.caveats, "the subfolders were not used as labels"),
        "notes": (*report.notes, f"The subfolders were not used as labels: {why}"),
    }
    return report.model_copy(update=update)
