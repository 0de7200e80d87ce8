from dataclasses import replace

import numpy as np
import pytest

from vitcheck.errors import ModelError
from vitcheck.inference.predictions import ClassMap, Objects, Probabilities
from vitcheck.metrics.agreement import AgreementCounter
from vitcheck.scoring import agreement_rule

NAMES = {0: "cat", 1: "dog", 2: "fox"}


def status_of(found):
    return agreement_rule.status(found.score, found.found)


def objects(confidences, classes=None, shift=0):
    """Squares of 40 px in a row."""
    boxes = np.float32([[100 * k, 0, 100 * k + 40, 40] for k in range(len(confidences))])
    classes = np.int64(classes or [0] * len(confidences))
    return Objects(
        boxes.reshape(-1, 4) + np.float32([shift, 0] * 2), np.float32(confidences), classes
    )


def odds(*values):
    return Probabilities(np.float32(values))


def agreement(pairs, names=NAMES, copy_names=NAMES, **options):
    counter = AgreementCounter(names, copy_names, **options)
    for number, (original, copy) in enumerate(pairs):
        counter.add(str(number), original, copy)
    return counter.result()


@pytest.mark.parametrize(
    "answer", [objects([0.9, 0.3, 0.1]), ClassMap(np.eye(9, dtype=int)), odds(0.5, 0.3, 0.2)]
)
def test_equal_answers_pass_on_two_images(answer):
    found = agreement([(answer, answer)] * 2)
    assert (found.score.value, found.score.low) == pytest.approx((1, 1))
    assert (found.lost, found.added, found.worst_classes, found.worst_images) == (0, 0, {}, ())
    assert status_of(found) == "pass"
    assert status_of(agreement([(answer, answer)])) == "error"


def test_an_object_is_lost_or_added_only_past_half_the_confidence():
    original, copy = objects([0.9, 0.3, 0.3, 0.13, 0.1]), objects([0.9, 0.13, 0.12, 0.3, 0.3])
    found = agreement([(original, copy)])
    assert (found.found, found.lost, found.added) == (3, 1, 1)


def test_near_misses_cancel_unless_they_go_one_way():
    above, below = objects([0.251]), objects([0.249])
    assert agreement([(above, below), (below, above)] * 5).score.value > 0.999
    dimmed = agreement([(above, below)] * 10)
    assert (dimmed.score.value, dimmed.lost) == (pytest.approx(0, abs=1e-9), 0)


@pytest.mark.parametrize(("kept", "status"), [(97, "pass"), (93, "error"), (88, "fail")])
def test_sure_objects_that_are_lost_cost_their_share(kept, status):
    original = objects([0.9] * 100)
    found = agreement([(original, original.take(np.arange(kept)))] * 3)
    assert (found.score.value, status_of(found)) == (pytest.approx(kept / 100), status)


def test_confidences_may_be_scaled_a_little_but_not_collapse():
    confidences = np.linspace(0.99, 0.3, 20)
    scaled, collapsed = (
        agreement([(objects(confidences), objects(changed))] * 3)
        for changed in (confidences * 0.9, np.round(confidences * 2) / 2)
    )
    assert scaled.score.value == pytest.approx(1)
    assert (collapsed.lost, status_of(collapsed)) == (0, "error")


def test_an_original_that_finds_nothing_gives_no_verdict():
    for pair in [(objects([0.1]), objects([0.1])), (objects([]), objects([0.9]))]:
        found = agreement([pair] * 9)
        assert (found.found, status_of(found)) == (0, "error")


def test_the_original_is_held_to_a_built_in_threshold():
    pairs = [(objects([0.9, 0.3]), objects([0.9]))] * 9
    assert agreement(pairs).lost == 9
    held = agreement(pairs, threshold=0.5)
    assert (held.confidence, held.found, held.score.value) == (0.5, 9, 1)


def test_a_threshold_does_not_excuse_a_copy_that_finds_nothing():
    assert agreement([(objects([0.3, 0.4]), objects([]))] * 9, threshold=0.25).score.value == 0


def test_duplicates_are_added_objects():
    original = objects([0.9])
    assert agreement([(original, original.take(np.array([0, 0, 0])))]).added == 2


def test_boxes_that_moved_or_are_not_finite_fail():
    for shift in (8, np.nan):
        assert status_of(agreement([(objects([0.9]), objects([0.9], shift=shift))] * 9)) == "fail"


def test_a_rare_class_of_objects_counts_as_much_as_a_common_one():
    original = objects([0.9] * 40, [0] * 39 + [2])
    found = agreement([(original, original.take(np.arange(39)))] * 50)
    assert (found.score.value, found.worst_classes) == (pytest.approx(0.5), {"fox": 0})


def test_masks_are_compared_where_they_lie_in_the_photo():
    wide = Objects(np.float32([[0, 0, 40, 40]]), np.float32([0.9]), np.int64([0]))
    left = np.broadcast_to(np.arange(28) < 14, (1, 28, 28))
    original = replace(wide, masks=left)
    assert agreement([(original, original)]).score.value == 1
    assert agreement([(original, replace(wide, masks=~left))]).score.value == 0
    assert agreement([(original, replace(wide, masks=left & False))]).score.value == 0


def test_keypoints_that_moved_or_went_unseen_fail():
    points = np.float32([[[10, 10, 0.9], [30, 30, 0.9], [0, 0, 0.1]]])
    original = replace(objects([0.9]), keypoints=points)

    def status(changed):
        return status_of(agreement([(original, replace(original, keypoints=changed))] * 5))

    assert status(points + np.float32([[0.1, 0, 0], [0, 0.1, 0], [30, 30, 0]])) == "pass"
    assert status(points[:, [1, 0, 2]]) == "fail"
    assert status(points * np.float32([1, 1, 0])) == "fail"


def test_a_small_class_of_pixels_that_vanishes_fails():
    original = np.zeros((100, 100), int)
    original[:3, :10] = 1
    found = agreement([(ClassMap(original), ClassMap(original * 0))] * 20)
    assert (status_of(found), next(iter(found.worst_classes))) == ("fail", "dog")


def test_near_tied_classes_may_swap():
    found = agreement([(odds(0.5, 0.495, 0.005), odds(0.495, 0.5, 0.005))] * 20)
    assert (found.lost, status_of(found)) == (0, "pass")


@pytest.mark.parametrize("copy", [odds(0.49, 0.51), odds(np.nan, np.nan)])
def test_an_unsure_classifier_does_not_excuse_other_answers(copy):
    found = agreement([(odds(0.51, 0.49), copy)] * 20)
    assert (found.lost, status_of(found)) == (20, "fail")


def test_a_few_images_cannot_clear_a_classifier_whose_probabilities_moved():
    pair = odds(0.9, 0.1, 0), odds(0.6, 0.4, 0)
    assert [status_of(agreement([pair] * count)) for count in (8, 200)] == ["error", "pass"]


@pytest.mark.parametrize(
    ("copy_names", "classes", "lost"),
    [
        ({0: "Dog", 1: "cat"}, [1, 0], 0),
        ({0: "dog", 1: "cat"}, [0, 1], 2),
        ({0: "", 1: ""}, [0, 1], 0),
        ({0: "LABEL_0", 1: "LABEL_1"}, [0, 1], 0),
        ({0: "background", 1: "cat", 2: "dog"}, [1, 2], 0),
        ({0: "background", 1: "cat", 2: "dog"}, [0, 2], 1),
    ],
)
def test_classes_are_matched_by_name_where_both_have_names(copy_names, classes, lost):
    pair = objects([0.9, 0.9], [0, 1]), objects([0.9, 0.9], classes)
    assert agreement([pair], copy_names=copy_names).lost == lost


def test_the_images_values_are_the_jackknifes():
    random = np.random.default_rng(0)
    pairs = [
        tuple(objects(random.random(6), [*random.integers(0, 3, 6)], shift) for shift in (0, 2))
        for _ in range(12)
    ]
    score = agreement(pairs).score
    without = np.array([agreement(pairs[:k] + pairs[k + 1 :]).score.value for k in range(12)])
    assert [*score.per_image.values()] == pytest.approx(
        score.value + 11 * (without.mean() - without)
    )
    assert score.low < score.value < score.high


def test_the_image_that_lost_most_comes_first():
    whole = objects([0.9] * 3)
    pairs = [(whole, whole.take(np.arange(kept))) for kept in (3, 2, 0)]
    assert agreement(pairs).worst_images == ("2", "1")


def test_answers_of_two_kinds_are_refused():
    with pytest.raises(ModelError, match="boxes"):
        agreement([(objects([0.9]), odds(1, 0))])
