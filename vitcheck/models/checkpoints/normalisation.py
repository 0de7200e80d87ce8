"""Finds the mean and std that a checkpoint was trained with."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.files import CheckpointContents, read
from vitcheck.models.checkpoints.lightly_log import read_calls
from vitcheck.models.checkpoints.locate import PRETRAINED_NAMES
from vitcheck.models.checkpoints.unpickle import entries

PerChannel = tuple[float, ...]


@dataclass(frozen=True)
class Normalisation:
    mean: PerChannel | None = None
    std: PerChannel | None = None
    remark: str = ""


def find_normalisation(file: Path, contents: CheckpointContents, channels: int) -> Normalisation:
    """A single value is repeated for each of the model's `channels`."""
    if args := contents.normalize_args:
        return _checked(file, args.get("mean"), args.get("std"), "", channels)

    folder = file.resolve().parent
    calls = read_calls(folder.parent) if folder.name == "exported_models" else []
    # last.ckpt may be missing, or be another run's.
    exporter = next((call for call in reversed(calls) if call.exported(file.name)), None)
    if normalize := exporter and exporter.transform_args.normalize:
        return _checked(
            file, normalize.mean, normalize.std, "normalisation from train.log", channels
        )
    last = folder.parent / "checkpoints" / "last.ckpt"
    if folder.name == "exported_models" and last.is_file():
        try:
            args = read(last).normalize_args
        except CheckpointError as error:
            # The export itself is sound, and training may be writing last.ckpt at this moment.
            return Normalisation(remark=f"normalisation unknown, as {error}")
        if args:
            remark = f"normalisation from {last.name}"
            return _checked(last, args.get("mean"), args.get("std"), remark, channels)

    if file.name not in PRETRAINED_NAMES:
        return Normalisation()
    # In the order in which transformers looks.
    whole = file.with_name("processor_config.json")
    if config := entries(_read_json(whole).get("image_processor")):
        return _from_processor(whole, config, channels)
    alone = file.with_name("preprocessor_config.json")
    return _from_processor(alone, _read_json(alone), channels)


def _read_json(file: Path) -> dict[object, object]:
    try:
        return entries(json.loads(file.read_bytes())) if file.is_file() else {}
    except ValueError as error:
        raise CheckpointError(f"{file} is not valid JSON: {describe(error)}") from error


def _from_processor(file: Path, config: dict[object, object], channels: int) -> Normalisation:
    remark = f"normalisation from {file.name}"
    if config.get("do_normalize") is False:
        return _checked(file, 0, 1, remark, channels)
    if config.get("image_mean") is None and config.get("image_std") is None:
        return Normalisation()
    return _checked(file, config.get("image_mean"), config.get("image_std"), remark, channels)


def _checked(file: Path, mean: object, std: object, remark: str, channels: int) -> Normalisation:
    means, stds = _per_channel(mean, channels), _per_channel(std, channels)
    if not means or len(means) != len(stds) or min(stds) <= 0:
        raise CheckpointError(
            f"{file} gives mean {mean} and std {std}, which cannot normalise an image."
        )
    return Normalisation(means, stds, remark)


def _per_channel(value: object, channels: int) -> PerChannel:
    """Empty, unless every value is a finite number."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    numbers = tuple(float(v) for v in values if isinstance(v, int | float) and math.isfinite(v))
    if len(numbers) != len(values):
        return ()
    return numbers * channels if len(numbers) == 1 else numbers
