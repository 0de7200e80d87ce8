"""The training step at which a checkpoint was saved."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints.formats import CheckpointFormat, sniff
from vitcheck.models.checkpoints.unpickle import entries, unpickle


def recorded_step(file: Path) -> int | None:
    """As the trainer saved it beside the weights; else the last number in the file's name."""
    with suppress(CheckpointError, OSError):
        if file.is_file() and sniff(file) is CheckpointFormat.TORCH_ZIP:
            saved = entries(unpickle(file, zipped=True))
            for key in ("global_step", "step", "iteration", "epoch"):
                if type(step := saved.get(key)) is int:
                    return step
    numbers = re.findall(r"(?<![A-Za-z0-9])\d+|(?:(?<=epoch)|(?<=step))\d+", file.stem)
    return int(numbers[-1]) if numbers else None
