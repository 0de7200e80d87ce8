"""The canary: an input that needs no decoder or resize, and always runs in fp32."""

from __future__ import annotations

from vitcheck.golden import Arrays
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.metrics import output_sketch, sketch
from vitcheck.metrics.basics import relative_error
from vitcheck.spec import Shape, Tolerance

# Measured in docs/evidence.md. Only a model's own `tolerance:` widens it.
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


def capture_others(outputs: Outputs, image: Shape) -> Arrays:
    own = outputs.others[0] if outputs.others else {}
    return output_sketch.to_arrays(output_sketch.capture(own, image))


def errors(outputs: Outputs, golden: Arrays) -> dict[str, float]:
    """The relative error of each output that both have; infinite if it cannot be compared."""
    found = {}
    stored_by_name: dict[str, torch.Tensor] = {
        name: torch.from_numpy(golden[name] * golden[f"{name}_scale"])
        for name in ("features", "cls_token", "logits")
        if name in golden
    }
    sketches = _sketches(outputs)
    if (
        outputs.features is None
        and outputs.cls is not None
        and "cls_token" not in golden
        and "features" in golden
    ):
        sketches["features"] = sketch.project(outputs.cls[0], 8)  # an export's pooled map
        stored_by_name["features"] = stored_by_name["features"].mean(0)
    logits = outputs.logits
    if logits is not None and "logits" in golden and logits[0].logsumexp(0).abs() < 0.01:
        # Logits that were recovered from an export's probabilities lack a constant.
        ones = sketch.project(torch.ones_like(logits[0]), sketch.VECTOR_WIDTH).cpu()
        own, recorded = sketches["logits"].cpu(), stored_by_name["logits"]
        if own.shape == recorded.shape:
            sketches["logits"] = own + ones * ((recorded - own) @ ones / (ones @ ones))
    for name, value in sketches.items():
        if (stored := stored_by_name.get(name)) is not None:
            alike = stored.shape == value.shape and bool(value.isfinite().all())
            found[name] = (
                float(relative_error(value.cpu().flatten(), stored.flatten()))
                if alike
                else float("inf")
            )
    return found


def output_errors(outputs: Outputs, golden: Arrays, limit: float) -> dict[str, float]:
    """The same for the model's other outputs."""
    own, stored = outputs.others[0] if outputs.others else {}, output_sketch.from_arrays(golden)
    pairs = output_sketch.paired(own, stored)
    found = output_sketch.errors({key: own[name] for key, name in pairs.items()}, stored, limit)
    return {pairs[key]: error for key, error in found.items()}


def error(outputs: Outputs, golden: Arrays) -> float:
    """That of the features, CLS token and logits; for a model with none, of its other outputs."""
    found = errors(outputs, golden) or output_errors(outputs, golden, LIMITS["exact"])
    return max(found.values(), default=float("inf"))


def drift(first: Outputs, second: Outputs) -> float:
    """The largest relative change of an output between two passes."""
    a, b = _sketches(first), _sketches(second)
    found = [float(relative_error(b[name].flatten(), a[name].flatten())) for name in a]
    for then, now in zip(first.others, second.others, strict=True):
        stored = output_sketch.capture(then, (1, 1))
        found += output_sketch.errors(now, stored, LIMITS["exact"]).values()
    return float(torch.tensor(found).max())
