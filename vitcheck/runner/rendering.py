"""From a file to the pixels of its views, with no decoding where an earlier run has done it."""

from __future__ import annotations

import functools
import inspect
import json
import platform
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from PIL import Image, features

from vitcheck.data import bands, duplicates, images
from vitcheck.data.duplicates import Fingerprint
from vitcheck.data.images import Pixels, View
from vitcheck.data.loader import RenderedImage
from vitcheck.features.cache import DiskCache
from vitcheck.features.store import packed
from vitcheck.files.storage import file_digest

if TYPE_CHECKING:
    from vitcheck.models.model import Model

LARGE_FILE = 1 << 18
"""A smaller file decodes in a few milliseconds, and is cached only where several models see it."""


def render(model: Model, path: Path, views: Collection[View], disk: DiskCache) -> RenderedImage:
    """A file is decoded once, and views that differ only by an alteration share their resize."""
    if model.render is not images.render:  # nothing could key another function's pixels
        image = images.read(path, model.recipe)
        pixels = {view: model.pixels(image, view) for view in views}
        return RenderedImage(
            image.digest, image.layers[0].size, image.warning, Fingerprint.of(image), pixels
        )
    plain = {view: replace(view, alter=None) if view.alter else view for view in views}
    resized = _resized(model, path, set(plain.values()), disk)
    pixels = {view: _finished(resized.views[plain[view]], view) for view in views}
    return replace(resized, views=pixels)


def _finished(layers: Pixels, view: View) -> Pixels:
    if view.alter:
        parts = np.dsplit(layers, layers.shape[2] // 3)
        layers = np.dstack([np.asarray(view.alter(Image.fromarray(part))) for part in parts])
    return images.channels(layers, view.recipe.channels)


def _resized(model: Model, path: Path, views: set[View], disk: DiskCache) -> RenderedImage:
    """The key holds the digest of all the file's bytes: its name and date are never trusted."""
    digest = None
    with suppress(OSError):  # decoding it will say what is wrong
        if model.spec.reference or model.spec.teachers or path.stat().st_size >= LARGE_FILE:
            digest = file_digest(path)
    ordered = sorted(views, key=repr) if len(views) > 1 else list(views)
    key = digest and f"{digest} {model.recipe!r} {ordered} {_decoders()}"
    if key and (content := disk.read(key)):
        arrays = safetensors.numpy.load(content)
        digest, width, height, warning, decoded = json.loads(arrays["about"].tobytes())
        pixels = {view: arrays[str(index)] for index, view in enumerate(ordered)}
        fingerprint = Fingerprint(decoded, arrays["thumbnail"].tobytes())
        return RenderedImage(digest, (width, height), warning, fingerprint, pixels)
    image = images.read(path, model.recipe)
    size, fingerprint, pixels = image.layers[0].size, Fingerprint.of(image), {}
    for view in ordered:
        layers = [images.render(layer, view) for layer in image.layers]
        pixels[view] = layers[0] if len(layers) == 1 else np.dstack(layers)
    if key and image.digest == digest:  # else it was rewritten meanwhile
        about = json.dumps([digest, *size, image.warning, fingerprint.digest]).encode()
        arrays = {str(index): pixels[view] for index, view in enumerate(ordered)}
        arrays["about"] = np.frombuffer(about, np.uint8)
        arrays["thumbnail"] = np.frombuffer(fingerprint.thumbnail, np.uint8)
        disk.write(key, packed(arrays))
    return RenderedImage(image.digest, size, image.warning, fingerprint, pixels)


@functools.cache
def _decoders() -> str:
    """All that the pixels depend on besides the file and the view, including our own code."""
    packages = map(version, ("vitcheck", "pillow", "numpy", "tifffile", "imagecodecs"))
    codecs = [(name, features.version(name)) for name in features.get_supported_codecs()]
    others = map(features.version, ("libjpeg_turbo", "webp", "littlecms2"))
    code = [file_digest(Path(inspect.getfile(module))) for module in (images, bands, duplicates)]
    return repr((platform.machine(), *packages, codecs, *others, code))
