"""`compare` of two YOLOs beside ultralytics' `val`, in the CPU time of whole processes.

    python benchmarks/compare_speed.py DATA A.pt B.pt [--images 1000] [--size 640] [--scale]

DATA is a YOLO folder with `data.yaml`, `images/val` and `labels/val`. Its photos are repeated, each
time rolled by another offset. `--scale` sets ten times the images beside those instead.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml
from PIL import Image
from speed import COLD, VITCHECK, Bench

VAL = """
import sys
from ultralytics import YOLO
for weights in sys.argv[3:]:
    found = YOLO(weights).val(data=sys.argv[1], imgsz=int(sys.argv[2]), device="cpu", plots=False)
    print(weights, found.box.map)
"""


def rolled(source, folder, count):
    """The `data.yaml` of `count` photos. A box that the roll cuts in two is dropped."""
    photos, random = sorted((source / "images/val").iterdir()), np.random.default_rng(0)
    for part in ("images", "labels"):
        (folder / part / "val").mkdir(parents=True)
    for index in range(count):
        photo, shift = photos[index % len(photos)], random.random(2)
        pixels = np.asarray(Image.open(photo).convert("RGB"))
        moved = np.roll(pixels, (shift[::-1] * pixels.shape[:2]).astype(int), (0, 1))
        Image.fromarray(moved).save(folder / f"images/val/{index}.jpg")
        rows = np.loadtxt(source / f"labels/val/{photo.stem}.txt").reshape(-1, 5)
        rows[:, 1:3] = (rows[:, 1:3] + shift) % 1
        whole = (abs(rows[:, 1:3] - 0.5) + rows[:, 3:] / 2 <= 0.5).all(1)
        np.savetxt(folder / f"labels/val/{index}.txt", rows[whole], "%g")
    names = yaml.safe_load((source / "data.yaml").read_text())["names"]
    splits = {"train": "images/train", "val": "images/val"}
    (folder / "data.yaml").write_text(json.dumps(splits | {"names": names}))
    return folder / "data.yaml"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=lambda text: Path(text).resolve(), nargs=2)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--size", default="640")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--scale", action="store_true")
    given = parser.parse_args()

    def compare(data):
        flags = "--images", data, "--size", given.size, "--device", "cpu"
        return [*VITCHECK, "compare", *given.models, *flags]

    with tempfile.TemporaryDirectory() as name:
        bench = Bench((), Path(name), given.runs)
        data = rolled(given.data, bench.folder / "few", given.images)
        if given.scale:
            many = rolled(given.data, bench.folder / "many", 10 * given.images)
            commands = {
                f"{given.images} images": [*COLD, *compare(data)],
                f"{10 * given.images} images": [*COLD, *compare(many)],
            }
        else:
            commands = {
                "val on both": [sys.executable, "-c", VAL, data, given.size, *given.models],
                "compare": [*COLD, *compare(data)],
                # Only the reference is ever cached, so the second model is as good as new.
                "with the second new": compare(data),
            }
        title = f"two YOLOs at {given.size} px, {given.images} images"
        bench.race(title, commands, allowed=(0, 1), cpu=True)


if __name__ == "__main__":
    main()
