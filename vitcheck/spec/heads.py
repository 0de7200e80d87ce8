"""What is known of a whole model before it sees a photo, and how two such are read alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from vitcheck.spec.recipe import Recipe

PredictionKind = Literal["boxes", "masks", "classes"]


@dataclass(frozen=True)
class Decoding:
    """How a YOLO picks its detections, which an export may fix. The defaults are `yolo val`'s."""

    end_to_end: bool = False
    """It uses the head that needs no suppression. YOLO26 has both, and their answers differ."""
    iou: float = 0.7
    multi_label: bool = True
    """One box may stand for several classes."""
    across_classes: bool = False
    """A box suppresses those of other classes too."""
    most: int = 300


@dataclass(frozen=True)
class Head:
    kind: PredictionKind
    names: Mapping[int, str]
    library: str
    threshold: float
    decoding: Decoding | None
    exported: bool
    """It is an export or a results file, so its threshold and its decoding are fixed."""
    outlines: bool
    """Its objects have masks or keypoints, which labelled boxes do not vouch for."""
    recipe: Recipe
    recipe_assumed: bool

    @property
    def has_names(self) -> bool:
        """One that was built from an architecture's file only numbers its classes."""
        return any(name and name != str(number) for number, name in self.names.items())


@dataclass(frozen=True)
class Reading:
    """An export may fix how its objects are picked. The other model is then held to that too."""

    threshold: float = 0
    decoding: Decoding | None = None
    same_scale: bool = field(default=True, compare=False, repr=False)
    """False where two libraries trained them: their confidences then do not compare."""

    @classmethod
    def of(cls, copy: Head, original: Head) -> Reading:
        fixed = (each.decoding for each in (copy, original) if each.exported and each.decoding)
        decoding = next(fixed, None)
        return cls(
            max(copy.threshold, original.threshold),
            None if decoding == Decoding() else decoding,
            same_scale=len({copy.library, original.library} - {""}) < 2,
        )
