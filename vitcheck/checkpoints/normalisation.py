"""Finds the mean and std that a checkpoint was trained with."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

from vitcheck.checkpoints.files import Contents, read
from vitcheck.checkpoints.locate import PRETRAINED_NAMES
from vitcheck.checkpoints.unpickle import entries
from vitcheck.errors import CheckpointError, describe

Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Normalisation:
    mean: Triple | None = None
    std: Triple | None = None
    remark: str = ""


def find_normalisation(file: Path, contents: Contents) -> Normalisation:
    if contents.normalize_args:
        return _from_lightly(file, contents, "")

    folder = file.resolve().parent
    last = folder.parent / "checkpoints" / "last.ckpt"
    if folder.name == "exported_models" and last.is_file():
        try:
            beside = read(last)
        except CheckpointError as error:
            # The export itself is sound, and training may be writing last.ckpt at this moment.
            return Normalisation(remark=f"normalisation unknown, as {error}")
        if beside.normalize_args:
            return _from_lightly(last, beside, f"normalisation from {last.name}")

    processor = file.with_name("preprocessor_config.json")
    if file.name in PRETRAINED_NAMES and processor.is_file():
        return _from_processor(processor)
    return Normalisation()


def _from_lightly(file: Path, contents: Contents, remark: str) -> Normalisation:
    args = contents.normalize_args
    return _checked(file, args.get("mean"), args.get("std"), remark)


def _from_processor(file: Path) -> Normalisation:
    try:
        config = entries(json.loads(file.read_bytes()))
    except ValueError as error:
        raise CheckpointError(f"{file} is not valid JSON: {describe(error)}") from error
    remark = f"normalisation from {file.name}"
    if config.get("do_normalize") is False:
        return _checked(file, 0, 1, remark)
    if config.get("image_mean") is None and config.get("image_std") is None:
        return Normalisation()
    return _checked(file, config.get("image_mean"), config.get("image_std"), remark)


def _checked(file: Path, mean: object, std: object, remark: str) -> Normalisation:
    means, stds = _triple(mean), _triple(std)
    if means is None or stds is None or min(stds) <= 0:
        raise CheckpointError(
            f"{file} gives mean {mean} and std {std}, which cannot normalise an RGB image."
        )
    return Normalisation(means, stds, remark)


def _triple(value: object) -> Triple | None:
    values = list(value) if isinstance(value, list | tuple) else [value]
    numbers = [float(v) for v in values if isinstance(v, int | float) and math.isfinite(v)]
    if len(numbers) != len(values) or len(numbers) not in (1, 3):
        return None
    red, green, blue = numbers * (3 // len(numbers))
    return red, green, blue
