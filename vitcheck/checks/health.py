"""`health`: gross faults that show with no golden."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from vitcheck.checks.base.check import Batch, Check, breaches
from vitcheck.checks.diagnosis import canary
from vitcheck.data import images
from vitcheck.lazy import torch
from vitcheck.metrics import health_stats
from vitcheck.results import Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Recipe
from vitcheck.spec.options import Amount, Fraction, Options
from vitcheck.text import listed, plural

Cosine = Annotated[float, Field(ge=-1, le=1)]

# Measured in docs/evidence.md. Published models differ widely, so only gross values fail.
DEFAULTS = {
    "max_patch_cosine": 0.99,
    "max_image_cosine": 0.9,
    "min_effective_rank": 16.0,
    "max_outlier_share": 0.25,
    "min_coherence": 0.1,
    "max_colour_cka": 0.55,
    "max_cls_cosine": 0.98,
    "min_cls_rank": 1.5,
    "min_head_variation": 0.02,
    "max_repeat_error": 1e-3,
    "max_untrained_blocks": 0,
    "max_non_finite_images": 0,
    "max_non_finite_weights": 0,
}

WHOLE_MODEL_DEFAULTS = {
    "max_patch_cosine": 0.999,
    "max_image_cosine": 0.999,
    "min_effective_rank": 2.0,
}
"""A detector's backbone keeps only what its few classes need: sound ones measured a rank of 3."""

_HEURISTICS = {
    *("max_patch_cosine", "max_image_cosine", "min_effective_rank", "max_colour_cka"),
    *("max_cls_cosine", "min_cls_rank", "max_untrained_blocks"),
}
"""They only guess that a network has learnt nothing, so labels that show it has outrank them."""

COLLAPSE = {
    "patch_cosine",
    "image_cosine",
    "effective_rank",
    "cls_cosine",
    "cls_rank",
    "non_finite_images",
    "non_finite_weights",
}

MEANINGS = {
    "patch_cosine": "The patch features have collapsed: all the patches of an image are alike.",
    "image_cosine": "The patch features have collapsed across images: they ignore the image.",
    "effective_rank": "The patch features have collapsed to a few dimensions.",
    "outlier_share": "Too many patches are high-norm outliers.",
    "coherence": "Adjacent patches are unrelated: the grid is scrambled, or mostly noise.",
    "colour_cka": "The features mostly follow raw colour, as an untrained (random) network's do.",
    "cls_cosine": "The CLS token has collapsed: every image gets the same.",
    "cls_rank": "The CLS token has collapsed to one dimension.",
    "head_variation": "The classifier head is constant: every image gets the same prediction.",
    "repeat_error": "The output changes between two passes: dropout or other randomness is on.",
    "non_finite_images": "The output is not finite (NaN or infinity).",
}


class HealthOptions(Options):
    max_patch_cosine: Cosine | None = None
    max_image_cosine: Cosine | None = None
    min_effective_rank: Amount | None = None
    max_outlier_share: Fraction | None = None
    min_coherence: Cosine | None = None
    max_colour_cka: Fraction | None = None
    max_cls_cosine: Cosine | None = None
    min_cls_rank: Amount | None = None
    min_head_variation: Fraction | None = None
    max_repeat_error: Amount | None = None
    max_untrained_blocks: Annotated[int, Field(ge=0)] | None = None


class HealthCheck(Check[HealthOptions]):
    Settings = HealthOptions
    order = 4
    metrics = (
        Metric(
            "coherence",
            "Mean cosine between adjacent patches; near 0, the grid is noise or scrambled.",
        ),
        Metric(
            "patch_cosine", "Mean cosine between the patches of an image; 1 means all are alike."
        ),
        Metric(
            "image_cosine",
            "Mean cosine between the patch grids of different images; 1 means that the model "
            "ignores the image.",
        ),
        Metric(
            "effective_rank",
            "About how many dimensions the patch features of an image use.",
            title="effective rank",
            column=False,
        ),
        Metric("outlier_share", "Share of patches whose norm is over three times the median."),
        Metric(
            "colour_cka",
            "How closely the patch features follow raw colour, from 0 to 1; an untrained "
            "network scores high.",
        ),
        Metric(
            "cls_cosine",
            "Mean cosine between the CLS tokens of different images; 1 means all are alike.",
        ),
        Metric("cls_rank", "About how many dimensions the CLS tokens of the images use."),
        Metric(
            "head_variation",
            "How much the logits vary between images; 0 is one prediction for all.",
        ),
        Metric(
            "repeat_error", "Relative change of the outputs between two passes over the same input."
        ),
        Metric(
            "untrained_blocks", "How many blocks have weights that still look randomly initialised."
        ),
        Metric("non_finite_images", "How many images give NaN or infinity."),
        Metric("non_finite_weights", "How many weight tensors hold NaN or infinity."),
    )
    per_image = False

    def start(self) -> None:
        self.stats = health_stats.HealthStats()
        self.non_finite = 0

    def feed(self, batch: Batch) -> Iterable[Result]:
        self.non_finite += int((~batch.outputs.finite()).sum())
        if not self.non_finite:
            self.stats.add(batch.views[0].pixels, batch.outputs)
        return ()

    def _defaults(self) -> dict[str, float]:
        limits = dict(DEFAULTS)
        if shape := self.model.canary.shapes.get("features"):
            rows, columns, width = shape
            limits["min_effective_rank"] = min(
                limits["min_effective_rank"], min(rows * columns, width) / 4
            )
            if min(rows, columns) < 6:  # centring alone makes so few patches disagree
                del limits["min_coherence"]
        if self.model.fact("whole", lambda: bool(self.model.network.parts)):
            rank = min(limits["min_effective_rank"], WHOLE_MODEL_DEFAULTS["min_effective_rank"])
            limits |= WHOLE_MODEL_DEFAULTS | {"min_effective_rank": rank}
        if self.context.shown_trained_by == "labels":
            return {name: limit for name, limit in limits.items() if name not in _HEURISTICS}
        return limits

    def _on_sample_photos(self) -> dict[str, float]:
        other = health_stats.HealthStats()
        for name in images.PHOTOS:
            photo = images.read(images.sample_path(name), Recipe())
            pixels = torch.from_numpy(self.model.pixels(photo, self.model.view))[None]
            pixels = pixels.to(self.model.device)
            other.add(pixels, self.model.run(pixels))
        return other.values()

    def _second_opinion(
        self, metrics: dict[str, float], defaults: dict[str, float]
    ) -> tuple[list[str], dict[str, float]]:
        """The default limits that these images cannot hold it to, and the values that they lack.

        Blank or near-identical images make a sound model look collapsed. So a limit is waived if
        the model keeps it on the sample photos, unless the pixels vary and its features do not.
        """
        doubts = [name for name in breaches(metrics, defaults) if name not in self.options.limits()]
        own = {probe.path for probe in self.spec.probes}
        if (not doubts and self.stats.count > 1) or own == set(
            map(images.sample_path, images.PHOTOS)
        ):
            return [], {}
        values = self._on_sample_photos()
        broken = {*breaches(values, defaults), *(f"max_{name}" for name in self.stats.blind())}
        lacking = {name: value for name, value in values.items() if name not in metrics}
        return [name for name in doubts if name not in broken], lacking

    def _repeat_error(self) -> float:
        given = self.model.canary_input(self.model.recipe)
        # A reference's canary may come from the cache, which leaves out the other outputs.
        first = (
            self.model.forward(given, "fp32") if self.model.spec.reference else self.model.canary
        )
        return canary.drift(first, self.model.forward(given, "fp32"))

    def finish(self) -> Iterable[Result]:
        model, defaults = self.model, self._defaults()
        damaged = model.fact("non-finite weights", lambda: health_stats.non_finite_weights(model))
        blocks = dict(model.fact("blocks", lambda: [*health_stats.untrained_blocks(model).items()]))
        untrained = [index for index, is_untrained in blocks.items() if is_untrained]
        metrics: dict[str, float] = {}
        others: dict[str, float] = {}
        waived: list[str] = []
        if not self.non_finite:
            metrics = self.stats.values()
            waived, others = self._second_opinion(metrics, defaults)
            metrics |= others | {"repeat_error": model.fact("repeat error", self._repeat_error)}
        metrics |= {"non_finite_images": self.non_finite, "non_finite_weights": len(damaged)}
        if blocks:
            metrics["untrained_blocks"] = len(untrained)
        # Brief training can teach a network much, and hardly move its weights' spectra.
        if self.context.shown_trained_by and all(blocks.values()):
            defaults.pop("max_untrained_blocks", None)
        limits = {k: v for k, v in defaults.items() if k not in waived} | self.options.limits()

        meanings = MEANINGS | {
            "non_finite_weights": f"Weights hold NaN or infinity: {listed(damaged, 3)}.",
            "untrained_blocks": _untrained(untrained, len(blocks)),
        }
        # Random weights explain the rest, so they lead.
        found = sorted(breaches(metrics, limits), key=lambda name: name != "max_untrained_blocks")
        causes = [meanings[name[4:]] for name in found]
        shown = ("effective_rank", "coherence", "outlier_share", "cls_cosine", "head_variation")
        summary = ", ".join(
            f"{name} {metrics[name]:.{0 if name == shown[0] else 2}f}"
            for name in shown
            if name in metrics
        )
        if doubtful := [*(name[4:] for name in waived), *others]:
            summary += f"; the sample photos judged {', '.join(doubtful)}, as these images cannot"
        if others:
            causes.append(
                f"One image is too few for {', '.join(others)}: the sample photos gave that."
            )
        reason = {"reason": "collapse"} if COLLAPSE & {name[4:] for name in found} else {}
        return [self.judge(None, metrics, limits, summary, causes=causes, **reason)]


def _untrained(blocks: list[int], count: int) -> str:
    if len(blocks) == count:
        return (
            "The network is untrained, barely trained or was never loaded: every block's weights "
            "are still random."
        )
    return (
        "The weights are only partly loaded or trained: they are still random or constant in "
        f"{plural(len(blocks), 'block')} {', '.join(map(str, blocks))}."
    )
