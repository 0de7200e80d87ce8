"""Labelled data sets. Each format is one file here, whose `read` gives its samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vitcheck.data import probes
from vitcheck.data.datasets.sample import Sample, Target
from vitcheck.errors import ImageError

__all__ = ["Sample", "Target", "splits"]


def splits(
    read: Callable[[Path], list[Sample]], folder: str, train: str | None, base: Path
) -> tuple[Sample, ...]:
    """The samples to score, then those to learn from, under ids that tell them apart."""
    scored = read(probes.resolve(folder, base))
    given = read(probes.resolve(train, base)) if train else []
    learnt = [replace(sample, id=f"train:{sample.id}", split="train") for sample in given]
    if both := {sample.path for sample in scored} & {sample.path for sample in learnt}:
        raise ImageError(
            f"{min(both)} is in both splits; leave out `train` to cross-validate on one folder"
        )
    if taken := {sample.id for sample in scored} & {sample.id for sample in learnt}:
        raise ImageError(f"rename {min(taken)} in {folder}: a training image goes by that name")
    return (*scored, *learnt)
