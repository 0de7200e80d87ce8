"""What makes scores a task: each gets a floor, a ratchet, a column and a trend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import create_model

from vitcheck.checks.base.ratchet import RatchetCheck, RatchetOptions
from vitcheck.results import Kind, Score
from vitcheck.spec.options import Options


class TaskOptions(RatchetOptions):
    ratchet: bool = False
    """Keep a baseline as well as a floor."""


T = TypeVar("T", bound=TaskOptions)


class Task(RatchetCheck[T]):
    """A subclass declares its `metrics`, and adds one value an image to each of its `scores`.

    A suite that states a floor, such as `min_accuracy`, holds the model to that. With none, the
    task is a ratchet. Unless `ranks_by` says otherwise, the first with a title ranks models.
    """

    Settings: ClassVar[type[Options]] = TaskOptions

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.ranks_by = cls.ranks_by or [metric.name for metric in cls.metrics if metric.title][:1]
        names = (
            f"{'min' if metric.higher_is_better else 'max'}_{metric.name}"
            for metric in cls.metrics
            if metric.title
        )
        floors: dict[str, Any] = {
            name: (float | None, None) for name in names if name not in cls.Settings.model_fields
        }
        if floors:
            cls.Settings = create_model(cls.Settings.__name__, __base__=cls.Settings, **floors)

    @classmethod
    def kind_of(cls, options: T) -> Kind:
        return "absolute" if options.floors() and not options.ratchet else "ratchet"

    def put(self, name: str, score: Score) -> None:
        """In `compute`: a score with an interval of its own."""
        self.scores[name], self.scored[name] = [*score.per_image.values()], [*score.per_image]
        self.exact |= score.metrics(name)


def named_teacher(own: str | None, checks: Mapping[str, Mapping[str, Any]]) -> str | None:
    """A task's own teacher, or else the model of the `teacher` check, if there is one."""
    named = own or checks.get("teacher", {}).get("model")
    return named if isinstance(named, str) else None
