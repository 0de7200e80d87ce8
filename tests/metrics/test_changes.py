"""What changed between two models, on scenes where each change was planted."""

import numpy as np
import pytest
from simulated_detectors import by_pycocotools, scene, scorer_of

from vitcheck.inference.predictions import ClassMap
from vitcheck.metrics import changes
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.results.changes import Changes
from vitcheck.scoring import paired
from vitcheck.scoring.change_summary import sentences

SLOTS = [(50 * n, 10, 50 * n + 40, 50) for n in range(6)]
TRUTH = [(n % 2, *box) for n, box in enumerate(SLOTS)]
SOUND = [(n % 2, 0.9, *box) for n, box in enumerate(SLOTS)]
FAULTY = [
    (2, 0.9, *SLOTS[0]),  # misnamed
    (0, 0.01, *SLOTS[0]),
    (1, 0.9, 50, 35, 90, 75),  # badly placed
    (0, 0.2, *SLOTS[2]),  # unsure; the next is missed
    (0, 0.9, *SLOTS[4]),
    (0, 0.8, *SLOTS[4]),  # repeated
    (1, 0.9, *SLOTS[5]),
    (3, 0.9, 200, 200, 240, 240),  # invented
    (3, 0.1, 100, 200, 140, 240),
]


def detector(found, truth=TRUTH, **options):
    return scorer_of([(SOUND, truth), *[(found, truth)] * 9], **options)


def test_each_lost_object_has_its_fate():
    change = changes.of_boxes(detector(FAULTY), detector(SOUND[:5]))
    counts = change.objects
    assert (counts.found_by_reference, counts.lost, counts.gained) == (51, 36, 9)
    assert counts.fates == {"misnamed": 9, "misplaced": 9, "unsure": 9, "missed": 9}
    assert (counts.invented, counts.repeated) == (9, 9)
    assert [(x.true, x.predicted, x.count) for x in change.mixups] == [("cat", "bird", 9)]
    assert {each.name: each.lost for each in change.classes} == {"cat": 18, "dog": 18}
    assert change.worst_images == tuple("123456789")
    assert Changes.model_validate_json(change.model_dump_json()) == change
    assert sentences(change)[:2] == [
        "It lost 36 of 51 objects (9 misnamed, 9 badly placed, 9 with a confidence under 0.25 and "
        "9 missed), gained 9, invents 9 more and finds 9 more twice.",
        "It now takes 30% of the cat objects for bird.",
    ]


def test_a_model_against_itself_has_no_change():
    change = changes.of_boxes(detector(FAULTY), detector(FAULTY))
    rows = (*change.scores, *change.classes, *change.sizes)
    assert {(x.change.low, x.change.value, x.change.high) for x in rows} == {(0, 0, 0)}
    assert not change.worst_images and len(sentences(change)) == 1


def test_swapped_classes_are_named_as_such():
    swapped = [(1 - label, *rest) for label, *rest in SOUND]
    change = changes.of_boxes(detector(swapped), detector(SOUND))
    assert (change.objects.fates, change.objects.invented) == ({"misnamed": 54}, 0)
    assert sentences(change)[1] == "The classes cat and dog are swapped."


def test_the_class_that_lost_leads_and_changes_are_pycocotools():
    random = np.random.default_rng(0)
    old = [scene(random) for _ in range(60)]
    new = [([x for x in found if x[0] != 1 or x[1] > 0.8], truth) for found, truth in old]
    scorers = scorer_of(new), scorer_of(old)
    change = changes.of_boxes(*scorers)
    assert [each.name for each in change.classes if each.clearly_lower] == ["dog"]
    assert change.classes[0].name == "dog" and "dog" in sentences(change)[-1]
    expected = (by_pycocotools(new).stats - by_pycocotools(old).stats)[[0, 3, 4, 5]]
    assert [x.change.value for x in (change.scores[0], *change.sizes)] == pytest.approx(expected)
    own, theirs = (each.scores()["head_map"].per_image for each in scorers)
    half_width = paired.half_width([own[image] - theirs[image] for image in own])
    assert change.scores[0].change.high == pytest.approx(expected[0] + half_width)


def test_one_model_alone_is_held_to_the_truth():
    change = changes.of_boxes(detector(FAULTY))
    assert (change.basis, change.objects.found_by_reference, change.objects.lost) == (
        "alone",
        60,
        36,
    )
    assert sentences(change)[0].startswith("It finds 24 of 60 objects")


def test_without_labels_a_confidence_that_slips_under_the_line_is_no_loss():
    change = changes.of_boxes(detector(FAULTY, []), detector(SOUND, []), labelled=False)
    assert change.objects.fates == {"misnamed": 9, "misplaced": 9, "missed": 9}
    assert (change.basis, change.scores, change.objects.invented) == ("unlabelled", (), 9)
    faint = detector([(label, 0.1, *box) for label, _, *box in SOUND], [])
    change = changes.of_boxes(faint, detector(SOUND, []), labelled=False)
    assert "with a confidence under 0.125" in sentences(change)[0]


def segmenter(keys, labelled=True):
    scorer = MaskScorer({"sky": [0], "road": [1], "car": [2]})
    for image in range(6):
        truth = np.repeat([0, 1, 2], [10 + image, 10, 10 - image])[None].repeat(8, 0)
        scorer.add(str(image), ClassMap(np.array(keys)[truth]), truth if labelled else None)
    return scorer


@pytest.mark.parametrize("labelled", [True, False])
def test_masks_say_what_the_lost_pixels_became(labelled):
    sound = segmenter([0, 1, 2], labelled)
    change = changes.of_masks(segmenter([0, 1, 1], labelled), sound, labelled=labelled)
    assert [(x.true, x.predicted, x.count, x.share) for x in change.mixups] == [
        ("car", "road", 360, 1)
    ]
    assert [each.name for each in change.classes] == ["car", "road", "sky"]
    assert change.worst_images == tuple("012345")
    swapped = changes.of_masks(segmenter([2, 1, 0], labelled), sound, labelled=labelled)
    assert sentences(swapped)[0] == "The classes car and sky are swapped."
