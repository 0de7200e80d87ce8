"""Tables: `multilabel` against scikit-learn, and the slices of a score."""

from pathlib import Path

import labelled_data as data
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import average_precision_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vitcheck
from vitcheck.metrics import multilabel

CHANNELS = np.array(["red", "green", "blue"])


def table(folder, count, seed):
    """An image has a label for each channel that is bright, before noise."""
    random = np.random.default_rng(seed)
    truth = np.array(
        [[n >> bit & 1 for bit in range(3)] for n in random.integers(1, 8, count)], bool
    )
    rows = ["file,label,camera"]
    for index, labels in enumerate(truth):
        colour = 90 + 70 * labels + random.normal(0, 35, 3)
        data.save(Path(folder, f"{index:02}.png"), colour + random.normal(0, 10, (32, 32, 3)))
        rows.append(f"{index:02}.png,{';'.join(CHANNELS[labels])},{'AB'[index % 2]}")
    Path(folder, "labels.csv").write_text("\n".join(rows))
    paths = sorted(Path(folder).glob("*.png"))
    return np.stack([data.features(path).mean((1, 2)).double() for path in paths]), truth


def run(project, check, options, **models):
    (result,) = vitcheck.run(data.suite(project, {check: options}, **models)).results
    return result


def test_the_score_and_its_slices_are_scikit_learns_mean_average_precision(project):
    (queries, truth), train = table("val", 30, 0), table("train", 40, 1)
    probe = make_pipeline(StandardScaler(), RidgeCV(multilabel.PENALTIES)).fit(*train)
    scores = probe.predict(queries)
    options = {"folder": "val", "train": "train", "by": "camera", "min_map": 0.7}
    result = run(project, "multilabel", options)
    assert result.status == "pass" and result.metrics["chance"] == pytest.approx(truth.mean())
    assert 1 > result.metrics["map"] == pytest.approx(average_precision_score(truth, scores))
    assert [each.score.value for each in result.slices] == pytest.approx(
        [average_precision_score(truth[half::2], scores[half::2]) for half in (0, 1)]
    )


def test_a_model_that_sees_nothing_fails_in_cross_validation(project):
    table("val", 60, 0)
    options = {"folder": "val", "teacher": "big", "min_retention": 0.6}
    assert run(project, "multilabel", options, teacher={"seed": 1}).status == "pass"
    result = run(project, "multilabel", options, student={"blind": 1.0}, teacher={"seed": 1})
    assert result.status == "fail" and result.evidence.examples
    with pytest.raises(vitcheck.SuiteError, match="use `multilabel`"):
        run(project, "knn", {"folder": "val"})


def test_each_images_value_is_the_jackknifes_also_among_ties():
    random = np.random.default_rng(0)
    truth, scores = random.random((25, 3)) < 0.4, random.integers(0, 6, (25, 3)).astype(float)
    whole = average_precision_score(truth, scores)
    without = np.array(
        [
            average_precision_score(np.delete(truth, i, 0), np.delete(scores, i, 0))
            for i in range(25)
        ]
    )
    found = multilabel.mean_average_precision(truth, scores)
    assert found.per_image == pytest.approx(whole + 24 * (without.mean() - without))


def test_slices_name_where_the_student_loses_most(project):
    """One camera's classes differ so little that a noisy student cannot tell them apart."""
    random, rows = np.random.default_rng(0), ["file,fault,camera"]
    for index in range(80):
        camera, fault = ("clear", "dim")[index % 2], index // 2 % 2
        colour = np.array([200, 60, 128] if camera == "clear" else [128, 128, 200])
        colour = colour + fault * np.array([-1, 1, 0]) * (140 if camera == "clear" else 3)
        data.save(Path(f"val/{index:02}.png"), colour + random.normal(0, 3, (32, 32, 3)))
        rows.append(f"{index:02}.png,{fault},{camera}")
    Path("val/labels.csv").write_text("\n".join(rows))
    options = {"folder": "val", "by": "camera", "teacher": "big", "min_accuracy": 0}
    result = run(project, "knn", options, student={"blind": 0.6}, teacher={})
    hits = list(result.scores["accuracy"].per_image.values())
    for half, found in enumerate(result.slices):
        interval = binomtest(int(sum(hits[half::2])), 40).proportion_ci(method="wilson")
        expected = [np.mean(hits[half::2]), *interval]
        assert [found.score.value, found.score.low, found.score.high] == pytest.approx(expected)
    assert result.slices[1].loss.low > 0 and "It loses most on camera dim" in result.message
