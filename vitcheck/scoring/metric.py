"""What a check declares of each number that it measures, and how reports find that."""

from __future__ import annotations

import functools
import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from vitcheck.errors import UsageError
from vitcheck.spec.registry import CHECKS


@dataclass(frozen=True)
class Metric:
    name: str
    """Its name in a result, and in the limits `min_<name>` and `max_<name>`."""
    meaning: str = ""
    """One sentence, for the glossary."""
    title: str = ""
    """With a title it is a score: it stands on the model's card, and so in a history."""
    key: str = ""
    """Its name on a card; by default `<check>.<name>`."""
    higher_is_better: bool = True
    margin: float = 0.02
    """A smaller change is of no account."""
    column: bool = True
    """False: a scorecard shows it only where it ranks the models."""
    percent: bool = False
    relative: bool = False
    """It is measured against the teacher, who scores 1 by definition."""
    any_architecture: bool = True
    """False: it compares only the checkpoints of one architecture."""
    priority: int = 35
    """Of the scores that rank, the lowest decides. Those on labels lie below 30."""
    standard: str = ""
    """Where the teacher has no such score, the key of one that its gain is measured against."""
    own_head: bool = False
    """It scores the model's own predictions, and so needs no teacher."""
    gates: bool = False
    """It must not fall from an original's: the last release, or the source of an export."""
    fine_tuned: bool = False
    """It scores a fine-tuned copy. The teacher has none, and random weights may do as well."""
    can_fail: bool = True
    """False: a model that is sound for its job may score low, so that gives no verdict."""
    scope: str = ""
    """What it does and does not show. A scorecard says that where it is the main score."""
    ranks: bool = False
    """Filled in from the check's `ranks_by`."""
    check: str = ""
    """Filled in with the check's name."""

    @property
    def labelled(self) -> bool:
        """Whether it ranks models by the user's labels, and so outranks fidelity."""
        return self.priority < 30

    @property
    def has_gain(self) -> bool:
        return self.labelled and not self.fine_tuned and bool(self.standard or not self.own_head)

    @property
    def limit(self) -> str:
        """The name of its floor, or of its ceiling."""
        return f"{'min' if self.higher_is_better else 'max'}_{self.name}"

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1


def of_check(check: str) -> dict[str, Metric]:
    """A check's metrics by name; none for a check whose package is not installed here."""
    with suppress(UsageError):
        return _declared(check, CHECKS.load(check))
    return {}


@functools.cache
def _declared(check: str, implementation: Any) -> dict[str, Metric]:
    found = {metric.name: metric for metric in implementation.metrics}
    for name in implementation.ranks_by:
        metric = found.get(name) or Metric(name)
        found[name] = replace(metric, title=metric.title or name.replace("_", " "), ranks=True)
    return {
        name: replace(metric, check=check, key=metric.key or f"{check}.{name}")
        for name, metric in found.items()
    }


def of_score(key: str) -> Metric:
    """The metric behind one of a card's scores."""
    check, dot, name = key.rpartition(".")
    checks = [check] if dot else CHECKS.names()
    known = itertools.chain.from_iterable(of_check(each).values() for each in checks)
    unknown = Metric(name, title=key, key=key, check=check)
    return next((metric for metric in known if metric.key == key), unknown)
