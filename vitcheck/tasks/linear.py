"""`linear`: the accuracy of logistic regression on frozen features."""

from __future__ import annotations

import hashlib
from statistics import median_low

from vitcheck.lazy import torch
from vitcheck.metrics import classifiers
from vitcheck.scoring.metric import Metric
from vitcheck.tasks.base.classification import ClassificationOptions, ClassificationTask
from vitcheck.tasks.base.labelled import relative_metrics


class LinearTask(ClassificationTask[ClassificationOptions]):
    Settings = ClassificationOptions
    order = 9
    metrics = (
        Metric(
            "accuracy",
            "The accuracy of logistic regression on the frozen features.",
            title="linear accuracy",
            key="linear_accuracy",
            priority=21,
        ),
        *relative_metrics("linear", "linear"),
        Metric("c", "The regression's inverse regularisation strength, as scikit-learn's C."),
    )

    def predict(
        self,
        train: torch.Tensor,
        classes: torch.Tensor,
        queries: torch.Tensor | None,
        groups: torch.Tensor,
    ) -> torch.Tensor:
        together = groups if queries is None else None  # otherwise the folds only choose `C`
        given = train, classes, queries, together

        def fit() -> tuple[list[int], float]:
            predicted, chosen = classifiers.linear_predictions(*given)
            return predicted.tolist(), median_low(chosen)

        parts = (b"-" if each is None else each.cpu().numpy().tobytes() for each in given)
        digest = hashlib.sha256(b"|".join(parts)).hexdigest()
        predicted, self.figures["c"] = self.model.fact(f"linear {digest}", fit)
        return torch.tensor(predicted)
