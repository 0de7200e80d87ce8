"""`knn`: the accuracy of nearest neighbours on a folder of class folders."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from vitcheck.checks.support.classification import ClassificationCheck, ClassificationOptions
from vitcheck.lazy import torch
from vitcheck.metrics import classifiers


class KnnOptions(ClassificationOptions):
    k: Annotated[int, Field(ge=1, le=1000)] = 10


class KnnCheck(ClassificationCheck[KnnOptions]):
    Settings = KnnOptions
    order = 8

    def predict(
        self, known: torch.Tensor, classes: torch.Tensor, queries: torch.Tensor | None
    ) -> torch.Tensor:
        return classifiers.knn_predictions(known, classes, self.options.k, queries)

    def basis(self) -> dict[str, Any]:
        return {"k": self.options.k, **super().basis()}
