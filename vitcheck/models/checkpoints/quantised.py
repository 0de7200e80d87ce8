"""Recognises a quantised model's weights, which no floating-point architecture can take."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints.unpickle import QuantisedPlaceholder

CURE = (
    "Check such a model through a python: source that quantises the network and loads these "
    "weights, or through an onnx: export. Hold it to the original with `golden_of:` and "
    "`tolerance: quantized`."
)
# From torch.ao, bitsandbytes, GPTQ and AWQ, and compressed-tensors.
_NAMES = re.compile(r"(^|\.)(_packed_params|zero_point|SCB|absmax|qweight|weight_scale)(\.|$)")
# From quantisation-aware training with torch.ao and with NVIDIA's ModelOpt.
RANGES = re.compile(
    r"(^|\.)(weight_fake_quant|activation_post_process|(input|weight|output)_quantizer|_amax)(\.|$)"
)


def explain_quantised(file: Path, tensors: Mapping[str, Tensor]) -> str | None:
    for name, tensor in tensors.items():
        if RANGES.search(name):
            return _trained_quantised(file, name)
        if isinstance(tensor, QuantisedPlaceholder) or _NAMES.search(name):
            return f"{file} holds a quantised model, as {name} shows. {CURE}"
    return None


def refuse_separate_ranges(file: Path, containers: Mapping[str, str]) -> None:
    """ultralytics saves quantisers' ranges in a dict of their own, and applies them as it loads.

    The weights beside them fit a floating-point network, which would give other answers.
    """
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name, container in containers.items():
        groups[container].append(name)
    for names in groups.values():
        if all(map(RANGES.search, names)):
            raise CheckpointError(_trained_quantised(file, names[0]))


def _trained_quantised(file: Path, name: str) -> str:
    return f"{file} comes from quantisation-aware training, as {name} shows. {CURE}"
