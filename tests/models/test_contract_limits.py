"""What a source says when it cannot follow its library, and which old goldens it calls stale."""

import json

import families
import pytest
import timm
import torch
import torchvision
import transformers
from test_contract import load, noise

from vitcheck.errors import ModelError
from vitcheck.models.network import grid_of
from vitcheck.models.sources import _recipes

SATELLITE = ((0.430, 0.411, 0.296), (0.213, 0.156, 0.143))


def save(folder, kind="Dinov2Model", **config):
    architecture = getattr(transformers, kind)
    module = families.randomise(architecture(architecture.config_class(**families.VIT | config)))
    module.save_pretrained(folder)
    return module


def differences(model):
    return " ".join(note for note in model.notes if "preprocessing differs" in note)


@pytest.mark.parametrize(
    ("processor", "settings", "named"),
    [
        ("ViT", {"do_resize": False}, "do_resize: false"),
        ("Bit", {"crop_size": {"height": 64, "width": 96}}, "a crop_size that is not square"),
        ("MobileViT", families.CROP | {"size": {"shortest_edge": 48}}, "crop_size above"),
        ("DPT", families.SQUASH | {"keep_aspect_ratio": True}, "keep_aspect_ratio"),
    ],
)
def test_a_processor_setting_that_is_not_followed_is_named(tmp_path, processor, settings, named):
    save(tmp_path)
    getattr(transformers, f"{processor}ImageProcessor")(**settings).save_pretrained(tmp_path)
    assert named in differences(load(f"hf:{tmp_path}"))


@pytest.mark.parametrize("size", [64, 224, 518])
@pytest.mark.parametrize("resample", [0, 2, 3])
def test_the_test_picture_tells_one_filter_from_another(size, resample):
    processor = transformers.ViTImageProcessor(
        size={"height": size, "width": size}, resample=resample
    )
    theirs = processor(_recipes.picture(), return_tensors="pt").pixel_values[0]
    equal = [
        number
        for number, name in {0: "nearest", 2: "bilinear", 3: "bicubic"}.items()
        if not _recipes.difference(
            _recipes.Recipe(size, "squash", 1.0, "floor", name, (0.5,) * 3, (0.5,) * 3), theirs
        )
    ]
    assert equal == [resample]


def test_a_timm_setting_that_is_not_followed_is_named():
    module = timm.create_model("test_resnet", pretrained_cfg_overlay={"crop_mode": "border"})
    assert "crop_mode: border" in differences(load("timm:test_resnet", module=module))


def test_the_recipe_in_processor_config_is_read(tmp_path):
    save(tmp_path)
    processor = transformers.ViTImageProcessor(**families.SQUASH, image_mean=[0.1, 0.2, 0.3])
    shared = {"image_processor": json.loads(processor.to_json_string())}
    (tmp_path / "processor_config.json").write_text(json.dumps(shared))
    model = load(f"hf:{tmp_path}")
    assert (model.recipe.size, model.recipe.mean, model.notes) == (64, (0.1, 0.2, 0.3), ())


def test_a_timm_model_inside_transformers_has_timms_recipe(tmp_path):
    published = timm.get_pretrained_cfg("test_vit").to_dict()
    config = transformers.TimmWrapperConfig(architecture="test_vit", pretrained_cfg=published)
    module = families.randomise(transformers.TimmWrapperForImageClassification(config))
    module.save_pretrained(tmp_path)
    model = load(f"hf:{tmp_path}")
    assert (model.recipe.size, model.recipe.mean) == (160, published["mean"])
    batch = noise(160, 160)
    torch.testing.assert_close(model.forward(batch, "fp32").logits, module(batch).logits)


def test_lightlys_satellite_weights_have_their_own_mean_and_std(tmp_path):
    family = families.LIGHTLY["dinov3"](tmp_path)
    keys = family.keys | {"args": {"patch_size": 16, "weights": "dinov3_sat493m.pth"}}
    recipe = load(family.source, **keys).recipe
    assert (recipe.mean, recipe.std) == SATELLITE


@pytest.mark.parametrize("name", ["timm/test_resnet", "torchvision/shufflenet_v2_x0_5"])
def test_lightly_refuses_random_weights(name):
    with pytest.raises(ModelError, match=f"random weights.*{name.replace('/', ':')}"):
        load(f"lightly:{name}")


def test_an_untrained_model_that_was_asked_for_says_so():
    assert "random" in " ".join(load("lightly:dinov3/vitt16-notpretrained").notes)


@pytest.mark.hub
def test_timm_args_that_add_untrained_blocks_are_refused():
    with pytest.raises(ModelError, match="would be random"):
        load("timm:resnet18.a1_in1k", args={"num_classes": 0, "layers": (2, 2, 2, 3)})


def test_googlenet_loads_with_or_without_its_auxiliary_heads(tmp_path):
    module = families.randomise(torchvision.models.googlenet(**families.RENORMALISED))
    model = load("torchvision:googlenet", **families.checkpoint(module, tmp_path))
    batch = noise(64, 64)
    torch.testing.assert_close(model.forward(batch, "fp32").logits, module(batch))


def test_sources_know_their_input_channels(tmp_path):
    save(tmp_path, num_channels=4)
    families.export(families.Tokens(4), tmp_path / "model.onnx")
    resnet = timm.create_model("test_resnet", in_chans=4)
    weights = families.checkpoint(resnet, tmp_path)
    four = {"bands": (0, 1, 2, 3), "mean": (0.5,) * 4, "std": (0.5,) * 4}
    for source, keys in {
        f"hf:{tmp_path}": {},
        f"onnx:{tmp_path / 'model.onnx'}": {},
        "timm:test_resnet": {"args": {"in_chans": 4}, **weights},
        "lightly:timm/test_resnet": weights,
    }.items():
        model = load(source, preprocess=four, size=64, **keys)
        assert model.network.channels == 4
        assert model.forward(torch.ones(1, 4, 64, 64), "fp32").features is not None


@pytest.mark.parametrize(
    ("tokens", "pixels", "grid"),
    [
        (18 * 24 + 5, (252, 336), (18, 24)),
        (14 * 21 + 1, (224, 336), (14, 21)),
        (8 * 11, (252, 336), (8, 11)),
        (7 * 10 + 1, (252, 336), (7, 10)),
    ],
)
def test_the_grid_of_a_wide_image_is_found_without_the_patch_size(tokens, pixels, grid):
    assert grid_of(tokens, torch.empty(0, 3, *pixels)) == grid
