"""Images that need no download: tiles of the pictures that scikit-image ships."""

from __future__ import annotations

import atexit
import functools
import itertools
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vitcheck.data import images
from vitcheck.files import storage
from vitcheck.spec import Probe

_PREFIX = "built-in:"
SIDE = 224
TILES = {
    "astronaut": 4,
    "chelsea": 3,
    "coffee": 3,
    "motorcycle_left": 4,
    "camera": 3,
    "rocket": 2,
    "coins": 2,
    "ihc": 2,
    "hubble_deep_field": 2,
    "brick": 2,
    "grass": 2,
    "gravel": 2,
    "text": 2,
    "retina": 2,
}
"""How many tiles a side each picture gives. Their limit was measured on exactly these."""


def tiles() -> Iterator[tuple[str, Image.Image]]:
    for name, count in TILES.items():
        whole = ImageOps.fit(images.decode(images.sample_path(name))[0], (SIDE * count,) * 2)
        for row, column in itertools.product(range(count), repeat=2):
            left, top = column * SIDE, row * SIDE
            yield f"{name}-{row}{column}", whole.crop((left, top, left + SIDE, top + SIDE))


def probes() -> tuple[Probe, ...]:
    """The tiles as files, kept in the cache or, if that is read-only, for this process."""
    try:
        return _written(storage.cache_folder() / "built-in-1")
    except OSError:
        return _written(_temporary_folder())


def holds(probe: Probe) -> bool:
    return probe.id.startswith(_PREFIX)


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="vitcheck-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _written(folder: Path) -> tuple[Probe, ...]:
    names = [
        f"{name}-{row}{column}"
        for name, count in TILES.items()
        for row, column in itertools.product(range(count), repeat=2)
    ]
    found = tuple(Probe(_PREFIX + name, folder / f"{name}.bmp") for name in names)
    if not all(probe.path.is_file() for probe in found):
        folder.mkdir(parents=True, exist_ok=True)
        for name, tile in tiles():
            content = images.encode(np.asarray(tile), "BMP")
            storage.write_whole(folder / f"{name}.bmp", content, durable=False)
    return found
