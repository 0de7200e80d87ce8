"""Why a copy's answers are not its original's, where trying shows it."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.inference.predictions import Photo
from vitcheck.metrics.causes import Original, explains, from_answers
from vitcheck.models.causes import inputs, quantisation
from vitcheck.models.causes.trials import Trials
from vitcheck.models.model import Model


def explain(copy: Model, photos: Sequence[Photo], original: Original) -> list[str]:
    """Sentences that give each cause with its cure; none if no trial explains the loss.

    It runs the photos about 20 times, so give few.
    """
    predictor = copy.predictor
    if predictor is None or not photos:
        return []
    trials = Trials(copy, photos, original)
    answers = trials.answers(copy)
    before = trials.score(answers)
    found = from_answers(original, answers, predictor.names, predictor.threshold)
    # A results file cannot be run again.
    if copy.spec.prefix == "predictions" or not explains(before, 1):
        return [*found.sentences]
    if nodes := quantisation.causes(trials, before):
        return [*found.sentences, *nodes]
    if explains(found.reached, 1):
        # Wrong pixels can lower confidences or swap classes, so the better cure is the cause.
        found = max(found, inputs.causes(trials, before), key=lambda each: each.reached)
    return [*found.sentences]
