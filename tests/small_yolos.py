"""Seeded models of a few layers under each of ultralytics' heads, and their predictions."""

import json
import warnings
from pathlib import Path

import families
import numpy as np
import torch
from PIL import Image

from vitcheck.data import images
from vitcheck.inference.predictions import Photo
from vitcheck.models.loading import open_model
from vitcheck.models.sources._ultralytics_export import import_openvino
from vitcheck.models.ultralytics_library import library
from vitcheck.spec import ModelSpec

NAMES = {0: "ant", 1: "bee", 2: "cat"}
SIZE = 64
_HEADS = {
    "detect": [[2, 3, 4], 1, "Detect", ["nc"]],
    "two-headed": [[2, 3, 4], 1, "Detect", ["nc"]],
    "segment": [[2, 3, 4], 1, "Segment", ["nc", 8, 16]],
    "pose": [[2, 3, 4], 1, "Pose", ["nc", [4, 3]]],
    "obb": [[2, 3, 4], 1, "OBB", ["nc", 1]],
    "semantic": [[2, 3], 1, "SemanticSegment", ["nc"]],
    "classify": [-1, 1, "Classify", ["nc"]],
    "rtdetr": [[2, 3, 4], 1, "RTDETRDecoder", ["nc", 32, 20, 2, 2, 1, 32]],
}
PHOTOS = [
    Photo(path, np.array(Image.open(path).convert("RGB").reduce(3)))
    for path in map(images.sample_path, ("chelsea", "coffee", "astronaut"))
]


def theirs(file):
    return (library().RTDETR if "rtdetr" in Path(file).name else library().YOLO)(file)


def save(kind, folder):
    """Its norms' statistics fit the photos, so that its answers depend on them."""
    width = 32 if kind == "semantic" else 16  # ultralytics takes a smaller export for damaged
    config = {"nc": 3, "backbone": [[-1, 1, "Conv", [width, 3, 2]]] * 5, "head": [_HEADS[kind]]}
    config |= {"end2end": True} if kind == "two-headed" else {}
    (file := folder / f"{kind}.yaml").write_text(
        json.dumps(config | {"reg_max": 2, "kpt_shape": [4, 3]})
    )
    network = families.randomise(theirs(file).model)
    if dfl := getattr(network.model[-1], "dfl", None):
        dfl.conv.weight.data = torch.tensor([0.0, 2.0]).view(1, 2, 1, 1)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    small = np.stack([Image.fromarray(photo.pixels).resize((128, 128)) for photo in PHOTOS])
    with torch.no_grad():
        network(torch.from_numpy(small).permute(0, 3, 1, 2) / 255)
    network.names = NAMES
    arguments = {"imgsz": SIZE, "task": network.task}
    torch.save({"model": network.eval(), "train_args": arguments}, file.with_suffix(".pt"))
    return file.with_suffix(".pt")


def export(file, name, format="onnx", **options):
    if format == "openvino":
        import_openvino()
    else:
        options |= {"simplify": False}
    with warnings.catch_warnings(action="ignore"):
        made = Path(theirs(file).export(format=format, **options))
    return made.rename(made.with_name(name))


def load(source, **keys):
    with open_model(ModelSpec("m", source, **keys), torch.device("cpu")) as model:
        return model


def prepared(predictor):
    return [predictor.prepare(photo) for photo in PHOTOS]


def predict(predictor):
    with torch.no_grad():
        return predictor.predict(prepared(predictor))


def assert_same(ours, expected):
    for one, other in zip(ours, expected, strict=True):
        for name, value in vars(other).items():
            if value is not None and value.ndim > 1 and value.dtype.kind != "f":
                assert (getattr(one, name) != value).mean() < 0.002
            elif value is not None:
                assert value.size
                np.testing.assert_allclose(getattr(one, name), value, atol=1e-4, rtol=1e-3)
