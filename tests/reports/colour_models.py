"""Whole models with known faults, for data whose classes are colours. None needs training."""

import json
from pathlib import Path

import labelled_data
import numpy as np
import torch

NAMES = ["<img src=x onerror=alert(1)>", "bee", "cat"]
CLASSIFIER, SEGMENTER = (f"python:{__file__}:{name}" for name in ("classifier", "segmenter"))


class NearestColour(torch.nn.Module):
    def __init__(self, labels, *, dense):
        super().__init__()
        self.labels, self.dense = labels, dense
        self.preprocess = labelled_data.PREPROCESS
        centres = (torch.tensor(labelled_data.COLOURS[:3]).float() / 255 - 0.5) / 0.25
        self.head = torch.nn.Conv2d(3, 3, 1)
        self.head.weight.data = 2 * centres[..., None, None]
        self.head.bias.data = -centres.square().sum(1)

    def forward(self, images):
        logits = self.head(images)
        return {"logits": logits if self.dense else logits.mean((2, 3))}


def classifier():
    return NearestColour(NAMES, dense=False)


def segmenter():
    return NearestColour(NAMES, dense=True)


def shy(bias):
    """A classifier whose last class has that much less of a chance."""
    model = classifier()
    model.head.bias.data[2] -= bias
    return model


def save(name, bias=0.0):
    torch.save(shy(bias).state_dict(), name)


def results_file(name, root, blind_in=0, seed=0, shape=(64, 96)):
    """A detector on `box_data`'s set, which misses the last class in the first `blind_in` images.

    It gives the images in which it misses objects, with how many.
    """
    random, found, missed = np.random.default_rng(seed), [], {}
    for place, file in enumerate(sorted(Path(root, "labels", "val").iterdir())):
        for label, x, y, width, height in np.loadtxt(file):
            if label == 2 and place < blind_in:
                missed[file.stem] = missed.get(file.stem, 0) + 1
                continue
            box = np.multiply([x - width / 2, y - height / 2, width, height], shape[::-1] * 2)
            found.append(
                {
                    "image_id": f"{file.stem}.png",
                    "category_id": int(label),
                    "bbox": (box + random.normal(0, 0.3, 4)).tolist(),
                    "score": random.uniform(0.5, 0.9),
                }
            )
    Path(name).write_text(json.dumps(found))
    return missed
