"""mAP against pycocotools, its jackknife against the definition, and boxes to cells and back."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from vitcheck.metrics import average_precision, box_coding
from vitcheck.metrics.average_precision import ANY_SIZE, SIZES, Detections, TrueBoxes
from vitcheck.results import Score

CLASSES, WIDTH, HEIGHT = 4, 320, 240


def boxes(random, count):
    starts = random.uniform(0, 0.4, (count, 2))
    return np.hstack([starts, starts + random.uniform(0.15, 0.77, (count, 2)) ** 2])


def scene(random):
    """Crowds, empty images, repeated and misplaced detections, wrong classes and tied scores."""
    count = random.integers(0, 6)
    crowd = random.random(count) < 0.1
    truth = TrueBoxes(boxes(random, count), random.integers(3, size=count), crowd, crowd, 320 * 240)
    near = random.integers(max(count, 1), size=2 * count)
    sides = np.tile(truth.corners[near, 2:] - truth.corners[near, :2], 2)
    moved = truth.corners[near] + sides * random.uniform(-0.25, 0.25, sides.shape)
    corners = np.vstack([moved, boxes(random, 3)])
    classes = np.append(truth.classes[near], random.integers(CLASSES, size=3))
    confidence = np.append(random.uniform(0.2, 1, 2 * count), random.uniform(0, 0.7, 3)).round(2)
    order = np.argsort(-confidence)
    return Detections(corners[order], classes[order], confidence[order]), truth


def score(scenes, size=ANY_SIZE):
    matches = [average_precision.match(found, truth, size) for found, truth in scenes]
    return average_precision.mean_average_precision(matches, np.zeros((CLASSES, CLASSES), int))


def annotations(image, given, **columns):
    for row, corners in enumerate(given.corners * [WIDTH, HEIGHT, WIDTH, HEIGHT]):
        bbox = [*corners[:2], *(corners[2:] - corners[:2])]
        own = {name: values[row].item() for name, values in columns.items()}
        label = int(given.classes[row])
        yield {
            "image_id": image,
            "category_id": label,
            "bbox": bbox,
            "area": bbox[2] * bbox[3],
        } | own


@pytest.mark.parametrize("seed", range(3))
def test_each_class_and_size_agrees_with_pycocotools(seed):
    random = np.random.default_rng(seed)
    scenes = [scene(random) for _ in range(40)]
    true = [a for i, (_, t) in enumerate(scenes) for a in annotations(i, t, iscrowd=t.crowd)]
    found = [a for i, (f, _) in enumerate(scenes) for a in annotations(i, f, score=f.confidence)]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(scenes))],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [each | {"id": number} for number, each in enumerate(true, 1)],
    }
    coco.createIndex()
    judge = COCOeval(coco, coco.loadRes(found), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert 0.2 < score(scenes).overall.value == pytest.approx(judge.stats[1], abs=1e-9)
    for column, size in enumerate((ANY_SIZE, *SIZES.values())):
        expected = judge.eval["precision"][0, :, :, column, -1].mean(0)
        assert np.nan_to_num(score(scenes, size).per_class, nan=-1) == pytest.approx(expected)


def test_a_difficult_box_is_neither_missed_nor_a_mistake():
    corners = np.array([[0, 0, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]])
    truth = TrueBoxes(corners, np.zeros(2, int), np.array([True, False]), np.zeros(2, bool), 100)
    twice = Detections(corners[[0, 0, 1]], np.zeros(3, int), np.array([0.9, 0.8, 0.7]))
    never = Detections(corners[1:], np.zeros(1, int), np.array([0.7]))
    assert score([(twice, truth), (never, truth)]).overall.value == 1


def test_each_images_value_is_the_jackknifes():
    random = np.random.default_rng(0)
    scenes = [scene(random) for _ in range(12)]
    found, truth = scenes[0]
    scenes[0] = found, replace(truth, classes=np.full_like(truth.classes, 3))  # its only image
    without = np.array([score(scenes[:i] + scenes[i + 1 :]).overall.value for i in range(12)])
    whole = score(scenes)
    assert whole.per_image == pytest.approx(whole.overall.value + 11 * (without.mean() - without))


def test_the_interval_is_as_wide_as_the_spread_between_data_sets():
    random = np.random.default_rng(0)
    scores = [score([scene(random) for _ in range(40)]).overall for _ in range(60)]
    spread = np.std([each.value for each in scores])
    assert 0.8 < np.mean([each.high - each.value for each in scores]) / (2 * spread) < 1.4


@pytest.mark.parametrize(("apart", "deviation"), [(0, 0.02), (0.1, 0.1 / math.sqrt(2))])
def test_seeds_widen_the_interval_even_where_the_images_leave_no_doubt(apart, deviation):
    runs = [
        Score(value=v, per_image=dict.fromkeys(map(str, range(999)), v)) for v in (0.4, 0.4 + apart)
    ]
    mean = average_precision.over_seeds(runs, least_noise=0.02)
    assert (mean.value, mean.noise) == pytest.approx((0.4 + apart / 2, deviation / math.sqrt(2)))
    assert mean.high - mean.value == pytest.approx(1.96 * mean.noise, rel=0.01)


def test_the_cells_targets_decode_to_their_boxes_however_small():
    corners = np.array([[0.05, 0.1, 0.6, 0.9], [0.7, 0.2, 0.95, 0.5], [0.801, 0.801, 0.81, 0.81]])
    none = np.zeros(3, bool)
    targets = box_coding.encode(TrueBoxes(corners, np.arange(3), none, none, 1), (6, 10), 3)
    found = box_coding.decode(targets.heat, targets.sides, (6, 10))
    assert found.corners[np.argsort(found.classes)] == pytest.approx(corners, abs=1e-5)


def test_a_crowd_is_not_learnt_as_background():
    crowd = np.ones(1, bool)
    truth = TrueBoxes(np.array([[0, 0, 0.5, 1]]), np.zeros(1, int), crowd, crowd, 1)
    targets = box_coding.encode(truth, (1, 4), 1)
    assert targets.counts.tolist() == [False, False, True, True] and not targets.heat.any()
