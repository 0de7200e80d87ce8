"""Inputs whose height and width differ."""

import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import vitcheck
from vitcheck.data import images
from vitcheck.errors import SuiteError
from vitcheck.spec import Recipe
from vitcheck.suite import make_suite


def spec_at(size):
    models = {"m": {"source": "timm:resnet18", "reference": True}}
    return make_suite({"size": size, "models": models}).models["m"]


@pytest.mark.parametrize("size", [[252, 336], (252, 336), "252x336", "252 X 336", ["252", "336"]])
def test_a_size_is_height_then_width(size):
    assert spec_at(size).shape == (252, 336)


@pytest.mark.parametrize("size", [224, "224", [224, 224], "224x224"])
def test_a_square_size_has_no_width_however_it_is_written(size):
    assert (spec_at(size).size, spec_at(size).width) == (224, None)


@pytest.mark.parametrize("size", ["x", "", "224x", [], [3, 224, 224], "64x4", 1.5, True, {"h": 64}])
def test_a_bad_size_is_named(size):
    with pytest.raises(SuiteError, match="the size must be"):
        spec_at(size)


@pytest.mark.parametrize("photo", [(400, 200), (200, 400), (400, 300)])
def test_a_crop_keeps_the_largest_centred_region_of_the_inputs_shape(photo):
    image = Image.fromarray(images.canary(400)).resize(photo)
    ours = images.render(image, images.View(Recipe(60, crop_fraction=1.0, width=80)))
    theirs = np.asarray(ImageOps.fit(image, (80, 60), Image.Resampling.BICUBIC))
    assert np.abs(ours.astype(int) - theirs).mean() < 0.5


def test_a_student_of_another_shape_is_shown_the_teachers_region():
    from types import SimpleNamespace

    from vitcheck.tasks import _patch_pairs as pairs

    y, x = np.indices((200, 250), dtype=np.uint8)
    coordinates = Image.fromarray(np.dstack([y, x, x]))
    teacher = SimpleNamespace(recipe=Recipe(96, width=192))
    seen = [
        images.render(coordinates, view)[[0, -1], [0, -1]].astype(int)
        for view in (images.View(teacher.recipe), pairs.teachers_region(Recipe(128), teacher))
    ]
    assert np.abs(seen[0] - seen[1]).max() <= 2


def test_the_canary_has_the_inputs_shape_and_differs_in_every_channel():
    pixels = images.canary(32, 7, 48)
    assert pixels.shape == (32, 48, 7)
    assert len({pixels[..., channel].tobytes() for channel in range(7)}) == 7


def test_goldens_pass_at_their_shape_and_name_a_change_of_width(project):
    project.write(size=[48, 80])
    assert project.cli("record", project.suite).code == 0
    ran = project.cli("run", project.suite, "--json", "out.json")
    assert ran.code == 0
    assert json.loads((project.root / "out.json").read_text())["models"][0]["width"] == 80
    project.write(size=[48, 64])
    ran = project.cli("run", project.suite)
    assert ran.code == 1
    assert "48x80" in ran.text
    assert "48x64" in ran.text


def test_a_model_agrees_with_itself_as_teacher(project):
    models = {"tiny": {"source": project.tiny}, "own": {"source": project.tiny, "reference": True}}
    checks = {"quality": {"teacher": "own"}}
    photos = str(project.photos(16))
    suite = project.write(size=[48, 96], models=models, checks=checks, images=photos)
    (result,) = vitcheck.record(suite).results
    assert result.metrics["content_cka"] == pytest.approx(1, abs=1e-3)


def test_the_zoomed_view_is_the_same_share_of_each_side():
    from vitcheck.tasks import quality

    top, left, share = quality.ZOOM
    levels = np.zeros((100, 200), np.uint8)
    levels[round(100 * (top + share / 2)) :, round(200 * (left + share / 2)) :] = 255
    zoomed = quality.zoomed_and_recoloured(Image.fromarray(levels).convert("RGB"))
    rows, columns = (np.asarray(zoomed)[..., 0] > 160).nonzero()
    assert (rows.min(), columns.min()) == (50, 100)


def read(source, **keys):
    from vitcheck.models.loading import open_model

    spec = make_suite({"models": {"m": {"source": source, "reference": True, **keys}}}).models["m"]
    with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
        assert not any("differs" in note for note in model.notes)
        return model.canary_input(model.recipe), model.canary


@pytest.mark.parametrize("kind", ["Dinov2Model", "ViTModel"])
def test_a_transformers_processors_own_shape_is_followed(tmp_path, kind):
    import families
    import transformers

    architecture = getattr(transformers, kind)
    fixed = {"image_size": [48, 80]} if kind == "ViTModel" else {}
    module = families.randomise(architecture(architecture.config_class(**families.VIT | fixed)))
    module.eval().save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 48, "width": 80}).save_pretrained(tmp_path)
    batch, outputs = read(f"hf:{tmp_path}")
    assert outputs.grid == (3, 5)
    torch.testing.assert_close(outputs.features, module(batch).last_hidden_state[:, 1:].detach())


def test_a_timm_model_built_for_another_shape_runs_at_it(tmp_path):
    timm = pytest.importorskip("timm")
    args = {"img_size": [48, 80], "depth": 1}
    module = timm.create_model("vit_tiny_patch16_224", **args).eval()
    torch.save(module.state_dict(), tmp_path / "a.pt")
    batch, outputs = read("timm:vit_tiny_patch16_224", args=args, checkpoint=str(tmp_path / "a.pt"))
    assert outputs.grid == (3, 5)
    torch.testing.assert_close(outputs.features, module.forward_features(batch)[:, 1:].detach())
