"""`predictions:`: a results file's ids are tied to a data set's, or refused."""

import json

import numpy as np
import pytest
from PIL import Image
from small_yolos import load

from vitcheck.data.datasets import Box, DataSet, Sample, Target
from vitcheck.errors import ModelError
from vitcheck.inference.predictions import Photo

YOLO = {0: "ant", 1: "bee", 2: "cat"}
COCO = {1: "ant", 2: "bee", 5: "cat"}


def row(image=7, category=0, **keys):
    return {
        "image_id": image,
        "category_id": category,
        "bbox": [10, 5, 20, 30],
        "score": 0.9,
    } | keys


def yolos(category):
    return {"image_id": 7, "file_name": "007.png"} | row(category=category)


@pytest.fixture
def read(tmp_path):
    """Each of three images' classes by name, and the predictor."""

    def read(content, names=YOLO, ids=(None,) * 3, **keys):
        target = Target(boxes=tuple(Box(name, 0, 0, 1, 1) for name in YOLO.values()))
        paths = [tmp_path / name for name in ("007.png", "008.png", "dog.png")]
        for path in paths:
            Image.new("RGB", (40, 40)).save(path)
        samples = [
            Sample(path.name, path, target=target, file_id=own)
            for path, own in zip(paths, ids, strict=True)
        ]
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "found.json").write_text(text)
        predictor = load(f"predictions:{tmp_path / 'found.json'}", **keys).predictor
        format = "COCO" if ids[0] else "YOLO"
        predictor.bind(DataSet(format, "boxes", tuple(samples), class_names=names))
        found = predictor.predict([predictor.prepare(Photo(path, None)) for path in paths])
        return [[predictor.names[n] for n in own.classes] for own in found], predictor, found

    return read


def test_boxes_become_corners_with_the_most_confident_first(read):
    names, predictor, found = read([row(score=0.3, bbox=[0, 0, 4, 4]), row(category=2), row("dog")])
    assert names == [["cat", "ant"], [], ["ant"]] and predictor.library == ""
    np.testing.assert_equal(found[0].boxes, [[10, 5, 30, 35], [0, 0, 4, 4]])


def test_yolo_val_counts_classes_from_1(read):
    names, predictor, _ = read([yolos(1), yolos(2)])
    assert names[0] == ["ant", "bee"] and predictor.library == "ultralytics"
    assert read([yolos(3)], COCO, (1, 2, 3))[0][0] == ["cat"]


def test_a_coco_set_is_read_by_its_own_ids(read):
    assert read([row(2, 1), row(3, 2)], COCO, (1, 2, 3))[0] == [[], ["ant"], ["bee"]]
    more = read([row(1, 5), row(1, 90)], COCO, (1, 2, 3), args={"classes": "data"})
    assert more[0][0] == ["cat", ""]


def test_a_file_may_name_its_own_images_and_classes(read):
    content = {
        "images": [{"id": 1, "file_name": "C:\\photos\\dog.png"}],
        "categories": [{"id": 4, "name": "bee"}],
        "annotations": [row(1, 4)],
    }
    assert read(content)[0] == [[], [], ["bee"]]


def test_what_is_ambiguous_is_settled_by_args_or_labels(read):
    with pytest.raises(ModelError, match=r"from_0.*from_1"):
        read([row(category=1)])
    assert read([row(category=1)], args={"classes": "from_1"})[0][0] == ["ant"]
    with pytest.raises(ModelError, match="fit both"):
        read([row(7, 1)], COCO, (8, 7, 9))
    assert read([row(7, 1)], COCO, (8, 7, 9), args={"images": "id"})[0] == [[], ["ant"], []]
    with pytest.raises(ModelError, match="does not number its classes"):
        read([row()], {})
    assert read([row()], {}, labels=("bee", "ant"))[0][0] == ["bee"]


@pytest.mark.parametrize(("lowest", "threshold"), [(0.00103, 0), (0.1004, 0.1), (0.8, 0.25)])
def test_the_lowest_score_shows_a_threshold_up_to_the_usual_one(read, lowest, threshold):
    assert read([row(), row(score=lowest)])[1].threshold == threshold


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps([row()])[:-9], "not valid JSON"),
        ({"mAP": 0.4}, "no COCO results file"),
        ([row(), 3], "detection 2: it is no object"),
        ([row(score=90)], "`score`"),
        ([row(score=float("nan"))], "`score`"),
        ([row(bbox=[1, 2, 3])], "`bbox`"),
        ([row(bbox=[9, 9, -3, 4])], "`bbox`"),
        ([row(bbox=[0.1, 0.1, 0.5, 0.5])], "fractions"),
        ([row(bbox=[20, 20, 35, 35])], "outside their images"),
        ([row(99)], "are not those to score"),
        ([row(number) for number in range(8)], "are not those to score"),
        ([row(category=17)], "do not fit the classes"),
        ([row(7), row("007.png")], "could both be"),
    ],
)
def test_a_file_that_would_score_0_for_another_reason_is_an_error(read, content, words):
    with pytest.raises(ModelError, match=words):
        read(content)


def test_an_empty_file_finds_nothing_and_no_file_has_tensors(read, tmp_path):
    assert read([])[0] == [[], [], []]
    model = load(f"predictions:{tmp_path / 'found.json'}")
    assert not model.network.tensors and model.parameters is None
    with pytest.raises(ModelError, match="no model to run"):
        _ = model.canary
