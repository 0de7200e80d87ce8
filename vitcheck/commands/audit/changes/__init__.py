"""Every change that `audit` can plant, and choosing among them."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase

from vitcheck.commands.audit.changes import harmless, inputs, layers, outputs, parts, weights
from vitcheck.commands.audit.changes.base import Change
from vitcheck.errors import UsageError, suggest

CHANGES = (
    *weights.CHANGES,
    *layers.CHANGES,
    *inputs.CHANGES,
    *outputs.CHANGES,
    *parts.CHANGES,
    *harmless.CHANGES,
    *parts.HARMLESS,
)


def choose(only: Collection[str], without: Collection[str]) -> list[Change]:
    """Each pattern is a change's name, a glob over names, a kind, or `faults`."""
    kept = {name for pattern in only or ["*"] for name in _matches(pattern)}
    kept -= {name for pattern in without for name in _matches(pattern)}
    return [change for change in CHANGES if change.name in kept]


def _words(change: Change) -> list[str]:
    words = [change.name, change.kind]
    return words if change.harmless else [*words, "faults"]


def _matches(pattern: str) -> list[str]:
    found = [c.name for c in CHANGES if any(fnmatchcase(word, pattern) for word in _words(c))]
    if not found:
        known = (word for change in CHANGES for word in _words(change))
        raise UsageError(f"unknown change {pattern!r}. {suggest(pattern, known)}")
    return found
