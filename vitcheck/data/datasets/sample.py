"""One labelled image of a data set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vitcheck.core.spec import Probe

Split = Literal["train", "val"]


@dataclass(frozen=True)
class Box:
    label: str
    left: float
    top: float
    right: float
    bottom: float
    """All four as shares of the image's width or height."""
    ignored: Literal["crowd", "difficult"] | None = None
    """Such a box need not be found, and finding it is no mistake."""


@dataclass(frozen=True)
class Target:
    """What a model should find in an image. A data set fills in the parts that it has."""

    classes: tuple[str, ...] = ()
    mask: Path | None = None
    boxes: tuple[Box, ...] | None = None
    """Empty for a background image."""


@dataclass(frozen=True)
class Sample(Probe):
    target: Target = Target()
    split: Split = "val"
    """A task learns on `train`, and scores `val`."""
    attributes: tuple[tuple[str, str], ...] = ()
    """What else is known of it, by name, such as the other columns of a table."""
