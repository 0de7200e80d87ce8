"""Picks the part of a checkpoint to load, and never guesses between two."""

from __future__ import annotations

from pathlib import Path

from vitcheck.errors import CheckpointError, suggest
from vitcheck.models.checkpoints.matching import WeightMatch


def choose(file: Path, fits: list[WeightMatch], key: str | None) -> WeightMatch:
    """The one part that fits; if none does, the nearest."""
    nearest: dict[str, WeightMatch] = {}
    for fit in sorted(fits, key=lambda fit: (fit.fits, fit.closeness), reverse=True):
        nearest.setdefault(fit.part.prefix, fit)
    ranked = list(nearest.values())
    if key is not None:
        ranked = _named(file, ranked, key)

    best = ranked[0]
    if not best.fits or (key is not None and best.part.key == (key.strip(".") or ".")):
        return best
    twins = [fit for fit in ranked if fit.fits or _is_flawed_twin(fit, best)]
    twins = [fit for fit in twins if fit is best or not _is_same_network(fit, best)]
    if len(twins) > 1:
        options = [
            fit.part.key if fit.fits else f"{fit.part.key} (does not fit fully)" for fit in twins
        ]
        raise CheckpointError(
            f"{file} holds {len(twins)} networks of this architecture. Say which to load, with "
            + " or ".join(f"checkpoint_key: {option}" for option in sorted(options))
        )
    return best


def _is_flawed_twin(fit: WeightMatch, best: WeightMatch) -> bool:
    """To load the teacher in place of a half-saved student would pass what should fail."""
    inside = best.part.holds(fit.part.prefix)
    return not inside and not fit.misshapen and 2 * len(fit.found) >= len(best.found)


def _is_same_network(fit: WeightMatch, best: WeightMatch) -> bool:
    """A conversion that drops a prefix, as CLIP's `vision_model.`, finds the same tensors again."""
    if not (fit.part.holds(best.part.prefix) or best.part.holds(fit.part.prefix)):
        return False
    if not (fit.part.remarks or best.part.remarks):
        return False
    taken = {id(tensor) for tensor in best.found.values()}
    return 2 * sum(id(tensor) in taken for tensor in fit.found.values()) > len(fit.found)


def _named(file: Path, ranked: list[WeightMatch], key: str) -> list[WeightMatch]:
    """A key is any run of whole steps in a part's path; a run from the start goes first."""
    steps = key.strip(".")
    if not steps:
        return [fit for fit in ranked if not fit.part.prefix]
    likely = [fit for fit in ranked if fit.found or fit.misshapen]
    named = [fit for fit in likely if fit.part.prefix.startswith(f"{steps}.")]
    named = named or [fit for fit in ranked if f".{steps}." in f".{fit.part.prefix}"]
    if named:
        exact = [fit for fit in named if fit.part.key == steps and fit.fits]
        return exact or named
    keys = [fit.part.key for fit in [fit for fit in likely if fit.fits] or likely or ranked]
    raise CheckpointError(
        f"{file} has no network under checkpoint_key {key!r}. {suggest(key, keys)}"
    )
