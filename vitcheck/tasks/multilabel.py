"""`multilabel`: the mean average precision of a linear probe, where an image has several labels."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vitcheck.data.datasets import Sample
from vitcheck.metrics import multilabel
from vitcheck.pictures import thumbnails
from vitcheck.results import Example, Score
from vitcheck.scoring.metric import Metric
from vitcheck.spec.options import Fraction
from vitcheck.tasks.base import labelled
from vitcheck.tasks.base.embeddings import EmbeddingTask
from vitcheck.tasks.base.labelled import Evaluation, LabelledOptions


class MultilabelOptions(LabelledOptions):
    min_map: Fraction | None = None
    """An absolute floor. Without any floor, the check is a ratchet."""


class MultilabelTask(EmbeddingTask[MultilabelOptions]):
    Settings = MultilabelOptions
    order = 9
    score_name, class_score_name, unit = "mean average precision", "average precision", "image"
    metrics = (
        Metric(
            "map",
            "How well a linear probe on the frozen features ranks the images that have a label "
            "above those that lack it (average precision), averaged over the labels.",
            title="multi-label mAP",
            key="multilabel_map",
            priority=21,
        ),
        *labelled.relative_metrics("multi-label", "multilabel_map"),
    )

    def basis(self) -> dict[str, Any]:
        labels = [self.samples[name].target.classes for name in self.files]
        return {"classes": hashlib.sha256(ascii(labels).encode()).hexdigest(), **super().basis()}

    def _embeddings(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        return self.embeddings(self.store, samples).cpu().double().numpy()

    def _truth(self, samples: Sequence[Sample]) -> NDArray[np.bool_]:
        return np.array([[name in each.target.classes for name in self.names] for each in samples])

    def evaluate(self) -> Evaluation:
        named = {name for sample in self.queries for name in sample.target.classes}
        self.names = sorted(named - self.usable.rare)
        train = [*filter(self.learns_from, self.kept)]
        features, truth = self._embeddings(train), self._truth(train)
        if self.cross_validated:
            groups = np.array([self.groups[sample.id] for sample in train])
            scores = multilabel.cross_validated(features, truth, groups)
        else:
            scores = multilabel.predictions(features, truth, self._embeddings(self.queries))
        score = multilabel.mean_average_precision(self._truth(self.queries), scores)
        return Evaluation(score, scores, {})

    def score_of_slice(self, measured: Evaluation, rows: Sequence[int]) -> Score | None:
        samples = [self.queries[row] for row in rows]
        if not (truth := self._truth(samples)).any():
            return None
        score = multilabel.mean_average_precision(truth, measured.predictions[rows])
        return score.by_image([sample.id for sample in samples])

    def examples(self, own: Evaluation, teachers: Evaluation | None) -> Iterable[Example]:
        """The images that lower the score most, beyond what they do to the teacher's."""
        losses = own.score.per_image - (teachers.score.per_image if teachers else 0)
        for row in np.argsort(losses, kind="stable")[: labelled.EXAMPLES].tolist():
            sample = self.queries[row]
            caption = ", ".join(sample.target.classes) or "no label"
            photo = thumbnails.photo(sample.path, self.model.recipe, caption)
            yield Example(image=sample.id, rows={"image": (photo,)})
