"""Peak memory of the labelled checks, with some images and with ten times as many.

    python benchmarks/memory.py [--images 200] [--checks detection ...]

The images are synthetic and the model is one matrix product, with DINOv2-S's shapes, so the checks
themselves are all that can grow. It exits with 1 if memory grows by more than 1.3 times.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

LIMIT = 1.3
CHECKS = ("knn", "linear", "segmentation", "detection")
WIDTH, CLASSES, BANK = 384, 5, 8192
MODEL = f"""
import torch

class Patches(torch.nn.Conv2d):
    def forward(self, images):
        return {{"features": super().forward(images)}}

def build(seed):
    torch.manual_seed(seed)
    return Patches(3, {WIDTH}, 14, 14)
"""


def write_images(root, count):
    """Half for training. Each image is 4 x 4 tiles, whose colours give their classes."""
    random = np.random.default_rng(0)
    colours = random.integers(40, 215, (CLASSES, 3))
    for index in range(count):
        split, label = ("train", "val")[index % 2], index // 2 % CLASSES
        tiles = np.where(random.random((4, 4)) < 0.5, label, random.integers(0, CLASSES, (4, 4)))
        photo = colours[tiles] + random.integers(-40, 40, (4, 4, 3))
        for folder, pixels in (
            (f"classes/{split}/{label}", photo),
            (f"masks/{split}/images", photo),
            (f"masks/{split}/masks", tiles),
            (f"boxes/images/{split}", photo),
        ):
            (root / folder).mkdir(parents=True, exist_ok=True)
            large = pixels.astype(np.uint8).repeat(56, 0).repeat(56, 1)
            Image.fromarray(large).save(root / folder / f"{index}.png")
        rows, columns = np.nonzero(tiles == label)
        boxes = [
            f"{label} {x / 4} {y / 4} 0.25 0.25"
            for x, y in zip(columns + 0.5, rows + 0.5, strict=True)
        ]
        (root / f"boxes/labels/{split}").mkdir(parents=True, exist_ok=True)
        (root / f"boxes/labels/{split}/{index}.txt").write_text("\n".join(boxes))
    splits = {"train": "images/train", "val": "images/val", "nc": CLASSES}
    (root / "boxes/data.yaml").write_text(json.dumps(splits))


def measure(root, count, chosen):
    """Peak megabytes, and seconds, of one `vitcheck run` with the chosen checks and a teacher."""
    write_images(root, count)
    (root / "model.py").write_text(MODEL)
    shared = {"teacher": "teacher", "min_retention": 0.5}
    classes = {"folder": "classes/val", "train": "classes/train", **shared}
    masks = {"folder": "masks/val", "train": "masks/train", "bank_size": BANK, **shared}
    boxes = {"folder": "boxes", "teacher": "teacher", "min_map50": 0}
    boxes |= {"finetune": True, "finetune_steps": 10}
    checks = {"knn": classes, "linear": classes, "segmentation": masks, "detection": boxes}
    source = {"source": "python:model.py:build"}
    suite = {
        "size": 224,
        "checks": {name: checks[name] for name in chosen},
        "models": {
            "student": {**source, "args": {"seed": 0}},
            "teacher": {**source, "args": {"seed": 1}, "reference": True},
        },
    }
    (root / "suite.yaml").write_text(json.dumps(suite))
    environment = os.environ | {"VITCHECK_CACHE": str(root / "cache"), "VITCHECK_CACHE_MB": "64"}
    command = [sys.executable, "-m", "vitcheck", "run", root / "suite.yaml", "--device", "cpu"]
    start = time.perf_counter()
    with (root / "log").open("w") as log:
        child = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit((root / "log").read_text())
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), (
        time.perf_counter() - start
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=200, help="in each check, in the small run")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    given, peaks = parser.parse_args(), []
    print("| images | peak MB | of which embeddings and banks | seconds |\n|---|---|---|---|")
    for count in (given.images, 10 * given.images):
        with tempfile.TemporaryDirectory() as folder:
            peak, seconds = measure(Path(folder), count, given.checks)
        # Student and teacher: an embedding an image for knn and for linear, and the bank.
        vectors = {"knn": count, "linear": count, "segmentation": min(BANK, count // 2 * 256)}
        stored = 2 * sum(vectors.get(name, 0) for name in given.checks) * WIDTH * 4 / 2**20
        peaks.append(peak - stored)
        print(f"| {count} | {peak:.0f} | {stored:.0f} | {seconds:.0f} |", flush=True)
    ratio = peaks[1] / peaks[0]
    print(f"\nBeyond those, ten times the images took {ratio:.2f} times the memory.")
    sys.exit(ratio > LIMIT)


if __name__ == "__main__":
    main()
