"""Runs a copy, or a variant of it, on a few photos, and scores it against the original."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from vitcheck.errors import ModelError
from vitcheck.inference.predictions import Photo, Prediction
from vitcheck.metrics.causes import Original

if TYPE_CHECKING:
    from vitcheck.models.model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trials:
    copy: Model
    photos: Sequence[Photo]
    original: Original

    def answers(self, model: Model, photos: Sequence[Photo] = ()) -> list[Prediction]:
        """Empty if it cannot run like this, as when a wrong scale overflows."""
        try:
            predictor = model.predictor
            assert predictor
            with torch.no_grad():
                return [predictor.predict([predictor.prepare(p)])[0] for p in photos or self.photos]
        except ModelError as error:
            log.info("a trial of %s failed: %s", model.spec.name, error)
            return []

    def score(self, answers: Sequence[Prediction]) -> float:
        own = self.copy.predictor
        assert own
        return self.original.agreement(answers, own.names, own.threshold) if answers else 0
