"""torchvision's whole models give the answers of their own transforms and decoding."""

import families
import pytest
import torch
from answers import PHOTOS, assert_same_map, assert_same_objects, balance, load, predict
from torchvision import models
from torchvision.transforms.functional import to_tensor

from vitcheck.errors import ModelError, NotFiniteError

FASTER = "fasterrcnn_mobilenet_v3_large_320_fpn"
DETECTION = ("boxes", "scores", "labels")
SMALL = {"min_size": 64, "max_size": 96}
FEW = SMALL | {"rpn_post_nms_top_n_test": 10}


def save(name, folder, **args):
    module = families.randomise(models.get_model(name, weights_backbone=None, **args))
    return module, {"args": args, **families.checkpoint(module, folder)}


@pytest.fixture(scope="module")
def faster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faster")
    module, keys = save(FASTER, folder, num_classes=3, box_score_thresh=0.9, **FEW)
    module.roi_heads.score_thresh = 0.001
    return module, keys


def test_a_detector_gives_its_objects_below_its_own_threshold_too(faster):
    module, keys = faster
    model = load(f"torchvision:{FASTER}", **keys)
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        assert_same_objects(ours, *map(module([to_tensor(photo)])[0].get, DETECTION))
        assert ours.confidences.min() < 0.9
    assert model.predictor.names == {1: "", 2: ""}
    assert model.network.module.roi_heads.score_thresh == 0.9


def test_labels_may_name_the_background_or_leave_it_out(faster):
    def names(*labels):
        return load(f"torchvision:{FASTER}", labels=labels, **faster[1]).predictor.names

    assert names("cat", "cup") == {1: "cat", 2: "cup"}
    assert names("none", "cat", "cup") == {0: "none", 1: "cat", 2: "cup"}
    with pytest.raises(ModelError, match="4 names"):
        names(*"abcd")


def test_a_one_stage_detector_has_the_names_of_its_published_weights(tmp_path):
    module, keys = save(name := "ssdlite320_mobilenet_v3_large", tmp_path, topk_candidates=3)
    model = load(f"torchvision:{name}", **keys)
    [ours] = predict(model, PHOTOS[:1])
    assert_same_objects(ours, *map(module([to_tensor(PHOTOS[0])])[0].get, DETECTION))
    names = model.predictor.names
    assert (min(names), names[1], names[12], names[90]) == (1, "person", "", "toothbrush")


def test_a_head_of_nan_is_not_taken_for_one_that_finds_nothing(faster):
    model = load(f"torchvision:{FASTER}", **faster[1])
    model.network.module.roi_heads.box_predictor.cls_score.bias.data[0] = torch.nan
    with pytest.raises(NotFiniteError):
        predict(model)


def test_a_segmenter_gives_the_map_of_its_published_transform(tmp_path):
    module, _ = save(name := "lraspp_mobilenet_v3_large", tmp_path)
    transform = models.get_model_weights(name).DEFAULT.transforms(resize_size=64)
    balance(module.classifier.low_classifier, lambda: module(transform(PHOTOS[0])[None]))
    balance(module.classifier.high_classifier, lambda: module(transform(PHOTOS[0])[None]))
    model = load(f"torchvision:{name}", size=64, **families.checkpoint(module, tmp_path))
    for photo, ours in zip(PHOTOS, predict(model), strict=True):
        logits = module(transform(photo)[None])["out"]
        logits = torch.nn.functional.interpolate(logits, photo.size[::-1], mode="bilinear")
        assert_same_map(ours, logits[0].argmax(0), 0.999)
    assert (model.predictor.names[0], model.predictor.names[8]) == ("background", "cat")
