"""What `knn` and `linear` share: image classes, embeddings, and misclassified examples."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from vitcheck.data.datasets import Sample
from vitcheck.data.images import View
from vitcheck.errors import ImageError
from vitcheck.lazy import torch
from vitcheck.metrics import task_scores
from vitcheck.metrics.basics import unit
from vitcheck.pictures import thumbnails
from vitcheck.results import Example
from vitcheck.spec.options import Fraction
from vitcheck.tasks._patch_pairs import teachers_region
from vitcheck.tasks.base import labelled
from vitcheck.tasks.base.embeddings import EmbeddingTask
from vitcheck.tasks.base.labelled import Evaluation, LabelledOptions


class ClassificationOptions(LabelledOptions):
    min_accuracy: Fraction | None = None
    """An absolute floor. Without any floor, the check is a ratchet."""


C = TypeVar("C", bound=ClassificationOptions)


class ClassificationTask(EmbeddingTask[C]):
    score_name = class_score_name = "accuracy"
    unit = "image"
    one_class = True

    @classmethod
    def verify_labels(cls, samples: Sequence[Sample]) -> None:
        if odd := next((each for each in samples if len(each.target.classes) != 1), None):
            raise ImageError(
                f"{odd.id} has {len(odd.target.classes)} labels, and this check needs one an "
                "image; use `multilabel`"
            )

    def predict(
        self,
        train: torch.Tensor,
        classes: torch.Tensor,
        queries: torch.Tensor | None,
        groups: torch.Tensor,
    ) -> torch.Tensor:
        """Each query's class; without queries, each training row's, from the other groups."""
        raise NotImplementedError

    def views(self) -> Sequence[View]:
        """No crop suits random weights better than another, so they share `teacher`'s pass."""
        if self.model.spec.untrained and self.teacher:
            return [teachers_region(self.model.recipe, self.teacher)]
        return super().views()

    def label_of(self, sample: Sample) -> str:
        return sample.target.classes[0]

    def basis(self) -> dict[str, Any]:
        labels = [self.label_of(self.samples[name]) for name in self.files]
        classes = hashlib.sha256(json.dumps(labels).encode()).hexdigest()
        return {"classes": classes, **super().basis()}

    def _numbers(self, samples: Sequence[Sample]) -> task_scores.Classes:
        numbers = {name: number for number, name in enumerate(self.names)}
        return np.array([numbers[self.label_of(sample)] for sample in samples])

    def evaluate(self) -> Evaluation:
        self.names = sorted(set(map(self.label_of, self.kept)))
        train, device = [*filter(self.learns_from, self.kept)], self.model.device
        found = self.predict(
            self.embeddings(self.store, train),
            torch.from_numpy(self._numbers(train)).to(device),
            None if self.cross_validated else self.embeddings(self.store, self.queries),
            torch.tensor([self.groups[sample.id] for sample in train], device=device),
        )
        predicted = found.cpu().numpy()
        groups = np.array([self.groups[sample.id] for sample in self.queries])
        score = task_scores.accuracy(
            self._numbers(self.queries), predicted, len(self.names), groups
        )
        return Evaluation(score, (predicted, self.store), {})

    def examples(self, own: Evaluation, teachers: Evaluation | None) -> Iterable[Example]:
        """One mistake of each kind: first those that the teacher avoids, then the commonest."""
        models = {"student": own, "teacher": teachers} if teachers else {"model": own}
        truth, said = self._numbers(self.queries), own.predictions[0]
        theirs = (teachers or own).predictions[0]
        mistakes = sorted(
            np.flatnonzero(said != truth).tolist(),
            key=lambda i: (theirs[i] != truth[i], -own.score.confusion[truth[i], said[i]]),
        )
        kinds: dict[tuple[int, int], int] = {}
        for index in mistakes:
            kinds.setdefault((truth[index], said[index]), index)
        for index in list(kinds.values())[: labelled.EXAMPLES]:
            query = self.queries[index]
            rows = {"image": [query]}
            for who, measured in models.items():
                predicted, store = measured.predictions
                name = self.names[predicted[index]]
                group = self.groups[query.id]
                others = (
                    s for s in self.kept if self.learns_from(s) and self.groups[s.id] != group
                )
                alike = [sample for sample in others if self.label_of(sample) == name]
                embeddings = unit(self.embeddings(store, [query, *alike]))
                order = (embeddings[1:] @ embeddings[0]).argsort(descending=True)
                rows[f"the {who} says {name}, like these"] = [alike[i] for i in order[:3].tolist()]
            yield Example(
                image=query.id,
                rows={
                    title: tuple(
                        thumbnails.photo(each.path, self.model.recipe, self.label_of(each))
                        for each in shown
                    )
                    for title, shown in rows.items()
                },
            )
