"""Does distilling help a YOLO? Fine-tunes a distilled and a random YOLO11n, three seeds each.

    python benchmarks/yolo_starts.py data.yaml OUT

It trains and scores with lightly-train and ultralytics alone, and writes:

    OUT/distil/                lightly-train's run, which sees the training images only
    OUT/runs/START-SEED/       ultralytics' runs, where START is `scratch` or `distilled`
    OUT/runs/START-SEED/val.json   `yolo val`'s figures for each

A second call keeps the runs that finished, and starts the others again.
"""

import argparse
import json
import runpy
from pathlib import Path
from statistics import fmean

import lightly_train
import torch
from huggingface_hub import hf_hub_download
from ultralytics import YOLO
from ultralytics.data.utils import check_det_dataset

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "distill.py"))
ARCHITECTURE, SEEDS, SIZE = "yolo11n.yaml", 3, 160
# These recipes were fixed before any result was seen, to fit a quarter of an hour on one core.
DISTILLATION = {
    "epochs": 30,
    "batch_size": 16,
    "optim_args": {"lr": 0.02},  # lightly-train scales it to 0.002 for this batch size
    "transform_args": EXAMPLE["TRANSFORM"] | {"image_size": (126, 126)},
}
FINE_TUNING = {
    "epochs": 10,
    "imgsz": SIZE,
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 0.003,
    "warmup_epochs": 0,
    "mosaic": 0,
    "scale": 0.2,
    "flipud": 0.5,
    "val": False,  # so that the validation images pick no epoch
}


def distil(data, out):
    """The file of the distilled start."""
    run, teacher = out / "distil", out / "teacher.pt"
    # lightly-train exports after every epoch, so the export does not show that a run finished.
    if not (finished := out / "distil.finished").exists():
        weights = hf_hub_download(
            EXAMPLE["TEACHER_REPO"], "model.safetensors", revision=EXAMPLE["TEACHER_REVISION"]
        )
        torch.save(EXAMPLE["teacher_state"](weights), teacher)
        torch.manual_seed(0)
        lightly_train.pretrain(
            out=run,
            data=check_det_dataset(str(data))["train"],
            model=f"ultralytics/{ARCHITECTURE}",
            method="distillation",
            method_args={"teacher": EXAMPLE["TEACHER"], "teacher_weights": str(teacher)},
            devices=1,
            num_workers=0,
            overwrite=True,
            **DISTILLATION,
        )
        finished.touch()
    return run / "exported_models" / "exported_last.pt"


def fine_tune(start, data, run, seed):
    """`yolo val`'s mAP50 and mAP50-95 after fine-tuning."""
    if not (file := run / "val.json").exists():
        common = {"data": str(data), "workers": 0, "plots": False, "exist_ok": True}
        place = {"project": str(run.parent), "name": run.name}
        YOLO(start).train(seed=seed, cache="ram", **FINE_TUNING, **common, **place)
        boxes = YOLO(run / "weights" / "best.pt").val(imgsz=SIZE, **common, **place).box
        file.write_text(json.dumps({"mAP50": boxes.map50, "mAP50-95": boxes.map}))
    return json.loads(file.read_text())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a YOLO data.yaml")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    data, out = arguments.data.resolve(), arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    starts = {"scratch": ARCHITECTURE, "distilled": distil(data, out)}
    figures = {
        name: [fine_tune(start, data, out / "runs" / f"{name}-{n}", n) for n in range(SEEDS)]
        for name, start in starts.items()
    }
    for name, runs in figures.items():
        for score in runs[0]:
            values = [run[score] for run in runs]
            each = ", ".join(f"{value:.3f}" for value in values)
            print(f"{name:10}{score:9} mean {fmean(values):.3f} of {each}")


if __name__ == "__main__":
    main()
