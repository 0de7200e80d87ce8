"""A checkpoint's own shapes decide what its source leaves open."""

import families
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from vitcheck.errors import CheckpointError, ModelError
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

BATCH = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def load(tmp_path):
    def load(source, saved, **keys):
        torch.save(saved, file := tmp_path / "weights.pt")
        with open_model(ModelSpec("m", source, checkpoint=file, **keys), torch.device("cpu")) as it:
            return it

    with torch.no_grad():
        yield load


def resnet(**args):
    return families.randomise(torchvision.models.resnet18(**args))


def last_map(module, batch=BATCH):
    return families.patches(nn.Sequential(*list(module.children())[:-2])(batch))


def said(model):
    return " ".join(model.notes)


@pytest.mark.parametrize("source", ["timm:resnet18", "torchvision:resnet18"])
class TestResNets:
    def test_the_number_of_classes(self, load, source):
        theirs = resnet(num_classes=10)
        model = load(source, theirs.state_dict())
        torch.testing.assert_close(model.forward(BATCH, "fp32").logits, theirs(BATCH))
        assert "a head of 10 classes" in said(model) and model.labels(10) is None

    def test_what_args_state_is_not_overruled(self, load, source):
        with pytest.raises(CheckpointError, match="classes is 10 in the file and 7 in the model"):
            load(source, resnet(num_classes=10).state_dict(), args={"num_classes": 7})

    def test_a_backbone_inside_a_larger_model(self, load, source):
        theirs = resnet()
        state = {f"backbone.{k}": v for k, v in theirs.state_dict().items() if k[:2] != "fc"}
        model = load(source, {"state_dict": state | {"projection_head.weight": torch.ones(4, 512)}})
        outputs = model.forward(BATCH, "fp32")
        torch.testing.assert_close(outputs.features, last_map(theirs))
        assert outputs.logits is None and "no classifier head" in said(model)

    def test_numbered_layers(self, load, source):
        theirs = resnet()
        model = load(source, nn.Sequential(*list(theirs.children())[:-1]).state_dict())
        torch.testing.assert_close(model.forward(BATCH, "fp32").features, last_map(theirs))
        assert "matched by order and shape" in said(model)

    def test_the_channels(self, load, source):
        theirs, batch = resnet(), torch.cat([BATCH, BATCH[:, :1]], 1)
        theirs.conv1 = nn.Conv2d(4, 64, 7, 2, 3, bias=False)
        with pytest.raises(ModelError, match="takes 4 input channels, not 3"):
            load(source, theirs.state_dict())
        bands = {"bands": (0, 1, 2, 3), "mean": (0.5,) * 4, "std": (0.5,) * 4}
        model = load(source, theirs.state_dict(), preprocess=bands)
        torch.testing.assert_close(model.forward(batch, "fp32").logits, theirs(batch))

    @pytest.mark.parametrize("lost", ["fc.bias", "layer4.1.conv2.weight", "layer4."])
    def test_any_other_missing_weight_is_an_error(self, load, source, lost):
        state = {k: v for k, v in resnet(num_classes=3).state_dict().items() if lost not in k}
        with pytest.raises(CheckpointError, match=f"missing: {lost}"):
            load(source, state)

    def test_a_teacher_never_stands_in_for_a_student_of_other_classes(self, load, source):
        both = {"student": resnet(num_classes=10).state_dict(), "teacher": resnet().state_dict()}
        with pytest.raises(CheckpointError, match="holds 2 networks"):
            load(source, both)


def test_a_detectors_backbone_is_found(load):
    theirs = resnet()
    backbone = torchvision.models.detection.backbone_utils._resnet_fpn_extractor(theirs, 5)
    detector = torchvision.models.detection.FCOS(backbone, 3)
    features = load("torchvision:resnet18", detector.state_dict()).forward(BATCH, "fp32").features
    torch.testing.assert_close(features, last_map(theirs))


def test_the_size_that_a_vit_was_trained_at(load):
    theirs = families.randomise(timm.create_model("test_vit", img_size=64, num_classes=4))
    model = load("timm:test_vit", theirs.state_dict())
    torch.testing.assert_close(model.forward(BATCH, "fp32").logits, theirs(BATCH))
    assert model.recipe.size == 64 and "a size of 64 px" in said(model)


def test_a_transformers_classifier(load, tmp_path):
    def build(**changes):
        config = transformers.ViTConfig(**families.VIT | changes)
        return families.randomise(transformers.ViTForImageClassification(config))

    build(image_size=32, num_labels=5).save_pretrained(tmp_path / "published")
    theirs, source = build(num_labels=3), f"hf:{tmp_path / 'published'}"
    model = load(source, theirs.state_dict())
    torch.testing.assert_close(model.forward(BATCH, "fp32").logits, theirs(BATCH).logits)
    outputs = load(source, theirs.vit.state_dict()).forward(BATCH, "fp32")
    torch.testing.assert_close(outputs.features, theirs.vit(BATCH).last_hidden_state[:, 1:])
    assert outputs.logits is None


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantised_model_is_named_as_such(load):
    module = torch.ao.quantization.quantize_dynamic(timm.create_model("test_vit"), {nn.Linear})
    with pytest.raises(CheckpointError, match=r"holds a quantised model.* python: source"):
        load("timm:test_vit", module.state_dict())
