"""What `knn` and `linear` share: class folders, image embeddings, and misclassified examples."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vitcheck.checks.base.check import Batch
from vitcheck.checks.support import labelled, task_pictures
from vitcheck.checks.support.labelled import LabelledCheck, LabelledOptions
from vitcheck.core.options import Fraction
from vitcheck.core.spec import Probe
from vitcheck.data.labelled import in_train, splits, with_classes
from vitcheck.errors import ImageError
from vitcheck.lazy import torch
from vitcheck.metrics import task_scores
from vitcheck.metrics.basics import unit
from vitcheck.metrics.task_scores import TaskScore
from vitcheck.results import Example


class ClassificationOptions(LabelledOptions):
    min_accuracy: Fraction | None = None
    """An absolute floor. Without any floor, the check is a ratchet."""


C = TypeVar("C", bound=ClassificationOptions)


class ClassificationCheck(LabelledCheck[C]):
    ranks_by = ("accuracy",)
    score_name = class_score_name = "accuracy"
    unit = "image"

    @classmethod
    def choose(cls, options: C, given: tuple[Probe, ...], base: Path) -> tuple[Probe, ...]:
        chosen = splits(with_classes, options.folder, options.train, base)
        cls.verify(chosen)
        return chosen

    @staticmethod
    def verify(probes: Sequence[Probe]) -> None:
        labelled.verify_classes({probe: probe.expect for probe in probes})
        sizes = Counter(probe.expect[0] for probe in filter(in_train, probes))
        if lonely := [name for name, size in sizes.items() if size < 2]:
            raise ImageError(labelled.one_image(lonely))

    def predict(
        self, known: torch.Tensor, classes: torch.Tensor, queries: torch.Tensor | None
    ) -> torch.Tensor:
        """Each query's class; without queries, each known row's, from the other rows."""
        raise NotImplementedError

    def start(self) -> None:
        super().start()
        self.embeddings: list[torch.Tensor] = []
        """The model's, then the teacher's, with a row for each image of `kept`."""
        self.labels: list[str] = []

    def label_of(self, probe: Probe) -> str:
        return probe.expect[0]

    def update(self, batch: Batch) -> None:
        self.labels += [probe.expect[0] for probe in batch.probes]
        given = [outputs.summary for outputs in (batch.outputs, batch.teacher) if outputs]
        # One block each: many small tensors between the batches would fragment the heap.
        self.embeddings = self.embeddings or [
            each.new_empty(len(self.spec.probes), each.shape[1]) for each in given
        ]
        start, rows = len(self.kept), [row for row, _ in self.distinct(batch)]
        for stored, each in zip(self.embeddings, given, strict=True):
            stored[start : start + len(rows)] = each[rows]

    def basis(self) -> dict[str, Any]:
        classes = hashlib.sha256(json.dumps(self.labels).encode()).hexdigest()
        return {"classes": classes, **super().basis()}

    def evaluate(self) -> list[TaskScore]:
        probes = self.probes = list(self.kept.values())
        self.names = sorted(set(self.labels))
        numbers = {name: number for number, name in enumerate(self.names)}
        self.classes = np.array([numbers[probe.expect[0]] for probe in probes])
        self.scored_rows = [row for row, probe in enumerate(probes) if not in_train(probe)]
        # By id: the order of arrival depends on the model's other checks, and folds must not.
        self.known_rows = sorted(
            (row for row, probe in enumerate(probes) if in_train(probe) or not self.options.train),
            key=lambda row: probes[row].id,
        )
        self.predicted = []
        for embeddings in self.embeddings:
            classes = torch.from_numpy(self.classes[self.known_rows]).to(embeddings.device)
            queries = embeddings[self.scored_rows] if self.options.train else None
            found = self.predict(embeddings[self.known_rows], classes, queries).cpu().numpy()
            self.predicted.append(
                found if self.options.train else found[np.argsort(self.known_rows)]
            )
        truth = self.classes[self.scored_rows]
        return [task_scores.accuracy(truth, each, len(self.names)) for each in self.predicted]

    def examples(self) -> Iterator[Example]:
        """One mistake of each kind: first those that the teacher avoids, then the commonest."""
        truth, (own, *_) = self.classes[self.scored_rows], self.predicted
        mistakes = sorted(
            np.flatnonzero(own != truth).tolist(),
            key=lambda i: (
                self.predicted[-1][i] != truth[i],
                -self.own.confusion[truth[i], own[i]],
            ),
        )
        kinds: dict[tuple[int, int], int] = {}
        for index in mistakes:
            kinds.setdefault((truth[index], own[index]), index)
        for index in list(kinds.values())[: labelled.EXAMPLES]:
            row = self.scored_rows[index]
            rows = {"image": [row]}
            for who, embeddings, predicted in zip(
                ("student" if self.teacher else "model", "teacher"),
                self.embeddings,
                self.predicted,
                strict=False,
            ):
                alike = [r for r in self.known_rows if self.classes[r] == predicted[index]]
                alike = [r for r in alike if r != row]
                order = (unit(embeddings[alike]) @ embeddings[row]).argsort(descending=True)
                title = f"the {who} says {self.names[predicted[index]]}, like these"
                rows[title] = [alike[place] for place in order[:3].tolist()]
            yield Example(
                image=self.probes[row].id,
                rows={
                    title: tuple(
                        task_pictures.photo(probe.path, self.model.recipe, probe.expect[0])
                        for probe in (self.probes[r] for r in shown)
                    )
                    for title, shown in rows.items()
                },
            )
