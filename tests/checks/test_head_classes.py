"""Which outputs of a detector or a segmenter stand for the data's classes."""

import pytest

from vitcheck.errors import UsageError
from vitcheck.tasks._head_classes import match_dense

COCO = {0: "N/A", 1: "person", 10: "traffic light", 12: "N/A", 17: "cat", 64: "potted plant"}


def unnamed(count, form=""):
    return {key: form.format(key) for key in range(count)}


def test_names_match_whatever_their_case_and_spacing():
    head = match_dense(["Traffic_Light", "pottedplant", "helmet", " Person"], COCO)
    assert [*head.outputs.items()] == [
        ("Traffic_Light", [10]),
        ("pottedplant", [64]),
        ("helmet", []),
        (" Person", [1]),
    ]
    assert (head.lacking, head.dropped, head.assumed) == (("helmet",), ("cat",), "")
    assert "'helmet'" in head.notes()[0] and "'cat'" in head.notes()[1]


@pytest.mark.parametrize(
    ("classes", "names", "outputs"),
    [
        (["car", "Car"], {0: "Car", 1: "car"}, [[1], [0]]),
        (["1", "2", "10"], {0: "1", 1: "10", 2: "2"}, [[0], [2], [1]]),
        (["crane", "tabby"], {0: "crane", 1: "tabby, tabby cat", 2: "crane"}, [[0, 2], [1]]),
    ],
)
def test_a_head_that_fits_by_name_needs_no_note(classes, names, outputs):
    head = match_dense(classes, names)
    assert ([*head.outputs.values()], head.notes()) == (outputs, [])


@pytest.mark.parametrize(
    ("classes", "names", "ids", "outputs"),
    [
        (["0", "2"], {0: "sky", 1: "road", 2: "car"}, None, [[0], [2]]),
        (["0", "1", "11"], {0: "sky", 1: "road"}, None, [[0], [1], []]),
        (["0", "255"], unnamed(2, "LABEL_{}"), None, [[0], [1]]),
        (["1", "2", "3"], unnamed(3, "{}"), None, [[0], [1], [2]]),
        (["cat", "dog"], unnamed(2, "class{}"), {"dog": 0, "cat": 1}, [[1], [0]]),
        (["cat", "dog"], unnamed(4), {"cat": 1, "dog": 3}, [[1], [3]]),
        (["cell"], unnamed(1), None, [[0]]),
    ],
)
def test_a_match_by_number_is_said(classes, names, ids, outputs):
    head = match_dense(classes, names, ids)
    assert [*head.outputs.values()] == outputs
    assert "by number" in head.notes()[0]


@pytest.mark.parametrize(
    ("classes", "names", "ids", "cause"),
    [
        (["RBC", "WBC"], COCO, {"RBC": 1, "WBC": 10}, "predicts 'person'.*has 'RBC', 'WBC'"),
        (["#804080", "0"], {0: "sky", 1: "road"}, None, "predicts 'sky'"),
        (["cat", "dog"], unnamed(80), {"cat": 0, "dog": 1}, "80 classes"),
        (["cat", "dog"], unnamed(2), None, "no numbers"),
        (["1", "2", "7"], unnamed(2), None, "numbered 1 to 7"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(classes, names, ids, cause):
    with pytest.raises(UsageError, match=cause):
        match_dense(classes, names, ids)
