"""What a model is judged against."""

from __future__ import annotations

from dataclasses import dataclass

from vitcheck.results import Card


@dataclass(frozen=True)
class References:
    """The cards that a model is set beside. One that could not be scored has a `problem`."""

    teacher: Card | None = None
    """With a teacher, the model is judged as a student."""
    untrained: Card | None = None
    start: Card | None = None
    original: Card | None = None
    """Any model that it must not be worse than: the last release, or the source of an export."""
