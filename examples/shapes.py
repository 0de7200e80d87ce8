"""Train a small detector on drawn shapes, and export it twice, for `vitcheck compare` to judge.

    python examples/shapes.py out/demo
    cd out/demo && vitcheck compare best.pt best.onnx naive_int8.onnx --images data.yaml

`best.onnx` is sound. `naive_int8.onnx` has ONNX Runtime's default quantisation, which
breaks a YOLO. This needs the extras `[ultralytics,onnx]`, and downloads nothing.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# An int8 scale that spans so many pixels has steps of 2, and so rounds the confidences to 0.
SIZE = 512
SHAPES = {
    "disc": (60, (230, 90, 70)),
    "square": (4, (80, 140, 240)),
    "triangle": (3, (240, 210, 80)),
}
ARCHITECTURE = {
    "nc": len(SHAPES),
    "reg_max": 6,
    "backbone": [
        [-1, 1, "nn.AvgPool2d", [8]],  # keeps the network quick
        *([-1, 1, "Conv", [width, 3, 2]] for width in (8, 16, 48)),
        [-1, 1, "C2f", [48, True]],
        [-1, 1, "SPPF", [48, 3]],
    ],
    "head": [[[5], 1, "Detect", ["nc"]]],
}
EPOCHS = 5
TRAINING = {
    "imgsz": SIZE,
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 0.01,
    "warmup_epochs": 0,
    "workers": 0,
    "device": "cpu",
    # The pictures vary enough, and augmenting them would take longer than training does.
    **dict.fromkeys(("mosaic", "scale", "translate", "hsv_h", "hsv_s", "hsv_v"), 0),
    **dict.fromkeys(("val", "plots", "amp"), False),
}


def draw(folder: Path, train: int = 128, val: int = 48) -> Path:
    """A YOLO data set, with a shape in each quarter of a cloudy picture."""
    random = np.random.default_rng(0)
    for split, count in {"train": train, "val": val}.items():
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(count):
            clouds = random.integers(30, 110, (5, 5, 1)) + random.integers(0, 25, (5, 5, 3))
            picture, rows = Image.fromarray(np.uint8(clouds)).resize((SIZE, SIZE)), []
            for corner in ((0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)):
                kind, radius = random.integers(len(SHAPES)), random.uniform(0.13, 0.22)
                sides, colour = [*SHAPES.values()][kind]
                turns = random.uniform(0, 7) + np.arange(sides) * 2 * np.pi / sides
                centre = corner + random.uniform(radius, 0.5 - radius, 2)
                points = centre + radius * np.stack([np.cos(turns), np.sin(turns)], 1)
                fill = np.clip(colour + random.integers(-30, 30, 3), 0, 255).tolist()
                ImageDraw.Draw(picture).polygon((points * SIZE).ravel().tolist(), (*fill,))
                low, high = points.min(0), points.max(0)
                rows.append(" ".join(map(str, [kind, *(low + high) / 2, *(high - low)])))
            picture.save(folder / "images" / split / f"{number:03}.jpg")
            (folder / "labels" / split / f"{number:03}.txt").write_text("\n".join(rows))
    data = folder / "data.yaml"
    data.write_text(f"train: images/train\nval: images/val\nnames: [{', '.join(SHAPES)}]\n")
    return data


def train(data: Path, epochs: int = EPOCHS) -> Path:
    """The weights, as `best.pt` beside the data."""
    from ultralytics import YOLO

    (architecture := data.with_name("shapes.yaml")).write_text(json.dumps(ARCHITECTURE))
    model = YOLO(architecture)
    model.train(data=data, epochs=epochs, project=data.parent / "runs", name="shapes", **TRAINING)
    return Path(shutil.copy(model.trainer.best, data.with_name("best.pt")))


def export(weights: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, quantize_static
    from ultralytics import YOLO

    photos = sorted(weights.parent.glob("images/train/*"))[:8]
    pixels = (np.float32(Image.open(photo)) / 255 for photo in photos)

    class Calibration(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"images": each.transpose(2, 0, 1)[None]} for each in pixels), None)

    sound = YOLO(weights).export(format="onnx", simplify=False)
    quantize_static(sound, weights.with_name("naive_int8.onnx"), Calibration())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="default: %(default)s")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    if out.exists():
        parser.error(f"{out} exists: name a new folder")
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        export(train(draw(out), arguments.epochs))


if __name__ == "__main__":
    main()
