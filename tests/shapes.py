"""Scenes of coloured rectangles, and `python:` models that really find them."""

import contextlib
import io
import json
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD

NAMES = ("ant", "bee", "cat")
"""Red, green and blue."""
SIZE = 64
DETECTOR, SEGMENTER, CLASSIFIER = (
    f"python:{Path(__file__).as_posix()}:{name}" for name in ("Detector", "Segmenter", "Classifier")
)
WEIGHTS = {
    "sound": {},
    "worse": {"least": 15},
    "swapped": {"order": (0, 2, 1)},
    "dim": {"scale": 0.42},
    "dead": {"scale": 0.1},
}
"""Each fits all three models."""
_MEAN, _STD = (torch.tensor(each).view(3, 1, 1) for each in (IMAGENET_MEAN, IMAGENET_STD))
_VISIBLE = 0.12


class _Colours(torch.nn.Module):
    """`order` gives each class its colour, `scale` dims it, and it misses sides under `least`."""

    labels = NAMES

    def __init__(self, order=(0, 1, 2), scale=1.0, least=0.0):
        super().__init__()
        self.mix = torch.nn.Parameter(1.5 * torch.eye(3)[list(order)] - 0.5)
        self.scale, self.least = (
            torch.nn.Parameter(torch.tensor([float(value)])) for value in (scale, least)
        )

    def excess(self, images):
        """`(B, 3, H, W)`: how far each class's colour stands out."""
        return torch.nn.functional.conv2d(images * _STD + _MEAN, self.mix[..., None, None])


class Detector(_Colours):
    """One candidate for each class in each quarter of the image."""

    def forward(self, images):
        side, excess = images.shape[2] // 2, self.excess(images)
        boxes, scores = [], []
        for top, left in ((0, 0), (0, side), (side, 0), (side, side)):
            cell = excess[:, :, top : top + side, left : left + side]
            inside = (cell > _VISIBLE).float()
            columns, rows = inside.amax(2), inside.amax(3)
            x, y = ((each.cumsum(2) == 0).float().sum(2) for each in (columns, rows))
            x, y, width, height = x + left, y + top, columns.sum(2), rows.sum(2)
            boxes.append(torch.stack([x, y, x + width, y + height], 2))
            strength = (cell * inside).sum((2, 3)) / (inside.sum((2, 3)) + 1e-6)
            scores.append(2 * strength * self.scale * (width * 32 / side >= self.least))
        scores = torch.cat(scores, 1)
        classes = torch.arange(12) % 3 + torch.zeros_like(scores).long()
        return {"labels": classes, "boxes": torch.cat(boxes, 1), "scores": scores.clamp(max=1)}


class Segmenter(_Colours):
    labels = ("ground", *NAMES)

    def forward(self, images):
        excess = self.scale * self.excess(images)
        return {"logits": torch.cat([0 * excess[:, :1] + _VISIBLE, excess], 1)}


class Classifier(_Colours):
    """Its classes are not in sorted order, so an export that is read by that order is misread."""

    labels = ("cat", "ant", "bee")

    def forward(self, images):
        return {"logits": 20 * self.scale * self.excess(images).mean((2, 3)).roll(1, 1)}


def write(root, count=48):
    """As data.yaml, boxes.csv and the masks in `seg`. The labels have slips."""
    random, truth, table = np.random.default_rng(0), [], ["file,class,xmin,ymin,xmax,ymax,site"]
    for folder in ("images/val", "labels/val", "seg/images", "seg/masks"):
        (root / folder).mkdir(parents=True)
    for index in range(count):
        name, lines = f"s{index:02}", []
        pixels, mask = random.normal(110, 3, (SIZE, SIZE, 3)), np.zeros((SIZE, SIZE), np.uint8)
        for corner in random.permutation([(0, 0), (0, 32), (32, 0), (32, 32)])[:3]:
            label, sides = int(random.integers(3)), random.integers(10, 27, 2)
            x, y = (corner + random.integers(2, 31 - sides)).tolist()
            width, height = sides.tolist()
            if random.random() > 0.08:
                pixels[y : y + height, x : x + width, label] += random.uniform(55, 95)
            x, y = x + int(random.integers(-1, 2)), y + int(random.integers(-1, 2))
            mask[y : y + height, x : x + width] = label + 1
            centred = np.array([x + width / 2, y + height / 2, width, height]) / SIZE
            lines.append(" ".join(map(str, [label, *centred.tolist()])))
            truth.append({"image_id": name, "category_id": label, "bbox": [x, y, width, height]})
            row = (f"images/val/{name}.png", NAMES[label], x, y, x + width, y + height)
            table.append(",".join(map(str, (*row, "north" if index % 2 else "south"))))
        for folder in ("images/val", "seg/images"):
            Image.fromarray(pixels.astype(np.uint8)).save(root / folder / f"{name}.png")
        Image.fromarray(mask).save(root / "seg/masks" / f"{name}.png")
        (root / "labels/val" / f"{name}.txt").write_text("\n".join(lines))
    (root / "data.yaml").write_text(json.dumps({"val": "images/val", "names": NAMES}))
    (root / "boxes.csv").write_text("\n".join(table))
    return truth


def outputs(module, files):
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    with torch.no_grad():
        return module((pixels / 255 - _MEAN) / _STD)


def detections(folder, **faults):
    """The rows of a results file, straight from the module."""
    files = sorted(Path(folder).glob("*.png"))
    found = outputs(Detector(**faults), files)
    return [
        {"image_id": file.stem, "category_id": label, "bbox": [x, y, r - x, b - y], "score": score}
        for file, *own in zip(files, *(each.tolist() for each in found.values()), strict=True)
        for label, (x, y, r, b), score in zip(*own, strict=True)
        if score
    ]


def results_file(name, folder="images/val", **faults):
    Path(name).write_text(json.dumps(detections(folder, **faults)))
    return name


def coco(truth, found, classes=(0, 1, 2), images=None):
    """pycocotools' mAP and mAP50."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    ids = {name: n for n, name in enumerate(sorted({row["image_id"] for row in truth}))}
    labels = COCO()
    labels.dataset = {
        "info": {},
        "images": [{"id": number} for number in ids.values()],
        "categories": [{"id": number} for number in range(3)],
        "annotations": [
            row | {"id": n, "image_id": ids[row["image_id"]], "iscrowd": 0, "area": 1}
            for n, row in enumerate(truth, 1)
        ],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        labels.createIndex()
        answers = labels.loadRes([row | {"image_id": ids[row["image_id"]]} for row in found])
        scorer = COCOeval(labels, answers, "bbox")
        scorer.params.catIds = list(classes)
        scorer.params.imgIds = [ids[name] for name in images or ids]
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer.stats[:2].tolist()


class _Tuple(torch.nn.Sequential):
    def forward(self, images):
        return tuple(super().forward(images).values())


def export(module, file, names=("labels", "boxes", "scores"), metadata=None):
    """As `torch.onnx.export` leaves it: with no word on preprocessing or classes."""
    import onnx

    example = torch.zeros(1, 3, SIZE, SIZE)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Tuple(module), example, file, input_names=["images"], output_names=names, dynamo=False
        )
    if metadata:
        onnx.helper.set_model_props(model := onnx.load(file), metadata)
        onnx.save(model, file)
    return file
