"""JPEGs with classes or boxes, for benchmarks that need many and may download none."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 500, 375
"""The commonest size in ImageNet."""
COLOURS = ("red", "green", "blue")
CELL = 48
"""Each rectangle has a square of this side to itself."""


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


def rectangles(random, side, count):
    """Pixels with up to `count` rectangles, whose colour is their class, and YOLO's label rows."""
    pixels, rows = random.integers(90, 130, (side, side, 3), np.uint8), []
    cells = side // CELL
    for cell in random.permutation(cells**2)[:count]:
        kind, sides = random.integers(3), random.integers(16, 37, 2)
        x, y = corner = CELL * np.array(divmod(cell, cells)) + random.integers(CELL - sides)
        pixels[y : y + sides[1], x : x + sides[0], kind] += 100
        rows.append([kind, *(corner + sides / 2) / side, *sides / side])
    return pixels, np.array(rows)


def box_folders(folder, count, side):
    """The `data.yaml` of a YOLO data set of `rectangles`."""
    for part in ("images", "labels"):
        (folder / part / "val").mkdir(parents=True)

    def draw(index):
        pixels, rows = rectangles(np.random.default_rng(index), side, 8)
        Image.fromarray(pixels).save(folder / f"images/val/{index}.jpg", quality=90)
        np.savetxt(folder / f"labels/val/{index}.txt", rows, "%g")

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, range(count)))
    (folder / "data.yaml").write_text(f"val: images/val\nnames: {list(COLOURS)}\n")
    return folder / "data.yaml"
