"""Gain: how far a student has come from an untrained network (0) towards its teacher (1)."""

from __future__ import annotations

from statistics import fmean

from vitcheck.results import Score
from vitcheck.scoring import paired


def separation(teacher: Score, untrained: Score) -> float:
    """The teacher's lead, as a multiple of the least lead that these images could show."""
    lead = paired.by_image(teacher.per_image, untrained.per_image)
    return lead.mean / max(lead.reach, 1e-6) if lead else 0


def gain(student: Score, teacher: Score, untrained: Score) -> Score | None:
    """`(student - untrained) / (teacher - untrained)`; None unless the teacher clearly leads.

    The interval is the delta method's, on paired images.
    """
    own, best, zero = student.per_image, teacher.per_image, untrained.per_image
    shared = [image for image in own if image in best and image in zero]
    if len(shared) < 2 or separation(teacher, untrained) <= 1:
        return None
    lead = fmean(best[image] - zero[image] for image in shared)
    value = fmean(own[image] - zero[image] for image in shared) / lead
    reach = paired.reach([own[i] - zero[i] - value * (best[i] - zero[i]) for i in shared]) / lead
    return Score(value=value, low=value - reach, high=value + reach)
