"""The errors that a user can cause. Each is shown as its message, never as a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class VitcheckError(Exception):
    """Something that the user named could not be read or used."""


class SuiteError(VitcheckError):
    """A suite file is not valid."""

    problems: tuple[str, ...] = ()
    """What is wrong, without the file, line and key."""


class UsageError(VitcheckError):
    """An option names something that does not exist, or has a value that cannot work."""


class ImageError(VitcheckError):
    """A probe image could not be read."""


class GoldenError(VitcheckError):
    """A golden could not be read or written."""


class ModelError(VitcheckError):
    """A model could not be built, loaded or run."""


class CheckpointError(ModelError):
    """A checkpoint is damaged, or does not fit the architecture."""


class NotFiniteError(ModelError):
    """A model ran, and its answer holds NaN or infinity."""

    def __init__(self, message: str = "its predictions are not finite (NaN or infinity)") -> None:
        super().__init__(message)


class NotTrainableError(ModelError):
    """No gradient reaches a network's weights, as in an ONNX export."""


class UnavailableError(ModelError):
    """Weights are out of reach or not there yet: the one thing that `optional: true` excuses."""


def _nearest(name: str, choices: Iterable[str], cutoff: float) -> list[str]:
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(name.casefold(), folded, n=3, cutoff=cutoff)
    return [repr(folded[match]) for match in near]


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Empty if no choice is near to `name`."""
    near = _nearest(name, choices, 0.6)
    return f"Did you mean {' or '.join(near)}?" if near else ""


def suggest(name: str, choices: Iterable[str]) -> str:
    """Say which valid names are nearest to `name`; if none is near, list them where few."""
    valid = list(dict.fromkeys(choices))
    if question := did_you_mean(name, valid):
        return question
    if len(valid) > 25:
        return f"The nearest are {', '.join(_nearest(name, valid, 0))}."
    return f"Choose from: {', '.join(valid)}." if valid else "There is none to choose from."


def describe(error: BaseException) -> str:
    """Our own message as it is; one line for an exception from a library or the user's code."""
    if isinstance(error, VitcheckError):
        return str(error)
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__
