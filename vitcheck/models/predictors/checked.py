"""What holds for every library's predictor: its errors, its classes' names and finite answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from vitcheck.errors import ModelError, NotFiniteError, VitcheckError, describe
from vitcheck.inference import devices
from vitcheck.inference.predictions import Photo, Prediction, Predictor
from vitcheck.spec.heads import Decoding

if TYPE_CHECKING:
    from vitcheck.data.datasets import DataSet


@contextmanager
def library_errors(what: str) -> Iterator[None]:
    """Running out of memory is passed on, so that the caller can try a smaller batch."""
    try:
        yield
    except Exception as error:
        if isinstance(error, VitcheckError) or (
            isinstance(error, RuntimeError) and devices.out_of_memory(error)
        ):
            raise
        raise ModelError(f"{what}: {describe(error)}") from error


class CheckedPredictor(Predictor):
    """`inner`, under the suite's `labels` if it has any."""

    def __init__(self, inner: Predictor, labels: Sequence[str] = ()) -> None:
        if labels and len(labels) != len(inner.names):
            raise ModelError(
                f"`labels` has {len(labels):,} names, and its head {len(inner.names):,} classes"
            )
        self.inner, self._labels = inner, labels
        self._describe()

    def _describe(self) -> None:
        inner = self.inner
        self.kind, self.library, self.notes = inner.kind, inner.library, inner.notes
        self.threshold, self.decoding = inner.threshold, inner.decoding
        self.outlines = inner.outlines
        self.names = dict(zip(sorted(inner.names), self._labels, strict=False)) or inner.names

    def bind(self, data: DataSet) -> None:
        self.inner.bind(data)
        self._describe()

    def decoding_as(self, decoding: Decoding | None) -> Predictor:
        with library_errors("it could not be decoded as its export is"):
            other = self.inner.decoding_as(decoding)
        return self if other is self.inner else CheckedPredictor(other, self._labels)

    def prepare(self, photo: Photo) -> Any:
        with library_errors(f"{photo.path.name} could not be prepared for it"):
            return self.inner.prepare(photo)

    def predict(self, prepared: Sequence[Any]) -> Sequence[Prediction]:
        with library_errors("it failed to predict"):
            answers = self.inner.predict(prepared)
        arrays = (value for each in answers for value in vars(each).values() if value is not None)
        if not all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"):
            raise NotFiniteError
        return answers

    def faults(self, prepared: Sequence[Any]) -> list[str]:
        with library_errors("it failed to predict"):
            return self.inner.faults(prepared)
