"""The CPU time of mAP with its paired interval, beside one evaluation by COCO's own tools.

    python benchmarks/map_speed.py [--images 5000]

There are 80 classes, about 7 objects an image, and 100 detections. vitcheck matches and scores two
models and pairs them; the others score one, with no interval. Loading is not timed.
"""

import argparse
import contextlib
import io
import time

import faster_coco_eval
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vitcheck.data.datasets.sample import Box, Target
from vitcheck.inference.predictions import Objects
from vitcheck.metrics.box_scores import BoxScorer

CLASSES, DETECTIONS, SIDE = 80, 100, 640
SHARES = 1 / np.arange(1, CLASSES + 1) / (1 / np.arange(1, CLASSES + 1)).sum()


def boxes(random, count):
    sides = np.exp(random.uniform(np.log(10), np.log(300), (count, 2)))
    starts = random.uniform(0, SIDE - sides)
    return np.hstack([starts, starts + sides])


def detect(random, corners, classes):
    """Four detections near each object, of which the nearest are the surest, and then noise."""
    near = np.arange(len(classes)).repeat(4)[:DETECTIONS]
    error, rest = random.uniform(0.01, 0.25, len(near)), DETECTIONS - len(near)
    sides = np.tile(corners[near, 2:] - corners[near, :2], 2)
    moved = corners[near] + sides * error[:, None] * random.uniform(-1, 1, sides.shape)
    confidences = np.append(1 - 4 * error, random.random(rest) ** 6)
    found = Objects(
        np.vstack([moved, boxes(random, rest)]).astype(np.float32),
        confidences.astype(np.float32),
        np.append(classes[near], random.choice(CLASSES, rest, p=SHARES)),
    )
    return found.take(np.argsort(-confidences))


def entries(image, corners, classes):
    for (left, top, right, bottom), label in zip(corners.tolist(), classes.tolist(), strict=True):
        bbox = [left, top, right - left, bottom - top]
        yield {"image_id": image, "category_id": label, "bbox": bbox, "area": bbox[2] * bbox[3]}


def by_coco(dataset_type, evaluation_type, truths, answers):
    true = (entry for image, truth in enumerate(truths) for entry in entries(image, *truth))
    coco = dataset_type()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(truths))],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [entry | {"id": n, "iscrowd": 0} for n, entry in enumerate(true, 1)],
    }
    results = [
        entry | {"score": score}
        for image, x in enumerate(answers)
        for entry, score in zip(
            entries(image, x.boxes, x.classes), x.confidences.tolist(), strict=True
        )
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        judge = evaluation_type(coco, coco.loadRes(results), "bbox")
        start = time.process_time()
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return time.process_time() - start, judge.stats[0]


def by_vitcheck(truths, models):
    targets = [
        Target(boxes=tuple(Box(str(c), *(box / SIDE)) for box, c in zip(*truth, strict=True)))
        for truth in truths
    ]
    start, estimates = time.process_time(), []
    for answers in models:
        scorer = BoxScorer({str(label): [label] for label in range(CLASSES)})
        for image, (found, target) in enumerate(zip(answers, targets, strict=True)):
            scorer.add(str(image), found, target, (SIDE, SIDE))
        estimates.append(scorer.estimates()["head_map"])
    print(f"paired change: {(estimates[1] - estimates[0]).score(lowest=-1)}")
    return time.process_time() - start, estimates[0].value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    random = np.random.default_rng(0)
    counts = random.geometric(1 / 7, parser.parse_args().images)
    truths = [(boxes(random, n), random.choice(CLASSES, n, p=SHARES)) for n in counts]
    models = [[detect(random, *truth) for truth in truths] for _ in range(2)]
    faster = faster_coco_eval.COCO, faster_coco_eval.COCOeval_faster
    runs = {
        "vitcheck, two models": by_vitcheck(truths, models),
        "pycocotools": by_coco(COCO, COCOeval, truths, models[0]),
        "faster-coco-eval": by_coco(*faster, truths, models[0]),
    }
    for name, (seconds, value) in runs.items():
        print(f"{name}: {seconds:.1f} s, {seconds / runs['pycocotools'][0]:.2f} x, mAP {value:.9f}")


if __name__ == "__main__":
    main()
