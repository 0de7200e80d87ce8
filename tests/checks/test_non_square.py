"""Inputs whose height and width differ."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from vitcheck.core.spec import Recipe
from vitcheck.data import images
from vitcheck.errors import SuiteError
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

    from vitcheck.checks.support import pairs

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
