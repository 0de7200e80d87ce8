"""A detector's scores against pycocotools, and their intervals against leaving each image out."""

import json

import numpy as np
import pytest
from simulated_detectors import (
    NAMES,
    SIZE,
    by_pycocotools,
    objects,
    scene,
    scorer_of,
    target,
)

from vitcheck.metrics import changes
from vitcheck.metrics.box_scores import BoxScorer

BOX, FAR = (10, 10, 50, 50), (200, 200, 240, 240)


def scenes_of(seed, count=40):
    random = np.random.default_rng(seed)
    return [scene(random) for _ in range(count)]


@pytest.mark.parametrize("images", [None, list(range(5, 30, 2))])
@pytest.mark.parametrize("seed", range(3))
def test_every_score_is_pycocotools_also_on_some_of_the_images(seed, images):
    scenes = scenes_of(seed)
    scorer, judge = scorer_of(scenes), by_pycocotools(scenes, images)
    ids = images and [str(image) for image in images]
    scores = scorer.scores(ids)
    ours = [scores["head_map"], scores["head_map50"], *scorer.by_size(ids).values()]
    assert [each.value for each in ours] == pytest.approx(judge.stats[[0, 1, 3, 4, 5]], abs=1e-9)
    by_class = judge.eval["precision"][:, :, :3, 0, -1].mean((0, 1))
    assert {name: each.value for name, each in scorer.by_class(ids)} == pytest.approx(
        dict(zip(NAMES, by_class, strict=False)), abs=1e-9
    )
    hits = said = wanted = 0
    for each in judge.evalImgs:
        if each and each["aRng"] == judge.params.areaRng[0]:
            sure = (np.array(each["dtScores"]) >= 0.25) & ~each["dtIgnore"][0].astype(bool)
            hits, said = hits + (each["dtMatches"][0][sure] > 0).sum(), said + sure.sum()
            wanted += (each["gtIgnore"] == 0).sum()
    ours = [scores[f"head_{name}"].value for name in ("precision", "recall", "f1")]
    assert ours == pytest.approx([hits / said, hits / wanted, 2 * hits / (said + wanted)])
    for score in scores.values():
        assert np.mean([*score.per_image.values()]) == pytest.approx(score.value)
        assert list(score.per_image) == (ids or list(scorer.images))


def test_the_limit_of_100_is_for_each_class_and_only_for_map():
    found = [(0, 0.9, *FAR)] * 100 + [(0, 0.8, *BOX), (1, 0.7, *BOX)]
    scenes = [(found, [(0, *BOX, None, 1600), (1, *BOX, None, 1600)])]
    scores = scorer_of(scenes).scores()
    assert scores["head_map"].value == pytest.approx(by_pycocotools(scenes).stats[0]) == 0.5
    assert scores["head_recall"].value == 1


def test_a_difficult_object_is_neither_missed_nor_a_mistake():
    truth = [(0, *BOX), (0, *FAR, "difficult")]
    scenes = [([(0, 0.9, *FAR), (0, 0.8, *FAR), (0, 0.7, *BOX)], truth), ([(0, 0.7, *BOX)], truth)]
    assert {score.value for score in scorer_of(scenes).scores().values()} == {1}


def test_other_classes_are_dropped_and_a_lacking_one_is_missed():
    scorer = BoxScorer({"cat": [17], "dog": []})
    scorer.add("a", objects((3, 0.9, *FAR), (17, 0.8, *BOX)), target((0, *BOX), (1, *FAR)), SIZE)
    scores = {name: score.value for name, score in scorer.scores().items()}
    assert (scores["head_map"], scores["head_precision"], scores["head_recall"]) == (0.5, 1, 0.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("found", [[], [(0, np.nan, *FAR), (0, 0.9, np.inf, np.nan, 0, np.inf)]])
def test_finding_nothing_scores_zero_and_nothing_to_find_has_no_score(found):
    scorer = scorer_of([(found, [(0, *BOX)])] * 3 + [(found, [])])
    assert [score.value for score in scorer.scores().values()] == [0] * 5
    assert scorer.scores(["3"]) == scorer.scores([]) == scorer.by_size([]) == {}
    assert scorer.scores(["0"])["head_map"].low is None


@pytest.mark.parametrize(("name", "alike"), [("head_map", 0.97), ("head_f1", 0.999999)])
def test_an_images_value_is_what_leaving_it_out_shows(name, alike):
    scorer = scorer_of(scenes_of(0, 30))
    ids = list(scorer.images)
    without = np.array([scorer.estimates(ids[:i] + ids[i + 1 :])[name].value for i in range(30)])
    values = [*scorer.scores()[name].per_image.values()]
    assert np.corrcoef(values, -without)[0, 1] > alike
    assert np.std(values) == pytest.approx(29 * without.std(), rel=0.1)


def test_a_stored_record_counts_lost_objects_whatever_the_order_of_the_labels():
    truth = [(0, *BOX), (1, *FAR), (2, 100, 100, 140, 140), (0, 0, 0, 300, 200, "crowd")]
    old = scorer_of([([(0, 0.9, *BOX), (1, 0.9, *FAR)], truth), ([], [])])
    new = scorer_of([([(1, 0.2, *FAR), (2, 0.9, *truth[2][1:])], truth[::-1]), ([], [])])
    stored = json.loads(json.dumps(old.found_objects()))
    assert stored == {"0": "101", "1": ""}
    assert changes.lost_and_gained(new.found_objects(), stored) == (2, 1)
