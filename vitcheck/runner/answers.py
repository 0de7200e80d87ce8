"""A whole model's predictions for the loop: prepared in its threads, or taken from the cache."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy

from vitcheck.data import images, probes
from vitcheck.data.duplicates import Fingerprint
from vitcheck.data.loader import RenderedImage
from vitcheck.features.cache import LIBRARY_SOURCES, DiskCache
from vitcheck.files.storage import file_digest
from vitcheck.inference import devices, stored_predictions
from vitcheck.inference.predictions import Photo, Prediction, Predictor
from vitcheck.spec import Recipe
from vitcheck.spec.heads import Decoding

if TYPE_CHECKING:
    from vitcheck.models.model import Model


class Answers:
    def __init__(self, model: Model, disk: DiskCache) -> None:
        assert model.predictor
        self.model, self.disk, self._own = model, disk, model.predictor
        self._predictors: dict[Decoding | None, Predictor] = {}
        # A model under test is never cached: a stale answer could pass it.
        self._cached = model.spec.reference and model.spec.prefix in (*LIBRARY_SOURCES, "onnx")

    def want(self, decoding: Decoding | None) -> None:
        if decoding not in self._predictors:
            self._predictors[decoding] = self._own.decoding_as(decoding)

    @functools.cached_property
    def _identity(self) -> str:
        from vitcheck.features.known_models import own_code

        model, spec = self.model, self.model.spec
        # Besides weights, these may say how a photo is prepared and an answer decoded.
        paths = spec.checkpoint, probes.resolve(spec.target, spec.base)
        weights = model.weights_sha256, [_digest(path) for path in paths if path]
        conditions = model.libraries, devices.label(model.device), model.precision, own_code()
        reading = spec.source, dict(spec.args), dict(spec.preprocess), model.recipe
        return repr((weights, conditions, reading, [*self._predictors]))

    def render(self, path: Path) -> RenderedImage:
        """With its `answers` if the cache has them, and else with the model's input."""
        digest = _digest(path) if self._cached else None
        if digest and (content := self.disk.read(f"{self._identity} {digest}")):
            return self._recalled(digest, content)
        image = images.read(path, Recipe(max_value=self.model.recipe.max_value))
        prepared = self._own.prepare(Photo(path, np.asarray(image.layers[0])))
        about = image.digest, image.layers[0].size, image.warning, Fingerprint.of(image)
        return RenderedImage(*about, views={}, prepared=prepared)

    def predict(
        self, given: Mapping[Path, RenderedImage]
    ) -> dict[Path, Mapping[Decoding | None, Prediction]]:
        found = {path: image.answers for path, image in given.items() if image.answers}
        if not (unknown := {path: image for path, image in given.items() if path not in found}):
            return found
        prepared = [image.prepared for image in unknown.values()]
        by_predictor = {
            each: self.model.predict(each, prepared) for each in set(self._predictors.values())
        }
        for row, (path, image) in enumerate(unknown.items()):
            found[path] = {key: by_predictor[each][row] for key, each in self._predictors.items()}
            if self._cached:
                self._remember(image, [*found[path].values()])
        return found

    def _remember(self, image: RenderedImage, answers: Sequence[Prediction]) -> None:
        about = json.dumps([*image.size, image.warning, image.fingerprint.digest]).encode()
        parts = [about, image.fingerprint.thumbnail, *map(stored_predictions.pack, answers)]
        arrays = {str(place): np.frombuffer(part, np.uint8) for place, part in enumerate(parts)}
        self.disk.write(f"{self._identity} {image.digest}", safetensors.numpy.save(arrays))

    def _recalled(self, digest: str, content: bytes) -> RenderedImage:
        arrays = safetensors.numpy.load(content)
        about, thumbnail, *packed = (arrays[str(place)].tobytes() for place in range(len(arrays)))
        width, height, warning, decoded = json.loads(about)
        image = RenderedImage(digest, (width, height), warning, Fingerprint(decoded, thumbnail), {})
        answers = map(stored_predictions.unpack, packed)
        return replace(image, answers=dict(zip(self._predictors, answers, strict=True)))


def _digest(path: Path) -> str | None:
    """Of a file, or of all that a folder holds."""
    with suppress(OSError):  # reading it will say what is wrong
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return "".join(file_digest(file) for file in files if not file.is_dir())
    return None
