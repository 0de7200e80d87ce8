"""What the tasks on image classes share: one embedding an image, held until all are seen."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.checks.base.check import Batch
from vitcheck.data.datasets import Sample
from vitcheck.features.store import FeatureStore
from vitcheck.lazy import torch
from vitcheck.spec import Probe
from vitcheck.tasks.base.labelled import L, LabelledTask


class EmbeddingTask(LabelledTask[L]):
    dense = False
    targets = "classes"

    def start(self) -> None:
        super().start()
        self.store = FeatureStore()

    def annotation(self, probe: Probe) -> str:
        return f"{self.samples[probe.id].target.classes!a} "

    def update(self, batch: Batch) -> None:
        self.store.add([probe.id for probe in batch.probes], {"summary": batch.outputs.summary})

    def embeddings(self, store: FeatureStore, samples: Sequence[Sample]) -> torch.Tensor:
        """From its own store, or a teacher's."""
        return store.get([sample.id for sample in samples], self.model.device)["summary"]
