"""`linear`: the accuracy of logistic regression on frozen features."""

from __future__ import annotations

from statistics import median_low

from vitcheck.checks.support.classification import ClassificationCheck, ClassificationOptions
from vitcheck.lazy import torch
from vitcheck.metrics import classifiers


class LinearOptions(ClassificationOptions):
    pass


class LinearCheck(ClassificationCheck[LinearOptions]):
    Settings = LinearOptions
    order = 9

    def predict(
        self, known: torch.Tensor, classes: torch.Tensor, queries: torch.Tensor | None
    ) -> torch.Tensor:
        predicted, chosen = classifiers.linear_predictions(
            known.cpu().double().numpy(),
            classes.cpu().numpy(),
            None if queries is None else queries.cpu().double().numpy(),
        )
        self.exact.setdefault("c", median_low(chosen))  # the model's: its teacher comes second
        return torch.from_numpy(predicted)
