"""A data set, and its labelled images."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from vitcheck.data.masks import Legend, MaskSet
from vitcheck.spec import Probe

Split = Literal["train", "val", "test"]
TargetKind = Literal["classes", "masks", "boxes"]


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
    # Stored baselines hold a digest of each box's `repr`.
    area: float | None = field(default=None, repr=False, compare=False)
    """COCO's own `area`, in pixels of an image of `Target.size`. It decides the size bucket."""


@dataclass(frozen=True)
class Target:
    """What a model should find in an image. A data set fills in the parts that it has."""

    classes: tuple[str, ...] = ()
    mask: Path | None = None
    boxes: tuple[Box, ...] | None = None
    """Empty for a background image."""
    size: tuple[int, int] | None = field(default=None, compare=False)
    """The width and height of the image that the boxes were drawn on, where their file says."""
    on_stored: bool = field(default=False, compare=False, repr=False)
    """Where that size cannot tell, they are on its stored pixels, before EXIF's turn."""


@dataclass(frozen=True)
class Sample(Probe):
    target: Target = Target()
    split: Split = "val"
    """A task learns on `train`, and scores `val`."""
    attributes: tuple[tuple[str, str], ...] = ()
    """What else is known of it, by name, such as the other columns of a table."""
    origin: DataSet | None = field(default=None, compare=False, repr=False)
    """The data set that it was chosen from."""
    file_id: int | str | None = field(default=None, compare=False, repr=False)
    """COCO's image id, by which a results file names it."""


@dataclass(frozen=True)
class LeftOut:
    name: str
    why: str
    """A phrase that fits many images, such as `in no class folder`."""


@dataclass(frozen=True, eq=False)
class DataSet:
    """The images that have one kind of target, or (`kind` None) no labels."""

    format: str
    kind: TargetKind | None
    samples: tuple[Sample, ...]
    left_out: tuple[LeftOut, ...] = ()
    remarks: tuple[str, ...] = ()
    """Sentences on how it was read."""
    unread: tuple[Path, ...] = ()
    """Files that may hold labels, and were not used."""
    passed_over: tuple[Path, ...] = ()
    """Images in a format that is not read."""
    from_table: bool = False
    class_names: Mapping[int, str] = field(default_factory=dict)
    """Every class that it declares, by its own number, whether or not an image shows it."""
    legend: Legend = field(default_factory=Legend)
    masks: MaskSet | None = None
    """The chosen samples' masks, checked."""
    summary: str = ""
    """What was read and chosen, in one line."""


@dataclass(frozen=True)
class Columns:
    """Which columns of a table hold the classes and the slices."""

    label: str | None = None
    by: str | None = None
