"""Gain: how far a student has come from having learnt nothing (0) towards its teacher (1)."""

from __future__ import annotations

import math

import numpy as np

from vitcheck.results import Score
from vitcheck.scoring import paired


def constant(value: float, like: Score) -> Score:
    """The same value on each image of another score."""
    return Score(value=value, per_image=dict.fromkeys(like.per_image, value))


def zero(own: Score, untrained: Score | None, sign: int = 1) -> Score | None:
    """The score of having learnt nothing: the better of the untrained network's and chance."""
    guess = None if own.chance is None else constant(own.chance, own)
    known = (each for each in (untrained, guess) if each)
    return max(known, key=lambda each: sign * each.value, default=None)


def separation(teacher: Score, zero: Score, sign: int = 1) -> float:
    """The teacher's lead, as a multiple of the least lead that these images could show."""
    lead = paired.lead(teacher, zero, sign)
    return lead.value / max(lead.half_width(paired.CONFIDENCE), 1e-6) if lead else 0


def gain(student: Score, teacher: Score, zero: Score, sign: int = 1) -> Score | None:
    """`(student - zero) / (teacher - zero)`; None unless the teacher clearly leads.

    The interval is Fieller's, on paired images: every gain that a t test does not reject.
    """
    scores = student.per_image, teacher.per_image, zero.per_image
    shared = [image for image in scores[0] if image in scores[1] and image in scores[2]]
    if len(shared) < 3:
        return None
    own, best, none = np.array([[each[image] for image in shared] for each in scores])
    leads = np.stack([own - none, best - none])
    if not paired.Mean.of(sign * leads[1]).exceeds():
        return None
    means = leads.mean(1)
    t = paired.Mean(0, 1, len(shared)).half_width()
    (own_square, product), (_, best_square) = (
        np.outer(means, means) - t**2 * np.cov(leads) / len(shared)
    ).tolist()
    spread = math.sqrt(max(product**2 - own_square * best_square, 0))
    low, high = ((product + side * spread) / best_square for side in (-1, 1))
    return Score(value=means[0] / means[1], low=low, high=high)


def retention(student: Score, teacher: Score) -> Score | None:
    """`(student - chance) / (teacher - chance)`; None if the teacher may be no better than chance.

    The interval is the delta method's, on paired images.
    """
    chance = student.chance
    if chance is None or (teacher.low or 0) <= chance:
        return None
    margin = teacher.value - chance
    value = (student.value - chance) / margin
    pairs = np.array([(own, teacher.per_image[i]) for i, own in student.per_image.items()])
    residuals = (pairs - chance) @ (1, -value)
    squares = float(np.square(residuals).sum())
    if np.isin(pairs, (0, 1)).all():
        # Half an image more of each outcome, or two models that agree would leave no doubt.
        outcomes = (-chance, 1 - chance)
        squares += sum((own - value * other) ** 2 for own in outcomes for other in outcomes) / 2
    count = len(residuals)
    return paired.Mean(value, math.sqrt(squares / (count - 1) / count) / margin, count).score()
