"""One labelled image of a data set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vitcheck.core.spec import Probe

Split = Literal["train", "val"]


@dataclass(frozen=True)
class Target:
    """What a model should find in an image. A data set fills in the parts that it has."""

    classes: tuple[str, ...] = ()
    mask: Path | None = None


@dataclass(frozen=True)
class Sample(Probe):
    target: Target = Target()
    split: Split = "val"
    """A task learns on `train`, and scores `val`."""
    attributes: tuple[tuple[str, str], ...] = ()
    """What else is known of it, by name, such as the other columns of a table."""
