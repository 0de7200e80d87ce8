"""Do `map50` and `finetuned_map50` rank backbones as a real detector does?

    python benchmarks/boxes.py NEU-DET WORK [--teacher-weights dinov2_vits14.pt]

The data set is a Pascal VOC folder with `IMAGES/` and `ANNOTATIONS/`. Each result is saved in WORK
as it comes, so a second run goes on where the first stopped.
"""

import argparse
import itertools
import json
import math
import random
import shutil
import sys
import time
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import degrade
import fcos
import timm
import torch
from scipy.stats import kendalltau

import vitcheck
from vitcheck.scoring import paired
from vitcheck.suite import make_suite

SIZE, FCOS_STEPS, LEARNT = 96, 480, 0.6
FCOS_SEEDS = 3
CLEAR = 0.02
"""FCOS clearly prefers a backbone that leads by this much."""
RESNET = "resnet18.a1_in1k"
BACKBONES = (
    "imagenet",
    "untrained",
    "distilled-imagenet",
    "distilled-random",
    "noise-50",
    "noise-150",
)


def write_data(source, root):
    """The data set in YOLO's format, split at random. Gives how many classes it has."""
    files = sorted((source / "ANNOTATIONS").glob("*.xml"))
    random.Random(0).shuffle(files)
    trees = {file.stem: ElementTree.parse(file) for file in files}
    names = sorted({name.text for tree in trees.values() for name in tree.iterfind("object/name")})
    if (root / "data.yaml").exists():
        return len(names)
    for index, (stem, tree) in enumerate(trees.items()):
        split = "train" if index < LEARNT * len(files) else "val"
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / "IMAGES" / f"{stem}.jpg", root / "images" / split / f"{stem}.jpg")
        width, height = (int(tree.findtext(f"size/{side}")) for side in ("width", "height"))
        lines = []
        for thing in tree.iterfind("object"):
            left, top, right, bottom = (
                float(thing.findtext(f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax")
            )
            centre = (left + right) / 2 / width, (top + bottom) / 2 / height
            sides = (right - left) / width, (bottom - top) / height
            lines.append(" ".join(map(str, (names.index(thing.findtext("name")), *centre, *sides))))
        (root / "labels" / split / f"{stem}.txt").write_text("\n".join(lines))
    splits = {"train": "images/train", "val": "images/val"}
    (root / "data.yaml").write_text(json.dumps(splits | {"names": names}))
    return len(names)


def distil(work, name, teacher_weights):
    """55 steps of lightly-train's distillation from DINOv2-S, on the training images."""
    import lightly_train

    lightly_train.pretrain(
        out=work / name,
        data=work / "data/images/train",
        model=f"timm/{RESNET}",
        model_args={"pretrained": name == "distilled-imagenet"},
        method="distillation",
        method_args={"teacher": "dinov2/vits14-noreg", "teacher_weights": teacher_weights},
        transform_args={"image_size": (112, 112)},
        epochs=5,
        batch_size=16,
        num_workers=0,
        devices=1,
        overwrite=True,
    )
    return torch.load(work / name / "exported_models/exported_last.pt")


def backbone(work, name, teacher_weights):
    """The file of one ResNet-18's weights."""
    if not (file := work / f"{name}.pt").exists():
        torch.manual_seed(0)
        if name.startswith("distilled"):
            state = distil(work, name, teacher_weights)
        else:
            model = timm.create_model(RESNET, pretrained=name != "untrained")
            if name.startswith("noise"):
                with torch.no_grad():
                    degrade.noise(int(name.removeprefix("noise-")) / 100)(model)
            state = model.state_dict()
        torch.save(state, file)
    return file


def scores(work, file, check, options):
    """One of vitcheck's checks on one backbone."""
    data = work / "data"
    models = {"student": {"source": f"timm:{RESNET}", "checkpoint": str(file)}}
    if check == "teacher":
        models["teacher"] = {"source": "hf:facebook/dinov2-small", "size": 98, "reference": True}
    keys = {"size": SIZE, "images": str(data / "images/val"), "checks": {check: options}}
    (result,) = vitcheck.run(make_suite({"name": "boxes", "models": models} | keys)).results
    assert result.scores, result.message
    per_image = {name: score.per_image for name, score in result.scores.items()}
    return {"metrics": result.metrics, "per_image": per_image}


def call(first, second, name):
    """1 if vitcheck calls `first` better, -1 if worse, and else 0."""
    noise = math.hypot(*(each["metrics"].get(f"{name}_noise", 0) for each in (first, second)))
    own, other = first["per_image"][name], second["per_image"][name]
    lead = paired.Mean.of([own[image] - other[image] for image in own], noise)
    clear = abs(lead.value) > lead.half_width(paired.CONFIDENCE)
    return math.copysign(1, lead.value) if clear else 0


def report(real, ours, fidelity):
    """Print the tables. Gives whether the fine-tuned score held."""
    truth = {name: fmean(found) for name, found in real.items()}
    names = sorted(truth, key=truth.get, reverse=True)
    columns = {"FCOS": [truth[name] for name in names]}
    for seed in range(FCOS_SEEDS):
        columns[f"FCOS seed {seed}"] = [real[name][seed] for name in names]
    for score in ("finetuned_map50", "finetuned_map50_seed_0", "finetuned_map50_seed_1", "map50"):
        columns[score] = [ours[name]["metrics"][score] for name in names]
    for score in ("image_fidelity", "patch_fidelity"):
        columns[score] = [fidelity[name]["metrics"][score] for name in names]
    taus = {score: kendalltau(values, columns["FCOS"])[0] for score, values in columns.items()}
    print("| backbone |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 1) + "|")
    for row, name in enumerate(names):
        print(f"| {name} |", " | ".join(f"{each[row]:.3f}" for each in columns.values()), "|")
    print("| Kendall's tau |", " | ".join(f"{tau:.2f}" for tau in taus.values()), "|\n")

    one, other = columns["finetuned_map50_seed_0"], columns["finetuned_map50_seed_1"]
    deviation = math.dist(one, other) / math.sqrt(2 * len(names))
    print(f"Between seeds: tau {kendalltau(one, other)[0]:.2f}, deviation {deviation:.3f}.")
    wrong = {}
    for score in ("finetuned_map50", "map50"):
        calls = {(a, b): call(ours[a], ours[b], score) for a, b in itertools.combinations(names, 2)}
        opposed = [pair for pair, sign in calls.items() if sign < 0]
        wrong[score] = [(a, b) for a, b in opposed if truth[a] - truth[b] > CLEAR]
        print(
            f"{score} calls {sum(map(bool, calls.values()))} of {len(calls)} pairs. FCOS goes the "
            f"other way on {len(opposed)}, and clearly on {len(wrong[score])}: {wrong[score]}"
        )
    return taus["finetuned_map50"] >= 0.7 and not wrong["finetuned_map50"]


def saved(file, measure, *arguments):
    if not file.exists():
        start = time.process_time()
        found = measure(*arguments)
        file.write_text(json.dumps(found | {"cpu_seconds": time.process_time() - start}))
        print(f"measured {file.stem}", file=sys.stderr)
    return json.loads(file.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--teacher-weights", help="by default lightly-train downloads them")
    given = parser.parse_args()
    work = given.work.resolve()
    classes = write_data(given.data, work / "data")
    files = {name: backbone(work, name, given.teacher_weights) for name in BACKBONES}
    detection = {"folder": str(work / "data"), "finetune": True, "min_map50": 0}
    real, ours, fidelity = {}, {}, {}
    for name, file in files.items():
        training = fcos.measure, work / "data", file, classes, SIZE, FCOS_STEPS
        real[name] = [
            saved(work / f"fcos-{name}-{seed}.json", *training, seed)["map50"]
            for seed in range(FCOS_SEEDS)
        ]
        ours[name] = saved(work / f"ours-{name}.json", scores, work, file, "detection", detection)
        taught = work, file, "teacher", {"model": "teacher"}
        fidelity[name] = saved(work / f"fidelity-{name}.json", scores, *taught)
    sys.exit(not report(real, ours, fidelity))


if __name__ == "__main__":
    main()
