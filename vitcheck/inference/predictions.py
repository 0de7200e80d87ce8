"""A whole model's answers, in one form whichever library gave them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vitcheck.spec.heads import Decoding, PredictionKind

if TYPE_CHECKING:
    from vitcheck.data.datasets import DataSet

CONFIDENCE = 0.25
"""By default, a detection counts as found from this confidence on. It is ultralytics' default."""
LOWEST_CONFIDENCE = 0.001
"""mAP needs the unsure detections too. `yolo val` keeps them down to this confidence."""
MASK_SIDE = 28
"""Of `Objects.masks`, as in Mask R-CNN."""
MASK_CONFIDENCE = 0.1
"""A less confident object's mask is left empty."""


@dataclass(frozen=True)
class Photo:
    """A decoded image, turned upright."""

    path: Path
    pixels: NDArray[np.uint8]
    """`(H, W, 3)`, in RGB."""


@dataclass(frozen=True)
class Objects:
    """A detector's answer for one photo, the most confident first."""

    boxes: NDArray[np.float32]
    """`(N, 4)`: left, top, right and bottom, in the photo's own pixels."""
    confidences: NDArray[np.float32]
    classes: NDArray[np.int64]
    """Keys of `Predictor.names`."""
    masks: NDArray[np.bool_] | None = None
    """`(N, h, w)`: of a model that outlines its objects, each one's pixels within its own box."""
    keypoints: NDArray[np.float32] | None = None
    """`(N, K, 3)`: of a pose model, x and y in the photo's own pixels, and a confidence."""

    def __len__(self) -> int:
        return len(self.classes)

    def take(self, rows: NDArray[Any]) -> Objects:
        """By indices, or by a flag for each object."""
        masks, keypoints = (None if x is None else x[rows] for x in (self.masks, self.keypoints))
        return Objects(
            self.boxes[rows], self.confidences[rows], self.classes[rows], masks, keypoints
        )


@dataclass(frozen=True)
class ClassMap:
    """A segmenter's answer for one photo."""

    classes: NDArray[np.integer]
    """`(H, W)`, at the photo's own size: keys of `Predictor.names`."""


@dataclass(frozen=True)
class Probabilities:
    """A classifier's answer for one photo."""

    values: NDArray[np.float32]
    """`(C,)`, indexed by the keys of `Predictor.names`."""


Prediction: TypeAlias = Objects | ClassMap | Probabilities


class Predictor(ABC):
    """A whole model, with its library's own preprocessing and decoding."""

    kind: PredictionKind
    names: Mapping[int, str]
    """Every class that it can predict, by its number. A class with no name has the empty one."""
    library: str
    """What trained it, or empty if that is not known. Two libraries' confidences do not compare."""
    threshold: float = 0
    """An export may have one built in, and so gives no detection of a lower confidence."""
    notes: Sequence[str] = ()
    """What a report should say of it, such as an assumption."""
    decoding: Decoding | None = None
    outlines: bool = False
    """Its objects have masks or keypoints."""

    def bind(self, data: DataSet) -> None:  # noqa: B027
        """Is told the data set before any photo. `names` and `notes` may change by it."""

    def decoding_as(self, decoding: Decoding | None) -> Predictor:
        """This model, decoded as its export is. It is `self` where that changes nothing."""
        return self

    def faults(self, prepared: Sequence[Any]) -> list[str]:
        """What a few photos show to be wrong that `predict` would hide, with cause and cure."""
        return []

    @abstractmethod
    def prepare(self, photo: Photo) -> Any:
        """The model's input for one photo. Several threads call it at once, ahead of the model."""

    @abstractmethod
    def predict(self, prepared: Sequence[Any]) -> Sequence[Prediction]:
        """One answer for each of `prepare`'s values. None depends on the others in its batch."""
