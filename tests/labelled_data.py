"""Small synthetic labelled folders, and a model whose features a test can compute for itself."""

import numpy as np
import torch
from PIL import Image

NAMES = ("ant", "bee", "cat")
COLOURS = np.array([(190, 70, 60), (70, 180, 80), (70, 90, 200), (128, 128, 128)])
PREPROCESS = {"fit": "squash", "crop_fraction": 1, "mean": [0.5] * 3, "std": [0.25] * 3}
LABELS = [*NAMES, *"abcd", "kite"]
"""For the eight classes of the tiny model's head."""


class Patches(torch.nn.Module):
    """A seeded projection of each 8 x 8 patch. `blind` is the share of it that is noise."""

    def __init__(self, seed, blind):
        super().__init__()
        self.seed, self.blind = seed, blind
        weight = torch.randn(16, 3, 8, 8, generator=torch.Generator().manual_seed(seed))
        self.weight = torch.nn.Parameter(weight / 8)

    def forward(self, images):
        features = torch.nn.functional.conv2d(images, self.weight, stride=8)
        noise = torch.sin(1000 * features.double()).float()
        return {"features": (1 - self.blind) * features + self.blind * noise}


def build(seed=0, blind=0.0):
    return Patches(seed, blind)


def features(path, seed=0, blind=0.0):
    """`(D, h, w)` of a file that has the model's input size, under `PREPROCESS`."""
    pixels = torch.tensor(np.array(Image.open(path))).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        return build(seed, blind)((pixels - 0.5) / 0.25)["features"][0]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(path)


def classes(folder, sizes=(8, 8, 8), seed=0, spread=50, names=NAMES):
    """Photos of 32 x 32 whose colours scatter about their class's, so that classes overlap."""
    random = np.random.default_rng(seed)
    for name, colour, size in zip(names, COLOURS, sizes, strict=False):
        for index in range(size):
            pixels = colour + random.normal(0, spread, 3) + random.normal(0, 10, (32, 32, 3))
            save(folder / name / f"{index:02}.png", pixels)


def tags(folder):
    """A table beside class folders, which gives every second image a second label."""
    paths = sorted(folder.glob("*/*"))
    rows = [
        f"{path.as_posix()},{path.parent.name}{'|odd' if index % 2 else ''}"
        for index, path in enumerate(paths)
    ]
    folder.with_name("tags.csv").write_text("\n".join(["file,tags", *rows]))


def scenes(folder, count, seed=0, spread=25, tiles=(4, 4)):
    """Photos made of 8 x 8 tiles, with masks: classes 0 to 2, and 3 for unlabelled."""
    random = np.random.default_rng(seed)
    for index in range(count):
        labels = random.choice(4, tiles, p=[0.45, 0.3, 0.15, 0.1])
        pixels = COLOURS[labels] + random.normal(0, spread, (*tiles, 3))
        for part, array in (("images", pixels), ("masks", labels)):
            save(folder / part / f"{index:02}.png", array.repeat(8, 0).repeat(8, 1))


def suite(project, checks, student=None, teacher=None, preprocess=PREPROCESS, size=32):
    """`student` and `teacher` are arguments of `build`. Folders are named from the project."""
    shared = {"source": f"python:{__file__}:build", "preprocess": preprocess}
    models = {"small": {**shared, "args": student or {}}}
    if teacher is not None:
        models["big"] = {**shared, "args": teacher, "reference": True}
    placed = {
        name: {k: f"../{v}" if k in ("folder", "train") else v for k, v in options.items()}
        for name, options in checks.items()
    }
    return project.write(models=models, checks=placed, images=["../val"], size=size)
