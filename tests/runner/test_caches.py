"""What is kept between runs saves work, and never hides a change."""

import os
from pathlib import Path

import labelled_data
import numpy as np
import pytest
import tiny
from PIL import Image

import vitcheck
from vitcheck.checks.quality import zoomed_and_recoloured
from vitcheck.core.spec import Recipe
from vitcheck.data import images
from vitcheck.models.loading import open_model
from vitcheck.runner import SharedInputs, rendering


@pytest.fixture
def cache(project, monkeypatch):
    monkeypatch.setenv("VITCHECK_CACHE", str(project.root / "cache"))
    return project.root / "cache" / "outputs"


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded."""
    paths, read = [], images.read
    monkeypatch.setattr(images, "read", lambda path, *a: paths.append(path) or read(path, *a))
    return paths


def large(seed=0):
    """Whatever the seed, a file of the same size and date."""
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (300, 400, 3), np.uint8)).save(
        path := Path("large.bmp").absolute()
    )
    os.utime(path, (0, 0))
    return path


def test_a_large_file_is_decoded_again_only_after_a_change(project, cache, decoded, monkeypatch):
    def run():
        decoded.clear()
        return {result.status for result in vitcheck.run(project.suite).results}, len(decoded)

    vitcheck.record(project.write(images=[str(large())]))
    assert run() == ({"pass"}, 0)
    large(seed=1)
    assert run() == ({"stale"}, 1)
    project.write({"preprocess": {"interpolation": "nearest"}}, images=[str(large())])
    assert run() == ({"fail"}, 1)
    project.write(images=[str(large())])
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert run() == ({"pass"}, 1)
    monkeypatch.setattr(rendering, "_decoders", lambda: "another Pillow")
    assert run() == ({"pass"}, 1)


@pytest.mark.parametrize("bands", [None, (2, 0, 1, 1)])
def test_cached_and_shared_resizes_give_the_same_pixels(project, cache, bands):
    with open_model(vitcheck.load_suite(project.write()).models["tiny"], "cpu") as model:
        count = len(bands or "RGB")
        model.recipe = Recipe(64, bands=bands, mean=(0.5,) * count, std=(0.5,) * count)
        views = [model.view, model.whole_view, images.View(model.recipe, zoomed_and_recoloured)]
        photo = images.read(large(), model.recipe)
        for _ in range(2):
            rendered = SharedInputs().render(model, large(), views)
            assert (rendered.digest, rendered.size) == (photo.digest, (400, 300))
            assert all((rendered.views[view] == model.pixels(photo, view)).all() for view in views)


def test_knn_keeps_only_its_teachers_summary(project, cache, monkeypatch):
    labelled_data.classes(Path("val"))
    big = {"source": project.tiny, "args": {"patch": 2}, "reference": True}
    suite = project.write(
        images=["../val"],
        models={"tiny": {"source": project.tiny}, "big": big},
        checks={"knn": {"folder": "../val", "min_accuracy": 0.1}, "teacher": {"model": "big"}},
    )
    [alone] = vitcheck.run(suite, k="knn").results
    patches = 32 * 32 * 48 * 4
    assert max(file.stat().st_size for file in cache.iterdir()) < patches / 4
    both = {result.check: result for result in vitcheck.run(suite).results}
    assert max(file.stat().st_size for file in cache.iterdir()) > patches
    assert both["teacher"].status != "error" and "teacher_accuracy" in alone.metrics
    assert both["knn"].metrics == alone.metrics == vitcheck.run(suite, k="knn").results[0].metrics


def test_starting_weights_run_once_until_they_change(project, cache):
    def run(seed):
        models = {
            "tiny": {"source": project.tiny, "started_from": "start"},
            "start": {"source": project.tiny, "args": {"seed": seed}, "reference": True},
            "big": {"source": project.tiny, "args": {"seed": 9}, "reference": True},
        }
        passes = []

        def count(module, *_):
            passes.extend([1] * (type(module).__name__ == tiny.Tiny.__name__))

        suite = project.write(models=models, checks={"teacher": {"model": "big"}})
        with tiny.nn.modules.module.register_module_forward_hook(count):
            [result] = vitcheck.run(suite).reference_results
        return result.metrics, len(passes)

    run(1)
    first, again = run(2), run(2)
    assert again == (first[0], first[1] - 1) and first[0] != run(1)[0]
