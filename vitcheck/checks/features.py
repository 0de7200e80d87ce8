"""`features`: patch features and the CLS token are as recorded, and so is the canary."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from vitcheck.checks.base.check import rows_of
from vitcheck.checks.base.golden import (
    CANARY_ERROR,
    GoldenCheck,
    GoldenComparison,
    GoldenData,
    stacked,
    unstacked,
)
from vitcheck.errors import GoldenError
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.metrics import pca, sketch
from vitcheck.metrics.basics import relative_error
from vitcheck.pictures import maps
from vitcheck.results import Evidence, PatchDeviation, Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Amount, Options


class FeaturesOptions(Options):
    max_error: Amount | None = None
    """`|new - golden| / |golden|` over all patch features."""
    max_patch_error: Amount | None = None
    """The same for the worst patch."""
    max_cls_error: Amount | None = None
    max_canary_error: Amount | None = None
    """It stays tight when pixel noise or a lower precision widens the others."""


class FeaturesCheck(GoldenCheck[FeaturesOptions]):
    Settings = FeaturesOptions
    order = 3
    metrics = (
        CANARY_ERROR,
        Metric(
            "error",
            "Relative error of the patch features, |new - golden| / |golden|; 0 is identical.",
        ),
        Metric("patch_error", "Relative error of the patch that changed most."),
        Metric("cls_error", "Relative error of the CLS token, the vector for the whole image."),
    )
    needs = "features"
    # Measured in docs/evidence.md.
    defaults = {
        "exact": {"max_error": 1e-3, "max_patch_error": 1e-2, "max_cls_error": 1e-3},
        "reduced": {"max_error": 0.2, "max_patch_error": 2.0, "max_cls_error": 0.1},
        "noise": {"max_error": 0.5, "max_patch_error": 2.5, "max_cls_error": 0.2},
        "quantized": {"max_error": 0.5, "max_patch_error": 2.5, "max_cls_error": 0.4},
    }

    @classmethod
    def applies_to(cls, kinds: Collection[str]) -> bool:
        """Where there are logits and no grid, `topk`'s canary covers the CLS token."""
        return "features" in kinds or ("cls_token" in kinds and "logits" not in kinds)

    def capture(self, outputs: Outputs) -> list[GoldenData]:
        arrays = {}
        if outputs.features is not None:
            arrays["patches"], arrays["scale"] = sketch.quantise(
                sketch.of_patches(outputs.features)
            )
        if outputs.cls is not None:
            arrays["cls"] = sketch.project(outputs.cls, sketch.VECTOR_WIDTH)
        return unstacked(arrays)

    def _sketches(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        stored = stacked(
            [case.arrays for case in cases], ("patches", "scale"), outputs.patches.device
        )
        return sketch.of_patches(outputs.patches), stored["patches"] * stored["scale"]

    def measure(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> list[dict[str, float]]:
        columns, stored = {}, [case.arrays for case in cases]
        if outputs.features is not None:
            new, golden = self._sketches(outputs, cases)
            columns["error"] = relative_error(new.flatten(1), golden.flatten(1))
            columns["patch_error"] = sketch.patch_errors(new, golden).amax(1)
        if (cls := outputs.cls) is not None and all("cls" in arrays for arrays in stored):
            golden = stacked(stored, ["cls"], cls.device)["cls"]
            columns["cls_error"] = relative_error(sketch.project(cls, sketch.VECTOR_WIDTH), golden)
        elif cls is not None and outputs.features is None:  # an export of the pooled map
            patches = stacked(stored, ("patches", "scale"), cls.device)
            golden = (patches["patches"] * patches["scale"]).mean(1)
            new = sketch.project(cls, golden.shape[1])
            alike = new.shape == golden.shape
            columns["cls_error"] = relative_error(new, golden) if alike else new[:, 0] + torch.inf
        rows = rows_of(columns)
        for metrics, case in zip(rows, cases, strict=True):
            if self.needs_canary(case):
                metrics["canary_error"] = self.diagnoser(case.entry).canary_error
        return rows

    def illustrate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        if result.status == "pass" or outputs.features is None:
            return result
        errors = sketch.patch_errors(*self._sketches(outputs, [case]))[0]
        worst = errors.topk(min(3, len(errors)))
        patches = tuple(
            PatchDeviation(
                row=index // outputs.grid[1], column=index % outputs.grid[1], error=error
            )
            for index, error in zip(
                worst.indices.tolist(), worst.values.nan_to_num().tolist(), strict=True
            )
        )
        heat = maps.heat(errors, outputs.grid)
        evidence = self._maps(outputs, case).model_copy(
            update={"difference": heat, "worst_patches": patches}
        )
        return result.model_copy(update={"evidence": evidence})

    def _maps(self, outputs: Outputs, case: GoldenComparison) -> Evidence:
        """The image's PCA maps, where `pca` recorded one from the same run."""
        goldens = self.context.goldens
        entry = goldens.entry(
            "pca", goldens.recorded_as("pca", case.probe.id, case.entry.image_sha256 or "")
        )
        if entry is None or (entry.origin, entry.pixels_sha256) != (
            case.entry.origin,
            case.entry.pixels_sha256,
        ):
            return Evidence()
        try:
            arrays = self.context.goldens.arrays(entry.files["arrays"])
        except GoldenError:  # `pca` reports that itself
            return Evidence()
        stored = stacked([arrays], arrays, outputs.patches.device)
        return maps.side_by_side(
            stored["map"][0].float(), pca.draw(outputs.patches, stored)[0], outputs.grid
        )
