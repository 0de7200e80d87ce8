"""Small synthetic YOLO data sets, and a convolutional network that is quick to fine-tune."""

import json

import labelled_data
import numpy as np
import torch
from torch import nn

PREPROCESS = {"mean": [0.5] * 3, "std": [0.25] * 3}


def write(root, sizes, shape=(64, 96), classes=3):
    """Noisy photos with a coloured rectangle in each half. `sizes` counts each split's."""
    random = np.random.default_rng(0)
    for split, count in sizes.items():
        (root / "labels" / split).mkdir(parents=True)
        for index in range(count):
            pixels, lines = 128 + random.normal(0, 12, (*shape, 3)), []
            for half in (0, 0.5):
                label, (width, height) = random.integers(classes), random.uniform(0.3, 0.45, 2)
                left, top = half + random.uniform(0, 0.5 - width), random.uniform(0, 1 - height)
                rows = slice(round(top * shape[0]), round((top + height) * shape[0]))
                columns = slice(round(left * shape[1]), round((left + width) * shape[1]))
                pixels[rows, columns] += labelled_data.COLOURS[label] - 128
                lines.append(f"{label} {left + width / 2} {top + height / 2} {width} {height}")
            labelled_data.save(root / "images" / split / f"{index:02}.png", pixels)
            (root / "labels" / split / f"{index:02}.txt").write_text("\n".join(lines))
    names = {"names": labelled_data.NAMES[:classes]}
    (root / "data.yaml").write_text(json.dumps({s: f"images/{s}" for s in sizes} | names))
    return root / "data.yaml"


class Stages(nn.Sequential):
    """It halves its map five times. A `blind` one gives the same maps for every image."""

    def __init__(self, blind, frozen):
        widths = zip((3, 8, 16, 32, 32), (8, 16, 32, 32, 32), strict=True)
        super().__init__(
            *(
                nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU())
                for a, b in widths
            )
        )
        self.blind, self.frozen = blind, frozen

    def forward(self, images):
        features = super().forward(torch.ones_like(images) if self.blind else images)
        return {"features": features.detach() if self.frozen else features}


def build(seed=0, blind=False, frozen=False):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return Stages(blind, frozen)
