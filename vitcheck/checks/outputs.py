"""`outputs`: each tensor that `topk` and `features` do not cover is as recorded."""

from __future__ import annotations

import math
from collections.abc import Sequence

from vitcheck.checks.base.golden import (
    CANARY_ERROR,
    GoldenCheck,
    GoldenComparison,
    GoldenData,
    MissingPartError,
)
from vitcheck.golden import GoldenEntry, RecordingConditions
from vitcheck.inference.outputs import Outputs, Tensors
from vitcheck.metrics import output_sketch
from vitcheck.results import Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Amount, Options
from vitcheck.text import listed


class OutputsOptions(Options):
    max_output_error: Amount | None = None
    """`|new - golden| / |golden|` for the output that changed most."""
    max_canary_error: Amount | None = None
    """It stays tight when pixel noise or a lower precision widens the other."""


class OutputsCheck(GoldenCheck[OutputsOptions]):
    Settings = OutputsOptions
    order = 3
    metrics = (
        CANARY_ERROR,
        Metric(
            "output_error",
            "Relative error of the output that changed most, with detections matched whatever "
            "their order; 0 is identical.",
        ),
    )
    needs = "outputs"
    # Measured in docs/evidence.md.
    defaults = {
        "exact": {"max_output_error": 1e-3},
        "reduced": {"max_output_error": 0.3},
        "noise": {"max_output_error": 0.5},
        "quantized": {"max_output_error": 0.4},
    }

    def capture(self, outputs: Outputs) -> list[GoldenData]:
        return [
            GoldenData(
                {"shapes": {name: list(tensor.shape) for name, tensor in own.items()}},
                output_sketch.to_arrays(output_sketch.capture(own, self.model.recipe.shape)),
            )
            for own in outputs.others
        ]

    def outdated(self, entry: GoldenEntry, origin: RecordingConditions) -> str | None:
        """An earlier release did not record the outputs that only some exports give."""
        shapes = entry.data.get("shapes")
        if not (shapes and (self.model.spec.golden_of or self.context.recording)):
            return None
        for name, own in next(iter(self.model.canary.others), {}).items():
            known = name in shapes or list(own.shape) in shapes.values()
            if name.startswith("export.") and not known:
                return f"its golden is from before vitcheck recorded {name}, which an export gives"
        return None

    def _errors(self, own: Tensors, case: GoldenComparison) -> dict[str, float]:
        """By the name of the output; infinite for one that is gone, new or of another shape."""
        golden, limit = (
            output_sketch.from_arrays(case.arrays),
            self.limits(case)["max_output_error"],
        )
        if not golden:
            raise MissingPartError
        # An export may rename outputs and leave some out; a model's own golden must find them all.
        if self.model.spec.golden_of and (pairs := output_sketch.paired(own, golden)):
            found = output_sketch.errors({k: own[name] for k, name in pairs.items()}, golden, limit)
            return {pairs[name]: error for name, error in found.items()}
        # An `export.` output is recorded for the sake of copies, so a golden may lack it.
        needed = [name for name in own if not name.startswith("export.")]
        return dict.fromkeys([*golden, *needed], math.inf) | output_sketch.errors(
            own, golden, limit
        )

    def measure(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> list[dict[str, float]]:
        rows = []
        for own, case in zip(outputs.others, cases, strict=True):
            metrics = {"output_error": max(self._errors(own, case).values())}
            if self.needs_canary(case) and (errors := self.diagnoser(case.entry).output_errors):
                metrics["canary_error"] = max(errors.values())
            rows.append(metrics)
        return rows

    def annotate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        own, golden = outputs.others[0], output_sketch.from_arrays(case.arrays)
        if result.status == "pass":
            pairs = output_sketch.paired(own, golden)
            unknown = [name for name in own if name not in pairs.values()]
            if not unknown or len(pairs) == len(golden):
                return result
            caveat = (
                f"its output {listed(unknown)} was not checked, since "
                f"{self.model.spec.golden_of} has none of that name or shape"
            )
            return result.model_copy(update={"caveat": caveat})

        def describe(name: str, error: float) -> str:
            then = golden[name].shape if name in golden else None
            now = tuple(own[name].shape) if name in own else None
            if then != now and (math.isinf(error) or (then and now)):
                return f"{name} went from {_shape(then)} to {_shape(now)}"
            return f"{name} by {error:.3g}"

        errors, limit = self._errors(own, case), result.thresholds["max_output_error"]
        worst_first = sorted(errors.items(), key=lambda each: -each[1])
        changed = [describe(name, error) for name, error in worst_first if not error <= limit]
        if not changed:
            return result
        finding = f"{result.finding}; changed: {listed(changed, 4)}"
        return result.model_copy(update={"finding": finding})


def _shape(shape: tuple[int, ...] | None) -> str:
    return "absent" if shape is None else " x ".join(map(str, shape)) or "one number"
