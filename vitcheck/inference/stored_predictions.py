"""A prediction as a few bytes, to keep until another model's is set beside it."""

from __future__ import annotations

import zlib

import numpy as np
import safetensors.numpy

from vitcheck.inference.predictions import ClassMap, Objects, Prediction, Probabilities


def pack(prediction: Prediction) -> bytes:
    fields = vars(prediction).items()
    arrays = {name: np.ascontiguousarray(value) for name, value in fields if value is not None}
    return zlib.compress(safetensors.numpy.save(arrays), 1)


def unpack(packed: bytes) -> Prediction:
    arrays = safetensors.numpy.load(zlib.decompress(packed))
    if "boxes" in arrays:
        return Objects(**arrays)
    return ClassMap(**arrays) if "classes" in arrays else Probabilities(**arrays)
