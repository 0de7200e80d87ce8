"""The fidelities as `teacher` reports them: metrics, the default limit, and words."""

from __future__ import annotations

from collections.abc import Mapping

from vitcheck.metrics import fidelity


class FidelityVerdict:
    def __init__(self, found: fidelity.Fidelity, limits: Mapping[str, float], model: str) -> None:
        """`limits` are those that the suite states."""
        self.found, self.limits, self.model = found, limits, model
        named = {
            "image_fidelity": found.image,
            "patch_fidelity": found.patch,
            "mean_patch_fidelity": found.mean_patch,
        }
        enough = found.band != "too few images"
        self.scores = {name: score for name, score in named.items() if score and enough}

    @property
    def default_limits(self) -> dict[str, float]:
        judged, least = self.found.judged, fidelity.MIN_IMAGE_FIDELITY
        excused = judged and judged.value < least and self.found.band != "broken"
        if excused or "min_image_fidelity" in self.limits:
            return {}
        return {"min_mean_patch_fidelity" if self.found.mean_patch else "min_image_fidelity": least}

    @property
    def _why_not_judged(self) -> str:
        if self.found.band == "too few images":
            return f"it needs {fidelity.MIN_IMAGES} distinct images, and has {self.found.images}"
        return "raw pixels find alike images here nearly as well as the teacher; add varied images"

    @property
    def unmeasured_limit(self) -> str | None:
        """A limit that the suite states must not pass for lack of a score."""
        for name in ("image_fidelity", "patch_fidelity"):
            if self.limits.get(f"min_{name}") and name not in self.scores:
                return f"min_{name} cannot be checked: {self._why_not_judged}"
        return None

    @property
    def summary(self) -> str:
        parts = [
            f"{name.replace('_', ' ')} {score.value:.2f} ({score.low:.2f} to {score.high:.2f})"
            for name, score in self.scores.items()
        ]
        if "image_fidelity" not in self.scores:
            return ", ".join(
                [f"quality was not judged by fidelity ({self._why_not_judged})", *parts]
            )
        text = f"{self.found.band}, with {', '.join(parts)}"
        if self.found.mean_patch:
            text += "; its CLS token is poor but its patches are good, so use their mean"
        return text

    @property
    def caveat(self) -> str | None:
        """None where the suite has set its own standard."""
        if "min_image_fidelity" in self.limits:
            return None
        if "image_fidelity" not in self.scores:
            return f"quality was not judged by fidelity ({self._why_not_judged})"
        if self.found.mean_patch:
            return f"{self.model} has a poor CLS token, and was judged by its mean patch"
        return f"{self.model} is weak by image fidelity" if self.found.band == "weak" else None
