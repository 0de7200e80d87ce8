"""`pca`: the 3-component PCA map looks as recorded, by SSIM at patch resolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from vitcheck.checks.base.check import rows_of
from vitcheck.checks.base.golden import (
    GoldenCheck,
    GoldenComparison,
    GoldenData,
    stacked,
    unstacked,
)
from vitcheck.data import images
from vitcheck.golden import GoldenEntry, RecordingConditions
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.metrics import pca
from vitcheck.metrics.basics import resample
from vitcheck.metrics.ssim import ssim
from vitcheck.pictures import maps
from vitcheck.results import Kind, Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Fraction, Options

# Measured in docs/evidence.md.
MIN_ALIGNED_SSIM = 0.6


class PcaOptions(Options):
    basis: Literal["golden", "aligned"] = "golden"
    """`aligned` is for retrained weights: their own map is fitted to the golden's colours."""
    min_ssim: Fraction | None = None


class PcaCheck(GoldenCheck[PcaOptions]):
    Settings = PcaOptions
    order = 2
    metrics = (
        Metric("ssim", "Structural similarity of the PCA map to the golden's; 1 is identical."),
    )
    needs = "features"
    # Measured in docs/evidence.md.
    defaults = {
        "exact": {"min_ssim": 0.9999},
        "reduced": {"min_ssim": 0.98},
        "noise": {"min_ssim": 0.85},
        "quantized": {"min_ssim": 0.85},
    }

    @classmethod
    def kind_of(cls, options: PcaOptions) -> Kind:
        return "ratchet" if options.basis == "aligned" else "golden"

    @property
    def aligned(self) -> bool:
        return self.options.basis == "aligned"

    def limits(self, case: GoldenComparison) -> dict[str, float]:
        return (
            {"min_ssim": MIN_ALIGNED_SSIM, **self.options.limits()}
            if self.aligned
            else super().limits(case)
        )

    def outdated(self, entry: GoldenEntry, origin: RecordingConditions) -> str | None:
        then, now = origin.preprocessing, self.model.recipe
        if self.aligned and (then.shape, then.fit, then.crop_fraction) != (
            now.shape,
            now.fit,
            now.crop_fraction,
        ):
            return f"the golden's map shows another size or region ({then}; now {now})"
        return None

    def mismatch(self, outputs: Outputs, origin: RecordingConditions) -> str | None:
        return None if self.aligned else super().mismatch(outputs, origin)

    def capture(self, outputs: Outputs) -> list[GoldenData]:
        zoom = max(1, 128 // max(outputs.grid))
        snapshots = []
        basis = pca.fit(outputs.patches)
        for snapshot in unstacked(basis | {"map": pca.draw(outputs.patches, basis).half()}):
            pixels = maps.pixels_of(torch.from_numpy(snapshot.arrays["map"]).float(), outputs.grid)
            snapshots.append(
                replace(snapshot, png=images.encode(pixels.repeat(zoom, 0).repeat(zoom, 1), "PNG"))
            )
        return snapshots

    def _maps(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The golden and the new maps, on the new grid."""
        patches = outputs.patches
        if not self.aligned:
            stored = stacked(
                [case.arrays for case in cases],
                ("mean", "axes", "low", "span", "map"),
                patches.device,
            )
            return stored["map"].float(), pca.draw(patches, stored)
        grids = [case.origin.outputs["features"] for case in cases]
        golden = torch.cat(
            [
                resample(
                    torch.tensor(case.arrays["map"]).float()[None], (rows, columns), outputs.grid
                )
                for case, (rows, columns, _) in zip(cases, grids, strict=True)
            ]
        ).to(patches.device)
        return golden, pca.aligned(patches, golden)

    def measure(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> list[dict[str, float]]:
        return rows_of({"ssim": ssim(*self._maps(outputs, cases), outputs.grid)})

    def illustrate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        golden, new = self._maps(outputs, [case])
        return result.model_copy(
            update={"evidence": maps.side_by_side(golden[0], new[0], outputs.grid)}
        )
