"""The maps at strides 8 and 16 are those that each library itself gives to a detector's neck."""

from dataclasses import replace

import pytest
import timm
import torch
import torchvision
import transformers

from vitcheck.models import pyramid
from vitcheck.models.model import Model
from vitcheck.models.sources import ultralytics as source
from vitcheck.spec import ModelSpec, Recipe


@torch.no_grad()
def levels(module, features, shape=(64, 96)):
    images = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    with pyramid.Pyramid(shape).listen(module.eval().modules()) as watched:
        last = features(images)
    return images, watched.levels(last)


def assert_same(found, expected):
    assert [each.shape for each in found] == [each.shape for each in expected]
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("test_resnet", (64, 96)),
        ("test_resnet", (70, 100)),
        ("test_convnext", (70, 100)),
        ("test_efficientnet", (64, 96)),
        ("mobilenetv3_small_050", (64, 96)),
        ("regnetx_002", (64, 96)),
        ("pvt_v2_b0", (64, 96)),
    ],
)
def test_timm(name, shape):
    module = timm.create_model(name)
    images, found = levels(module, module.forward_features, shape)
    with torch.no_grad():
        expected = module.forward_intermediates(images, indices=3, intermediates_only=True)
    assert len(found) == 3
    assert_same(found[:2], expected[:2])


def test_torchvision():
    module = torchvision.models.shufflenet_v2_x0_5()
    stages = "stage2", "stage3", "conv5"
    body = torchvision.models._utils.IntermediateLayerGetter(module, {n: n for n in stages})
    images, found = levels(body, lambda images: body(images)["conv5"])
    assert_same(found, list(body(images).values()))


def test_a_resnet_of_transformers():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16] * 4, depths=[2] * 4)
    module = transformers.ResNetModel(config)
    images, found = levels(module, lambda images: module(images).last_hidden_state)
    assert_same(found, module(images, output_hidden_states=True).hidden_states[2:])


def test_a_swin_whose_stages_end_by_halving():
    config = transformers.SwinConfig(embed_dim=8, depths=[2] * 4, num_heads=[1] * 4, window_size=2)
    config.out_features = ["stage2", "stage3", "stage4"]
    module, seen = transformers.SwinBackbone(config), []
    for norm in module.hidden_states_norms.values():
        norm.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    _, found = levels(module, lambda images: module(images).feature_maps[-1])
    assert_same([each.flatten(2).mT for each in found[:2]], seen[:2])


@pytest.mark.parametrize("name", ["yolo11n.yaml", "yolov8n.yaml"])
def test_a_yolos_p3_and_p4(name):
    module = source._library().nn.tasks.DetectionModel(name, verbose=False)
    images, found = levels(module, lambda images: source.features(module, images))
    joined = [row[0][1] for row in module.yaml["head"] if row[2] == "Concat"]
    assert_same(found[:2], [module.model[: layer + 1](images) for layer in joined[1::-1]])


def test_a_vit_has_its_one_grid():
    module = timm.create_model("test_vit", img_size=(64, 96))
    _, found = levels(module, lambda x: module.forward_features(x)[:, 1:].mT.unflatten(2, (4, 6)))
    assert [each.shape[2:] for each in found] == [(4, 6)]


@torch.no_grad()
def test_a_detectors_own_neck_is_passed_over():
    module = source._library().nn.tasks.DetectionModel("yolo11n.yaml", verbose=False).eval()
    spec = ModelSpec("yolo", "ultralytics:yolo11n.yaml")
    alone, pixels = (
        source.adopt(module, spec),
        torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8),
    )
    whole = replace(alone, forward=source._whole_forward)
    found, expected = (
        next(Model(spec, network, Recipe(64), torch.device("cpu")).levels(pixels))
        for network in (whole, alone)
    )
    assert_same(found, expected)
