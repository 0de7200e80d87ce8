"""Scenes of boxes, detectors with known faults, and what pycocotools says of them."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vitcheck.data.datasets.sample import Box, Target
from vitcheck.inference.predictions import Objects
from vitcheck.metrics.box_scores import BoxScorer

SIZE = 330, 270
NAMES = ["cat", "dog", "bird", "fish"]


def objects(*rows):
    """Each row is a class, a confidence and four corners."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Objects(table[:, 2:], table[:, 1], table[:, 0].astype(np.int64))


def target(*rows, names=NAMES):
    """Each row is a class and four corners in pixels, and then perhaps `Box`'s other fields."""
    boxes = (Box(names[row[0]], *np.divide(row[1:5], SIZE * 2), *row[5:]) for row in rows)
    return Target(boxes=tuple(boxes), size=SIZE)


def scorer_of(scenes, confidence=0.25, names=NAMES):
    scorer = BoxScorer({name: [number] for number, name in enumerate(names)}, confidence)
    for image, (found, truth) in enumerate(scenes):
        scorer.add(str(image), objects(*found), target(*truth, names=names), SIZE)
    return scorer


def scene(random, spare=3):
    """On a coarse grid, so that overlaps tie, meet thresholds and meet the limits of sizes."""

    def box():
        start = random.integers(0, 12, 2) * 8
        return np.r_[start, start + random.choice([16, 32, 40, 80, 96, 120], 2)]

    truth, found = [], []
    for _ in range(random.integers(0, 7)):
        label, corners = int(random.integers(3)), box()
        area = float(np.prod(corners[2:] - corners[:2]) * random.choice([0.5, 1]))
        truth.append((label, *corners, "crowd" if random.random() < 0.1 else None, area))
        if random.random() < 0.3:  # a neighbour to compete with
            truth.append((label, *(corners + 8), None, area))
        for _ in range(random.integers(0, 4)):
            moved = corners + random.integers(-1, 2, 4) * 4
            found.append((label, random.integers(2, 21) / 20, *moved))
    found += [(random.integers(4), random.integers(1, 12) / 20, *box()) for _ in range(spare)]
    return found, truth


def by_pycocotools(scenes, images=None):
    def entry(image, label, left, top, right, bottom):
        bbox = [float(x) for x in (left, top, right - left, bottom - top)]
        return {"image_id": image, "category_id": int(label), "bbox": bbox}

    true = [
        entry(image, *row[:5]) | {"iscrowd": int(row[5] == "crowd"), "area": row[6]}
        for image, (_, truth) in enumerate(scenes)
        for row in truth
    ]
    results = [
        entry(image, row[0], *row[2:]) | {"score": row[1]}
        for image, (found, _) in enumerate(scenes)
        for row in found
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(scenes))],
        "categories": [{"id": label} for label in range(len(NAMES))],
        "annotations": [each | {"id": number} for number, each in enumerate(true, 1)],
    }
    coco.createIndex()
    judge = COCOeval(coco, coco.loadRes(results), "bbox")
    judge.params.imgIds = images or judge.params.imgIds
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return judge
