"""Runs a model's predictor on two photos of different shapes, to hold it to a library's answers."""

import numpy as np
import torch
from PIL import Image

from vitcheck.data import images
from vitcheck.inference.predictions import LOWEST_CONFIDENCE, Photo
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

PHOTOS = [
    Image.open(images.sample_path(name)).convert("RGB").resize(size)
    for name, size in {"chelsea": (120, 80), "coffee": (70, 100)}.items()
]


def load(source, **keys):
    with open_model(ModelSpec("model", source, **keys), torch.device("cpu")) as model:
        return model


def predict(model, photos=PHOTOS):
    """In one batch."""
    predictor = model.predictor
    prepared = [predictor.prepare(Photo(model.spec.base / "a.png", np.array(p))) for p in photos]
    with torch.no_grad():
        return predictor.predict(prepared)


@torch.no_grad()
def balance(layer, run):
    """Takes each output's mean off its bias, or a random head would give one class everywhere."""
    seen = []
    with layer.register_forward_hook(lambda *call: seen.append(call[2])):
        run()
    axis = -1 if isinstance(layer, torch.nn.Linear) else 1
    layer.bias -= seen[-1].movedim(axis, 0).flatten(1).mean(1)


def assert_same_objects(ours, boxes, scores, labels, atol=1e-4):
    """In any order among objects that tie."""
    kept = scores >= LOWEST_CONFIDENCE
    theirs = torch.cat([boxes, 100 * scores[:, None], 100 * labels[:, None]], 1)[kept].double()
    rows = np.column_stack([ours.boxes, 100 * ours.confidences, 100 * ours.classes])
    assert len(ours) == len(theirs) > 0
    assert (np.diff(ours.confidences) <= 0).all()
    apart = torch.cdist(torch.from_numpy(rows), theirs.detach(), p=torch.inf)
    worst = max(apart.amin(0).max(), apart.amin(1).max())
    assert worst <= atol, worst


def assert_same_map(ours, theirs, share=1.0):
    assert len(theirs.unique()) > 1, "the library's map is of one class"
    assert ours.classes.shape == theirs.shape
    assert (ours.classes == theirs.numpy()).mean() >= share
