"""The training step at which a checkpoint was saved."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints.formats import CheckpointFormat, sniff
from vitcheck.models.checkpoints.unpickle import entries, unpickle

_LABELLED = (
    r"(?<![a-z])(?:steps?|iter(?:ation)?)[-_=]?(\d+)",
    r"(?<![a-z])(?:epoch|ep)[-_=]?(\d+)",
)
_BARE = r"(?<![a-z\d])(?<!\d\.)(\d+)(?!\d|\.\d)"  # not a part of 0.25


def recorded_step(file: Path) -> int | None:
    """As the trainer saved it beside the weights; else as the file's name or folder gives it."""
    with suppress(CheckpointError, OSError):
        if file.is_file() and sniff(file) is CheckpointFormat.TORCH_ZIP:
            saved = entries(unpickle(file, zipped=True))
            for key in ("global_step", "step", "iteration", "epoch"):
                # ultralytics marks a finished run with epoch -1.
                if type(step := saved.get(key)) is int and step >= 0:
                    return step
    name = file.name if file.is_dir() else file.stem
    for pattern in (*_LABELLED, _BARE):
        if numbers := re.findall(pattern, name.lower()):
            return int(numbers[-1])
    # As `checkpoint-500/model.safetensors`, or DINOv2's `training_12499/teacher_checkpoint.pth`.
    folder = re.fullmatch(
        r"(?:checkpoint|ckpt|training|(?:global_)?step|iter|epoch)[-_=]?(\d+)", file.parent.name
    )
    return int(folder[1]) if folder else None
