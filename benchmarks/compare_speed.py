"""`compare` of two YOLOs beside ultralytics' `val`, in the CPU time of whole processes.

    python benchmarks/compare_speed.py DATA A.pt B.pt [--images 1000] [--size 640] [--case val]

DATA is a YOLO folder with `data.yaml`, `images/val` and `labels/val`. Its photos are repeated, each
time rolled by another offset. The case `scale` sets ten times the images beside those instead, and
`feeding` times the thread that feeds the models.
"""

import argparse
import functools
import importlib
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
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


def feeding(models, data, size, count):
    import overhead

    import vitcheck
    from vitcheck.models.predictors.ultralytics import ModulePredictor

    os.environ["VITCHECK_CACHE"] = str(data.parent / "cache")
    job = functools.partial(vitcheck.compare, *models, images=data, size=size, device="cpu")
    importlib.import_module("torchvision")  # or the first batch would pay for it
    overhead.feeding("compare", job, ModulePredictor, "run", 2 * count)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=lambda text: Path(text).resolve(), nargs=2)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--size", default="640")
    parser.add_argument("--case", choices=("val", "scale", "feeding"), default="val")
    given = parser.parse_args()

    def compare(data):
        flags = "--images", data, "--size", given.size, "--device", "cpu"
        return [*VITCHECK, "compare", *given.models, *flags]

    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as name:
        ours, theirs = (Bench((), Path(name, each), 1) for each in ("ours", "theirs"))
        data = rolled(given.data, ours.folder, given.images)
        title = f"two YOLOs at {given.size} px, {given.images:,} images"
        if given.case == "feeding":
            feeding(given.models, data, given.size, given.images)
            return
        if given.case == "scale":
            many = rolled(given.data, theirs.folder, 10 * given.images)
            commands = {"these": [*COLD, *compare(data)], "ten times": [*COLD, *compare(many)]}
            ours.race(title, commands, allowed=(0, 1), cpu=True)
            return
        # `val` runs meanwhile, so that both meet the same load from other work.
        theirs.folder.mkdir()
        with ThreadPoolExecutor(1) as pool:
            val = [sys.executable, "-c", VAL, data, given.size, *given.models]
            peer = pool.submit(theirs.once, val)
            # Only the reference is ever cached, so the second model is as good as new.
            found = {each: ours.once(compare(data), (0, 1)) for each in ("compare", "second new")}
        print(f"\n{title} (CPU time)")
        for each, (_, memory, seconds) in ({"val on both": peer.result()} | found).items():
            print(f"  {each:12} {seconds:6.1f} s {memory:5.0f} MB {seconds / peer.result()[2]:.2f}")
        if "NMS time limit" in (theirs.folder / "log").read_text():
            print("  `val` gave up suppressing some images, so its time is too short.")


if __name__ == "__main__":
    main()
