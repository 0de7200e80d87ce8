"""Counts and lists, worded alike in every message."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def plural(count: int, noun: str) -> str:
    return noun if count == 1 else noun + ("es" if noun.endswith(("s", "ch")) else "s")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {plural(count, noun)}"


def about(name: str, clause: str) -> str:
    """A clause with its subject named: `it fails` becomes `best.pt fails`."""
    return f"{name} {clause[3:]}" if clause.startswith("it ") else f"{name}: {clause}"


def joined(parts: Sequence[str]) -> str:
    """All of them, as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def listed(names: Iterable[str], most: int = 6) -> str:
    unique = list(dict.fromkeys(names))
    rest = f" and {len(unique) - most} more" if len(unique) > most else ""
    return ", ".join(unique[:most]) + rest
