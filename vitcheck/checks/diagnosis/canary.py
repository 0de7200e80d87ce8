"""The canary: an input that needs no decoder or resize, and always runs in fp32."""

from __future__ import annotations

from vitcheck.core.outputs import Outputs
from vitcheck.core.spec import Tolerance
from vitcheck.golden import Arrays
from vitcheck.lazy import torch
from vitcheck.metrics import sketch
from vitcheck.metrics.basics import relative_error

# Measured in docs/thresholds.md. Only a model's own `tolerance:` widens it.
LIMITS: dict[Tolerance, float] = {"exact": 1e-3, "reduced": 0.1, "quantized": 0.4}


def _sketches(outputs: Outputs) -> dict[str, torch.Tensor]:
    parts = {
        "features": (outputs.features, 8),
        "cls_token": (outputs.cls, sketch.VECTOR_WIDTH),
        "logits": (outputs.logits, sketch.VECTOR_WIDTH),
    }
    return {
        name: sketch.project(value[0], width)
        for name, (value, width) in parts.items()
        if value is not None
    }


def capture(outputs: Outputs) -> Arrays:
    arrays = {} if outputs.stages is None else {"stages": outputs.stages[0]}
    for name, value in _sketches(outputs).items():
        arrays[name], arrays[f"{name}_scale"] = sketch.quantise(value)
    return {name: value.cpu().numpy() for name, value in arrays.items()}


def errors(outputs: Outputs, golden: Arrays) -> dict[str, float]:
    """The relative error of each output that both have; infinite if it cannot be compared."""
    found = {}
    for name, value in _sketches(outputs).items():
        if name in golden:
            stored = torch.from_numpy(golden[name] * golden[f"{name}_scale"])
            alike = stored.shape == value.shape and bool(value.isfinite().all())
            found[name] = (
                float(relative_error(value.cpu().flatten(), stored.flatten()))
                if alike
                else float("inf")
            )
    return found


def error(outputs: Outputs, golden: Arrays) -> float:
    return max(errors(outputs, golden).values(), default=float("inf"))


def drift(first: Outputs, second: Outputs) -> float:
    """The largest relative change of an output between two passes."""
    a, b = _sketches(first), _sketches(second)
    return float(
        torch.stack([relative_error(b[name].flatten(), a[name].flatten()) for name in a]).max()
    )
