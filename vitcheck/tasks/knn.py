"""`knn`: the accuracy of nearest neighbours on frozen features."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from vitcheck.lazy import torch
from vitcheck.metrics import classifiers
from vitcheck.scoring.metric import Metric
from vitcheck.tasks.base.classification import ClassificationOptions, ClassificationTask
from vitcheck.tasks.base.labelled import relative_metrics


class KnnOptions(ClassificationOptions):
    k: Annotated[int, Field(ge=1, le=1000)] = 10


class KnnTask(ClassificationTask[KnnOptions]):
    Settings = KnnOptions
    order = 8
    metrics = (
        Metric(
            "accuracy",
            "How often an image's nearest labelled images vote for its class.",
            title="k-NN accuracy",
            key="knn_accuracy",
            priority=20,
        ),
        *relative_metrics("k-NN", "knn"),
    )

    def predict(
        self,
        train: torch.Tensor,
        classes: torch.Tensor,
        queries: torch.Tensor | None,
        groups: torch.Tensor,
    ) -> torch.Tensor:
        return classifiers.knn_predictions(train, classes, self.options.k, queries, groups)

    def basis(self) -> dict[str, Any]:
        return {"k": self.options.k, **super().basis()}
