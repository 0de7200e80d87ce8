"""A `python:` factory's boxes and maps, and any source's classifier."""

import families
import numpy as np
import pytest
import timm
import torch
from answers import PHOTOS, load, predict
from conftest import TINY

from vitcheck.errors import ModelError

HERE = f"python:{__file__}"


class Fixed(torch.nn.Module):
    """Its objects are the input's right half and its top left quarter."""

    def __init__(self, form):
        super().__init__()
        self.form = form

    def forward(self, images):
        count, _, height, width = images.shape
        if self.form == "map":
            right = torch.tensor([[-1.0, 1.0]]).expand(count, 1, 2, 2)
            return {"logits": torch.cat([0 * right, right - 9, right], 1)}
        boxes = torch.tensor([[0, 0, width / 2, height / 2], [width / 2, 0, width, height]])
        found = {"boxes": boxes, "scores": torch.tensor([0.2, 0.9]), "labels": torch.tensor([0, 2])}
        if self.form == "batched":
            return {name: value.expand(count, *value.shape) for name, value in found.items()}
        return [found] * count


@pytest.mark.parametrize("form", ["list", "batched"])
def test_a_factorys_boxes_are_moved_to_the_photos_pixels(form):
    model = load(f"{HERE}:Fixed", args={"form": form}, labels=("a", "b", "c"), size=32)
    wide, tall = predict(model)
    np.testing.assert_allclose(wide.boxes, [[60, 0, 120, 80], [0, 0, 60, 40]], atol=1e-4)
    np.testing.assert_allclose(tall.boxes, [[35, 0, 70, 100], [0, 0, 35, 50]], atol=1e-4)
    assert [model.predictor.names[number] for number in wide.classes] == ["c", "a"]


def test_a_detector_with_too_few_names_asks_for_them():
    with pytest.raises(ModelError, match=r"class 2.*`labels`"):
        predict(load(f"{HERE}:Fixed", args={"form": "list"}, labels=("a", "b")))


def test_a_factorys_logits_for_each_pixel_are_a_class_map():
    model = load(f"{HERE}:Fixed", args={"form": "map"}, size=32)
    assert (model.predictor.kind, len(model.predictor.names)) == ("masks", 3)
    np.testing.assert_array_equal(predict(model)[0].classes, [[0] * 60 + [2] * 60] * 80)


def test_a_backbone_gives_no_predictions():
    assert load(TINY, args={"head": False}, size=32).predictor is None


@pytest.fixture(scope="module")
def classifier():
    return families.randomise(timm.create_model("test_resnet", num_classes=3))


def test_any_sources_classifier_gives_its_librarys_probabilities(classifier, tmp_path):
    keys = families.checkpoint(classifier, tmp_path)
    model = load("timm:test_resnet", labels=("a", "b", "c"), **keys)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(classifier))
    theirs = classifier(torch.stack([transform(photo) for photo in PHOTOS])).softmax(1)
    ours = np.stack([each.values for each in predict(model)])
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)
    assert model.predictor.names == {0: "a", 1: "b", 2: "c"}


def test_the_untrained_head_of_a_distilled_backbone_is_no_classifier(classifier, tmp_path):
    torch.save(classifier.state_dict(), file := tmp_path / "exported_last.pt")
    assert load("timm:test_resnet", checkpoint=file).predictor is None
