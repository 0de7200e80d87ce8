"""What changed from a reference to a new model on the same images, or what one alone gets wrong."""

from __future__ import annotations

from typing import Literal

from vitcheck.results.score import FrozenModel, Score

Fate = Literal["misnamed", "misplaced", "unsure", "missed"]
"""Why a true object is not found: a detection on it has another class, one of its class overlaps
it too little, one finds it but under the confidence, or none of these."""


class ScoreChange(FrozenModel):
    """Of the whole data, of a class or of a size of object."""

    name: str
    new: Score
    reference: Score | None = None
    change: Score | None = None
    """New less reference, with its paired interval."""
    lost: int = 0
    """Of a class: its objects that only the reference finds."""

    @property
    def clearly_lower(self) -> bool:
        return self.change is not None and self.change.high is not None and self.change.high < 0


class Mixup(FrozenModel):
    """Objects or pixels that the reference gets right, and the new model gives another class."""

    true: str
    predicted: str
    count: int
    share: float
    """Of those of the true class that the reference gets right."""


class ObjectCounts(FrozenModel):
    """At IoU 0.5. For one model alone, the reference is one that makes no mistake."""

    confidence: float
    found_by_reference: int
    lost: int
    gained: int
    fates: dict[Fate, int]
    """Of the lost ones, the commonest first."""
    invented: int
    """How many more detections lie on no true object. It is negative if they are fewer."""
    repeated: int
    """The same for those on an object that another detection has found."""


class DrawnBox(FrozenModel):
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the image's sides."""
    label: str


class DrawnObject(DrawnBox):
    reference: float | None = None
    new: float | None = None
    """The confidences with which the two models find it, if they do."""
    ignored: bool = False


class DrawnDetection(DrawnBox):
    confidence: float
    mistake: bool
    """It finds no true object. Detections on an ignored one are no mistake."""


class MaskPicture(FrozenModel):
    classes: bytes
    """A PNG file with each class in its colour."""
    wrong: bytes = b""
    """Another to lay over the photo, clear where the class is right."""
    wrong_share: float = 0


class ComparedImage(FrozenModel):
    image: str
    photo: bytes
    """A small JPEG file."""
    objects: tuple[DrawnObject, ...] = ()
    detections: dict[Literal["reference", "new"], tuple[DrawnDetection, ...]] = {}
    masks: dict[Literal["truth", "reference", "new"], MaskPicture] = {}
    legend: dict[str, str] = {}
    """The colour of each class in its masks, as `#rrggbb`."""


class Changes(FrozenModel):
    kind: Literal["boxes", "masks"]
    basis: Literal["both", "alone", "unlabelled"]
    """Two models against labels, one against labels, or one against the reference's answers."""
    scores: tuple[ScoreChange, ...] = ()
    """By metric name, the main one first."""
    classes: tuple[ScoreChange, ...] = ()
    """AP or IoU. Those that clearly lost come first, by how much; of one model, the weakest."""
    sizes: tuple[ScoreChange, ...] = ()
    objects: ObjectCounts | None = None
    mixups: tuple[Mixup, ...] = ()
    """The largest first."""
    worst_images: tuple[str, ...] = ()
    """Ids of those that changed most for the worse."""
    pictures: tuple[ComparedImage, ...] = ()
