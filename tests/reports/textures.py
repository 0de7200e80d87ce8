"""Photos whose class is a faint texture, and a network that sees it only with the right weights."""

import json

import crops
import labelled_data
import numpy as np
import torch
from PIL import Image

SOURCE, SIZE = f"python:{__file__}:build", 56
NAMES = (
    "crazing", "inclusion", "patches", "pitted_surface", "rolled-in_scale", "scratches",
    "crease", "oil_spot", "punching_hole", "silk_spot", "waist_folding", "welding_line",
)  # fmt: skip
TEXTURES = np.random.default_rng(0).normal(size=(len(NAMES), 1, 8, 8))
TEXTURES -= TEXTURES.mean((2, 3), keepdims=True)


class Filters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Conv2d(3, 24, 8, 8, bias=False)

    def forward(self, images):
        return {"features": self.embed(images)}


def weights(noise=0.0, blind=0):
    """A filter for each texture but the first `blind`, with `noise` that also sees colour."""
    random = np.random.default_rng(1)
    filters = np.zeros((24, 3, 8, 8))
    filters[blind : len(NAMES)] = TEXTURES[blind:]
    filters += 0.3 * random.normal(size=filters.shape)
    filters -= filters.mean((2, 3), keepdims=True)
    filters += noise * random.normal(size=filters.shape)
    return {"embed.weight": torch.tensor(filters / 8).float()}


def build():
    network = Filters()
    network.load_state_dict(weights())
    return network


def lay_out(root):
    """Six photos of each class, in `root / "val"`."""
    for index, path in enumerate(sorted(crops.cut(root / "crops", 72).iterdir())):
        number = (index + index // 6) % 6 + 6 * (index // 6 % 2)
        photo = np.asarray(Image.open(path).resize((64, 64)))
        # The default crop, to 56 px, takes 4 px off each side.
        texture = np.tile(np.roll(TEXTURES[number, 0], 4, (0, 1)), (8, 8))[..., None]
        labelled_data.save(root / "val" / NAMES[number] / path.name, photo + 8 * texture)


def suite(root, **checks):
    models = {"student": {"source": SOURCE}, "teacher": {"source": SOURCE, "reference": True}}
    path = root / "textures.yaml"
    path.write_text(
        json.dumps({"size": SIZE, "images": ["val"], "models": models, "checks": checks})
    )
    return path
