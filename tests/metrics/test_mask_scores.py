"""A segmenter's scores against torchmetrics."""

import pickle

import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import multiclass_jaccard_index

from vitcheck.inference.predictions import ClassMap
from vitcheck.metrics.mask_scores import MaskScorer

KEYS = np.array([7, 0, 255], np.uint8)
OUTPUTS = {"sky": [7], "road": [0], "car": [255]}


@pytest.mark.parametrize("rows", [range(8), [1, 4, 5]])
def test_miou_is_torchmetrics_also_on_some_of_the_images(rows):
    random = np.random.default_rng(0)
    truth = random.integers(-1, 3, (8, 20, 30))
    right = random.random(truth.shape) < random.random((8, 1, 1))
    said = np.where(right, truth.clip(0), random.integers(3, size=truth.shape))
    scorer = MaskScorer(OUTPUTS)
    for image in range(8):
        scorer.add(str(image), ClassMap(KEYS[said[image]]), truth[image])

    def expected(rows, average="macro"):
        pair = torch.tensor(said[list(rows)]), torch.tensor(truth[list(rows)])
        return multiclass_jaccard_index(*pair, 3, average, ignore_index=-1).double().numpy()

    ids = [str(row) for row in rows]
    score = scorer.scores(ids)["head_miou"]
    assert score.value == pytest.approx(expected(rows), abs=1e-6)
    assert [x.value for _, x in scorer.by_class(ids)] == pytest.approx(expected(rows, "none"))
    without = np.array([expected([r for r in rows if r != row]) for row in rows])
    pseudo_values = score.value + (len(ids) - 1) * (without.mean() - without)
    assert [*score.per_image.values()] == pytest.approx(pseudo_values, abs=1e-5)


def test_a_class_that_the_data_lacks_is_wrong_and_is_not_averaged():
    scorer = MaskScorer(OUTPUTS)
    scorer.add("a", ClassMap(np.array([[7, 7, 0, 99]])), np.array([[0, 0, 1, 1]]))
    assert {name: each.value for name, each in scorer.by_class()} == {"sky": 1, "road": 0.5}


def test_a_map_is_scored_at_the_masks_size_and_little_of_it_is_kept():
    scorer, truth = MaskScorer(OUTPUTS), np.array([[0, 1], [2, 1]])
    scorer.add("a", ClassMap(KEYS[truth]), truth.repeat(500, 0).repeat(500, 1))
    assert scorer.scores()["head_miou"].value == 1
    assert scorer.confusion().sum() == 1000**2 > 100 * len(pickle.dumps(scorer))
