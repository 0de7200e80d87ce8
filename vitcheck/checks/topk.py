"""`topk`: the top labels, their order and their probabilities are as recorded."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import Field

from vitcheck.checks.base.check import Batch, rows_of
from vitcheck.checks.base.golden import CANARY_ERROR, GoldenCheck, GoldenComparison, GoldenData
from vitcheck.data import labels
from vitcheck.golden import GoldenEntry, RecordingConditions
from vitcheck.inference.outputs import Outputs
from vitcheck.lazy import torch
from vitcheck.results import Evidence, Prediction, Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Amount, Fraction, Options


class TopKOptions(Options):
    k: Annotated[int, Field(ge=1, le=100)] = 5
    max_probability_error: Fraction | None = None
    """How far a top class's probability may move."""
    max_order_gap: Amount | None = None
    """By how much, in logits, a class may overtake one that the golden ranks above it."""
    max_changed_labels: Annotated[int, Field(ge=0)] = 0
    max_changed_images: Annotated[int, Field(ge=0)] | None = None
    """How many images may get another top class, within the other limits."""
    max_canary_error: Amount | None = None
    """Only for a zero-shot classifier, and for a model with no patch grid."""


class TopKCheck(GoldenCheck[TopKOptions]):
    Settings = TopKOptions
    order = 1
    metrics = (
        CANARY_ERROR,
        Metric(
            "probability_error",
            "Largest change in the probability of one of the golden's top classes.",
        ),
        Metric(
            "order_gap",
            "How far, in logits, a class has overtaken one that the golden ranks above it.",
        ),
        Metric("changed_labels", "How many of the golden's top classes now have another name."),
        Metric("top_changed", "1 if this image's top class is not the golden's."),
        Metric("changed_images", "How many images' top class is not the golden's."),
    )
    needs = "logits"
    # Measured in docs/evidence.md.
    defaults = {
        "exact": {"max_probability_error": 2e-4, "max_order_gap": 0.002},
        "reduced": {"max_probability_error": 0.05, "max_order_gap": 0.3},
        "noise": {"max_probability_error": 0.15, "max_order_gap": 0.75},
        "quantized": {"max_probability_error": 0.25, "max_order_gap": 1.5},
    }

    def start(self) -> None:
        self._changed: list[Result] = []

    def feed(self, batch: Batch) -> Iterable[Result]:
        """An image whose top class changed waits until their number is known."""
        results = list(super().feed(batch))
        self._changed += [result for result in results if result.metrics.get("top_changed")]
        return [result for result in results if not result.metrics.get("top_changed")]

    def finish(self) -> Iterable[Result]:
        count, limit = len(self._changed), self.options.max_changed_images
        for result in self._changed:
            counted = result.model_copy(
                update={
                    "metrics": result.metrics | {"changed_images": count},
                    "thresholds": result.thresholds
                    | ({} if limit is None else {"max_changed_images": limit}),
                }
            )
            if limit is not None and count > limit and result.status == "pass":
                cause = (
                    f"The top class changed in {count:,} of the images, and the limit is {limit:,}."
                )
                update = {"status": "fail", "reason": "limit", "causes": (cause,)}
                counted = counted.model_copy(update=update)
            yield counted

    def annotate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        if not result.metrics.get("top_changed"):
            return result
        then, now = self._golden(case), self._predict(outputs)[0][0]
        # An export does not know the classes' names.
        label = next((each["label"] for each in then if each["index"] == now.index), now.label)
        moved = f"the top class went from {then[0]['label']!r} to {label!r}"
        update = {"finding": "; ".join(filter(None, (moved, result.finding)))}
        if self.context.recording and self.options.max_changed_images is not None:
            update |= {"status": "fail", "reason": "limit"}  # so that `record` replaces it
        return self.illustrate(outputs, case, result.model_copy(update=update))

    def _predict(self, outputs: Outputs) -> list[tuple[Prediction, ...]]:
        assert outputs.logits is not None
        names, sigmoid = self.model.labels(outputs.logits.shape[1]), self.model.network.sigmoid
        return labels.predict(outputs.logits, names, self.options.k, sigmoid=sigmoid)

    def _zero_shot(self) -> dict[str, Any]:
        """What a zero-shot classifier's golden holds besides its top k."""
        spec = self.model.spec
        if not spec.labels:
            return {}
        asked = hashlib.sha256(json.dumps([spec.prompt, *spec.labels]).encode()).hexdigest()
        return {"labels_sha256": asked, "sigmoid": self.model.network.sigmoid}

    def fields(self, outputs: Outputs) -> list[dict[str, Any]]:
        return [{"predictions": found} for found in self._predict(outputs)]

    def capture(self, outputs: Outputs) -> list[GoldenData]:
        return [
            GoldenData(
                {
                    "top": [
                        {**each.model_dump(), "probability": float(f"{each.probability:.7g}")}
                        for each in found
                    ],
                    **self._zero_shot(),
                }
            )
            for found in self._predict(outputs)
        ]

    def outdated(self, entry: GoldenEntry, origin: RecordingConditions) -> str | None:
        if any(entry.data.get(key) != value for key, value in self._zero_shot().items()):
            return "the labels or the prompt have changed since the golden was recorded"
        held, classes = len(entry.data.get("top", ())), origin.outputs.get("logits", [0])[0]
        return (
            None
            if held >= min(self.options.k, classes)
            else f"the golden holds the top {held}, and k is now {self.options.k}"
        )

    def _golden(self, case: GoldenComparison) -> list[dict[str, Any]]:
        return list(case.entry.data["top"][: self.options.k])

    def measure(
        self, outputs: Outputs, cases: Sequence[GoldenComparison]
    ) -> list[dict[str, float]]:
        logits = outputs.logits
        assert logits is not None
        tops = [self._golden(case) for case in cases]
        index = torch.tensor(
            [[each["index"] for each in top] for top in tops], device=logits.device
        )
        expected = logits.new_tensor([[each["probability"] for each in top] for top in tops])
        # For each golden rank, the best new logit among all the classes that ranked below it.
        ranked, outside = (
            logits.gather(1, index),
            logits.scatter(1, index, -torch.inf).amax(1, keepdim=True),
        )
        below = torch.cat([ranked[:, 1:], outside], 1).flip(1).cummax(1).values.flip(1)
        # As the golden has it, since an export does not say.
        found = labels.probabilities(logits, sigmoid=bool(cases[0].entry.data.get("sigmoid")))
        rows = rows_of(
            {
                "probability_error": (found.gather(1, index) - expected).abs().amax(1),
                "order_gap": (below - ranked).amax(1).clamp_min(0),
                "top_changed": below[:, 0] > ranked[:, 0],
            }
        )
        names = self.model.labels(logits.shape[1])
        for metrics, case, top in zip(rows, cases, tops, strict=True):
            # Libraries spell ImageNet's labels differently, so a port's are not compared.
            if names and case.origin.source.partition(":")[0] == self.model.spec.prefix:
                metrics["changed_labels"] = sum(
                    each["label"] not in (names[each["index"]], labels.unnamed(each["index"]))
                    for each in top
                )
            # SigLIP's probabilities may all be near 0, where even a large change is a small error.
            if outputs.features is None or self.model.spec.labels:
                metrics["canary_error"] = self.diagnoser(case.entry).canary_error
        return rows

    def illustrate(self, outputs: Outputs, case: GoldenComparison, result: Result) -> Result:
        golden = tuple(Prediction(**each) for each in self._golden(case))
        return result.model_copy(update={"evidence": Evidence(golden_predictions=golden)})
