"""Picks the part of a checkpoint to load, and never guesses between two."""

from __future__ import annotations

from pathlib import Path

from vitcheck.errors import CheckpointError, suggest
from vitcheck.models.checkpoints.matching import WeightMatch
from vitcheck.models.checkpoints.names import is_head


def choose(file: Path, matches: list[WeightMatch], key: str | None) -> WeightMatch:
    """The one part that fits; if none does, the nearest."""
    nearest: dict[str, WeightMatch] = {}
    for match in sorted(matches, key=lambda match: match.closeness, reverse=True):
        nearest.setdefault(match.part.prefix, match)
    ranked = list(nearest.values())
    if key is not None:
        ranked = _named(file, ranked, key)

    best = ranked[0]
    if not best.fits or (key is not None and best.part.key == (key.strip(".") or ".")):
        return best
    networks = [match for match in ranked if match.fits or _is_incomplete_copy(match, best)]
    networks = [match for match in networks if match is best or not _is_same_network(match, best)]
    if len(networks) > 1:
        options = [
            match.part.key if match.fits else f"{match.part.key} (does not fit fully)"
            for match in networks
        ]
        raise CheckpointError(
            f"{file} holds {len(networks)} networks of this architecture. Say which to load, with "
            + " or ".join(f"checkpoint_key: {option}" for option in sorted(options))
        )
    return best


def _is_incomplete_copy(match: WeightMatch, best: WeightMatch) -> bool:
    """To load the teacher in place of a half-saved student would pass what should fail."""
    inside = best.part.holds(match.part.prefix)
    same_backbone = all(map(is_head, match.misshapen))
    return not inside and same_backbone and 2 * len(match.found) >= len(best.found)


def _is_same_network(match: WeightMatch, best: WeightMatch) -> bool:
    """A conversion that drops a prefix, as CLIP's `vision_model.`, finds the same tensors again."""
    if not match.part.overlaps(best.part) or not (match.part.remarks or best.part.remarks):
        return False
    taken = {id(tensor) for tensor in best.found.values()}
    return 2 * sum(id(tensor) in taken for tensor in match.found.values()) > len(match.found)


def _named(file: Path, ranked: list[WeightMatch], key: str) -> list[WeightMatch]:
    """A key is any run of whole steps in a part's path; a run from the start goes first."""
    steps = key.strip(".")
    if not steps:
        return [match for match in ranked if not match.part.prefix]
    likely = [match for match in ranked if match.found or match.misshapen]
    named = [match for match in likely if match.part.prefix.startswith(f"{steps}.")]
    named = named or [match for match in ranked if f".{steps}." in f".{match.part.prefix}"]
    if named:
        exact = [match for match in named if match.part.key == steps and match.fits]
        return exact or named
    keys = [
        match.part.key for match in [match for match in likely if match.fits] or likely or ranked
    ]
    raise CheckpointError(
        f"{file} has no network under checkpoint_key {key!r}. {suggest(key, keys)}"
    )
