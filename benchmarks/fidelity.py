"""Image and patch fidelity on students of graded quality, against their labelled scores.

    python benchmarks/fidelity.py --set garments 154 --set streets 224 --student RUN_FOLDER

A set is a folder and an image size. The folder holds class folders; or `images/` and a
`labels.csv` with `file` and `group` columns; or `train/` and `val/`, each with `images/` and
`masks/`. The teacher is DINOv2-S. Each model's results are saved as they come, so a stopped study
resumes.
"""

import argparse
import csv
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import timm
import torch
import transformers
from degrade import bits, first_blocks, noise
from PIL import Image
from scipy.stats import kendalltau
from torch.nn import functional

from vitcheck.commands.grade.arguments import read_models
from vitcheck.core.names import file_name
from vitcheck.core.outputs import Outputs
from vitcheck.core.spec import Recipe
from vitcheck.data import images
from vitcheck.metrics import dense, fidelity
from vitcheck.metrics.basics import unit
from vitcheck.models.loading import open_model
from vitcheck.suite import make_suite

TEACHER, RESNET = "hf:facebook/dinov2-small", "timm:resnet18.a1_in1k"
SCORED = 100
"""Images behind one fidelity. The labelled score uses them all."""
MUST_FAIL, MUST_PASS = 0.4, 0.75
"""Shares of the teacher's labelled score."""


def untrained(model):
    fresh = (
        transformers.AutoModel.from_config(model.config)
        if hasattr(model, "encoder")
        else timm.create_model("resnet18")
    )
    model.load_state_dict(fresh.state_dict())


def students(extra):
    """Name, source, a suite's keys, and what to do to the weights, if anything."""
    yield "DINOv2-S with registers", "hf:facebook/dinov2-with-registers-small", None, None
    yield "ViT-B classifier", "hf:google/vit-base-patch16-224", None, None
    yield "ResNet-50", "hf:microsoft/resnet-50", None, None
    yield "ResNet-18", RESNET, None, None
    for share in (0.1, 0.2, 0.25, 0.3, 0.45):
        yield f"{share:.0%} weight noise", TEACHER, None, noise(share)
    for count in (4, 3):
        yield f"{count}-bit weights", TEACHER, None, bits(count)
    for count in (11, 10, 9, 8, 6, 3):
        yield f"first {count} blocks", TEACHER, None, first_blocks(count)
    yield "untrained", TEACHER, None, untrained
    for share in (0.2, 0.4):
        yield f"ResNet-18, {share:.0%} weight noise", RESNET, None, noise(share)
    yield "ResNet-18, untrained", RESNET, None, untrained
    for entry in extra:
        given = list(read_models(entry)[entry].entries.values())[-1]  # a run's last checkpoint
        yield entry, given["source"], given, None


@dataclass
class Images:
    name: str
    size: int
    paths: list[Path]
    classes: list[str] | None = None
    train: int = 0
    """With masks, how many of the first images lend their labels."""

    @classmethod
    def read(cls, folder, size, most):
        name = f"{folder.resolve().name}, {size} px"
        if (folder / "train/masks").is_dir():
            train, val = (sorted((folder / part / "images").iterdir()) for part in ("train", "val"))
            return cls(name, size, train + val, train=len(train))
        if (folder / "labels.csv").is_file():
            rows = csv.DictReader((folder / "labels.csv").read_text().splitlines())
            pairs = [(folder / "images" / r["file"], r["group"]) for r in rows if r["group"]]
        else:
            pairs = [(path, path.parent.name) for path in sorted(folder.glob("*/*"))]
        random.Random(0).shuffle(pairs)
        return cls(name, size, *map(list, zip(*pairs[:most], strict=True)))

    def pixels(self, size):
        whole = {"fit": "squash", "crop_fraction": 1.0} if self.train else {}
        view = images.View(Recipe(size=size, **whole))
        return torch.from_numpy(
            np.stack([images.render(images.decode(path)[0], view) for path in self.paths])
        )


def forward(data, source, keys, spoil, precision):
    suite = make_suite({"models": {"model": (keys or {"source": source}) | {"reference": True}}})
    with open_model(suite.models["model"], torch.device("cpu")) as model:
        torch.manual_seed(0)
        if spoil:
            spoil(model.network.module)
        size = data.size - data.size % (model.network.patch_size or 1)
        batches = data.pixels(model.recipe.size if model.network.fixed_size else size).split(8)
        return Outputs.join(
            [model.forward(model.normalise(batch, model.recipe), precision) for batch in batches]
        )


def knn_accuracy(features, data):
    """Leave-one-out, as the mean over classes, so that a large class does not raise chance."""
    classes = torch.from_numpy(np.unique(data.classes, return_inverse=True)[1])
    hits = dense.knn_hits(features, classes, 10)
    return fmean(float(hits[classes == each].mean()) for each in classes.unique())


def patch_knn_miou(outputs, data, classes):
    """Hummingbird (arXiv 2306.01667), at half the masks' size. Values from `classes` are void."""
    files = [next(path.parent.with_name("masks").glob(f"{path.stem}.*")) for path in data.paths]
    masks = torch.from_numpy(np.stack([np.array(Image.open(file))[::2, ::2] for file in files]))
    masks, x = masks.long().clamp_max(classes), unit(outputs.patches)
    shares = functional.one_hot(masks[: data.train], classes + 1).permute(0, 3, 1, 2).float()
    labels = functional.adaptive_avg_pool2d(shares, outputs.grid).flatten(2).mT.flatten(0, 1)
    bank, counts = x[: data.train].flatten(0, 1), torch.zeros(classes**2)
    for patches, mask in zip(x[data.train :], masks[data.train :], strict=True):
        cosines, nearest = (patches @ bank.T).topk(30)
        votes = ((cosines / 0.02).softmax(1)[..., None] * labels[nearest, :classes]).sum(1)
        maps = votes.T.unflatten(1, outputs.grid)[None]
        guess = functional.interpolate(maps, mask.shape, mode="bilinear")[0].max(0).indices
        counts += (mask * classes + guess)[mask < classes].bincount(minlength=classes**2)
    counts = counts.view(classes, classes)
    return float((counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean())


def study(outputs, teacher, data, mask_classes):
    """A model's labelled score, that of its mean patch, and its fidelity on several draws."""
    if data.train:
        labelled = by_mean = patch_knn_miou(outputs, data, mask_classes)
    else:
        labelled = knn_accuracy(outputs.summary, data)
        by_mean = knn_accuracy(outputs.patches.mean(1), data)
    count = len(data.paths)
    kept = fidelity.sample(
        outputs, teacher, data.pixels(data.size), first=0, total=min(count, SCORED)
    )
    draws = [range(count)] if count <= SCORED else [
        random.Random(seed).sample(range(count), SCORED) for seed in range(3)
    ]  # fmt: skip
    return labelled, by_mean, [fidelity.measure(kept.take(rows)) for rows in draws]


def results(data, arguments):
    """By model name, the teacher first."""
    rows, teacher = {}, None
    for name, *model in [("teacher", TEACHER, None, None), *students(arguments.student)]:
        saved = arguments.out / f"{file_name(f'{data.name} {name}')}.pt"
        if not saved.exists():
            teacher = teacher or forward(data, TEACHER, None, None, arguments.precision)
            outputs = forward(data, *model, arguments.precision) if rows else teacher
            torch.save(study(outputs, teacher, data, arguments.mask_classes), saved)
        rows[name] = torch.load(saved, weights_only=False)
    return rows


def report(data, rows, mask_classes):
    """Prints a set's table. Returns `(share kept, fidelity)` for each student and draw."""
    # Guessing among C classes of one size gives an IoU of 1 / (2 C - 1).
    chance = 1 / (2 * mask_classes - 1 if data.train else len(set(data.classes)))
    best, _, own = rows["teacher"]
    print(f"\n### {data.name}\n")
    if any(draw.image is None or draw.patch is None for draw in own):
        print(f"Not judged: {own[0].band}.")
        return []
    print(
        f"{len(data.paths)} images. In {len(own)} draw(s) of up to {SCORED}, "
        f"{fmean(len(draw.distinct) for draw in own):.0f} are distinct, and raw pixels reach "
        f"{fmean(draw.image.pixel_share for draw in own):.2f}. The teacher's "
        f"{'mIoU' if data.train else 'k-NN accuracy'} is {best:.2f}.\n\n"
        "| Student | Kept | By mean patch | Image fidelity | Patch fidelity | Bands |\n"
        "|---|---|---|---|---|---|"
    )
    judged, kept, draws = [], [], []
    for name, (labelled, by_mean, found) in sorted(rows.items(), key=lambda row: -row[1][0]):
        if name == "teacher":
            continue
        shares = [(each - chance) / (best - chance) for each in (labelled, by_mean)]
        kept.append(shares[0])
        draws.append(found)
        judged += [(shares[draw.mean_patch is not None], draw) for draw in found]
        cells = [
            f"{fmean(s.value for s in scores):.2f} ±{fmean(s.high - s.low for s in scores) / 2:.2f}"
            for scores in ([draw.image for draw in found], [draw.patch for draw in found])
        ]
        bands = sorted({draw.band + " by mean patch" * bool(draw.mean_patch) for draw in found})
        print(f"| {name} | {shares[0]:.2f} | {shares[1]:.2f} |", *cells[:1], "|", cells[1], end="")
        print(f" | {', '.join(bands)} |")
    for kind in ("image", "patch"):
        taus = [
            kendalltau([getattr(draw, kind).value for draw in column], kept).statistic
            for column in zip(*draws, strict=True)
        ]
        print(f"\nKendall's tau, {kind}: {fmean(taus):.2f} ({min(taus):.2f} to {max(taus):.2f}).")
    return judged


def mistakes(judged, threshold):
    """Poor students passed and sound ones failed, with `threshold` in place of the default."""
    default, fidelity.MIN_IMAGE_FIDELITY = fidelity.MIN_IMAGE_FIDELITY, threshold
    passed = [draw.band != "broken" for kept, draw in judged if kept < MUST_FAIL]
    failed = [draw.band == "broken" for kept, draw in judged if kept > MUST_PASS]
    fidelity.MIN_IMAGE_FIDELITY = default
    return passed, failed


def report_gate(sets):
    """The default on each set; then a threshold fixed on the other sets alone."""
    print(
        "\n### The gate\n\n| Set | Poor passed | Sound failed | Threshold from the others "
        "| Poor passed | Sound failed |\n|---|---|---|---|---|---|"
    )
    for name, judged in sets.items():
        others = [pair for other in sets if other != name for pair in sets[other]]
        errors = {t / 100: sum(map(sum, mistakes(others, t / 100))) for t in range(1, 100)}
        fitted = float(np.median([t for t in errors if errors[t] == min(errors.values())]))
        default, held_out = (
            " | ".join(f"{sum(wrong)} of {len(wrong)}" for wrong in mistakes(judged, threshold))
            for threshold in (fidelity.MIN_IMAGE_FIDELITY, fitted)
        )
        print(f"| {name} | {default} |", f"{fitted:.2f} | {held_out} |" if others else "| | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", nargs=2, action="append", required=True, metavar=("DIR", "SIZE"))
    parser.add_argument("--student", action="append", default=[], help="as for `vitcheck grade`")
    parser.add_argument("--images", type=int, default=300, help="the most to read of a set")
    parser.add_argument("--mask-classes", type=int, default=11)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--out", type=Path, default=Path("out/fidelity"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    sets = {}
    for folder, size in arguments.set:
        data = Images.read(Path(folder), int(size), arguments.images)
        sets[data.name] = report(data, results(data, arguments), arguments.mask_classes)
    report_gate(sets)


if __name__ == "__main__":
    main()
