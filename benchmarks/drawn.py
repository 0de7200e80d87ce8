"""JPEGs in class folders, for benchmarks that need many and may download none."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 500, 375
"""The commonest size in ImageNet."""


def class_folders(folder, count, classes):
    """A class is the direction of some stripes over random blotches."""

    def draw(index):
        random, kind = np.random.default_rng(index), index % classes
        blotches = Image.fromarray(random.integers(40, 216, (6, 8, 3), np.uint8))
        rows, columns = np.ogrid[:HEIGHT, :WIDTH]
        angle = np.pi * kind / classes
        along = (rows * np.sin(angle) + columns * np.cos(angle)) / random.uniform(4, 8)
        grey = 35 * np.sin(along + random.uniform(0, 7)) + random.normal(0, 4, along.shape)
        pixels = np.asarray(blotches.resize((WIDTH, HEIGHT))) + grey[..., None]
        (folder / str(kind)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        picture.save(folder / str(kind) / f"{index}.jpg", quality=90)

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, range(count)))
    return folder
