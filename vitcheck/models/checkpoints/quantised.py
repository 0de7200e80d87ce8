"""Recognises a quantised model's weights, which no floating-point architecture can take."""

from __future__ import annotations

import re
from pathlib import Path

from vitcheck.models.checkpoints.files import CheckpointContents
from vitcheck.models.checkpoints.unpickle import QuantisedPlaceholder

CURE = (
    "Check such a model through a python: source that quantises the network and loads these "
    "weights, or through an onnx: export. Hold it to the original with `golden_of:` and "
    "`tolerance: quantized`."
)
# From torch.ao, bitsandbytes, GPTQ and AWQ, and compressed-tensors.
_NAMES = re.compile(r"(^|\.)(_packed_params|zero_point|SCB|absmax|qweight|weight_scale)(\.|$)")


def explain_quantised(file: Path, contents: CheckpointContents) -> str | None:
    for name, tensor in contents.tensors.items():
        if isinstance(tensor, QuantisedPlaceholder) or _NAMES.search(name):
            return f"{file} holds a quantised model, as {name} shows. {CURE}"
    return None
