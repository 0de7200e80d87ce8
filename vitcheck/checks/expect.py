"""`expect`: the label that the suite names for an image is in the top k."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from vitcheck.checks.base.check import Batch, Check
from vitcheck.data import labels
from vitcheck.errors import ImageError, UsageError, suggest
from vitcheck.results import Result
from vitcheck.scoring.metric import Metric
from vitcheck.spec import Probe
from vitcheck.spec.options import Fraction, Options


class ExpectOptions(Options):
    k: Annotated[int, Field(ge=1, le=100)] = 5
    min_probability: Fraction | None = None


class ExpectCheck(Check[ExpectOptions]):
    Settings = ExpectOptions
    order = 5
    metrics = (
        Metric("rank", "The expected label's place among the predictions; 1 is first."),
        Metric("probability", "The probability that the model gives the expected label."),
    )
    needs = "logits"

    @classmethod
    def choose(
        cls, options: ExpectOptions, probes: tuple[Probe, ...], base: Path
    ) -> tuple[Probe, ...]:
        labelled = tuple(probe for probe in probes if probe.expect)
        if probes and not labelled:
            raise ImageError(
                "no image names a label; write one as {path: dog.jpg, expect: Samoyed}"
            )
        return labelled

    def feed(self, batch: Batch) -> Iterable[Result]:
        logits = batch.outputs.logits
        assert logits is not None
        count = logits.shape[1]
        known = self.model.labels(count)
        names = known or [labels.unnamed(index) for index in range(count)]
        classes = {str(index): [index] for index in range(count)} | labels.by_name(names)
        sigmoid = self.model.network.sigmoid
        tops = labels.predict(logits, names, self.options.k, sigmoid=sigmoid)
        # With k classes or fewer, every label would be in the top k.
        limits = {"max_rank": min(self.options.k, max(1, count - 1)), **self.options.limits()}
        for probe, row, top in zip(batch.probes, logits.cpu(), tops, strict=True):
            try:
                wanted = [index for name in probe.expect for index in _find(name, classes, known)]
            except UsageError as error:
                yield self.result(probe, "error", str(error), reason="check_error")
                continue
            if not row.isfinite().all():
                yield self.not_finite(probe)
                continue
            best = max(wanted, key=lambda index: float(row[index]))
            # A tie counts against it, or a constant head would rank every label first.
            rank = int((row >= row[best]).sum())
            probability = float(labels.probabilities(row, sigmoid=sigmoid)[best])
            said = f"{names[best]!r} is at rank {rank}, with probability {probability:.3g}"
            result = self.judge(
                probe, {"rank": rank, "probability": probability}, limits, said, predictions=top
            )
            if not result.ok:
                result = result.model_copy(
                    update={"finding": f"{result.finding}: {said}; the model says {top[0].label!r}"}
                )
            yield result


def _find(name: str, classes: dict[str, list[int]], known: list[str] | None) -> list[int]:
    """A synonym list such as `tabby, tabby cat` matches by any of its names."""
    for candidate in (name, *name.split(",")):
        if labels.fold(candidate) in classes:
            return classes[labels.fold(candidate)]
    hint = (
        suggest(name, labels.by_name(known))
        if known
        else "Its classes have no names, so give an index."
    )
    raise UsageError(f"the model has no label {name!r}. {hint}")
