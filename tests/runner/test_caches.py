"""What is kept between runs saves work, and never hides a change."""

import errno
import os
from pathlib import Path

import labelled_data
import numpy as np
import pytest
import tiny
from PIL import Image
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.data import images
from vitcheck.models.loading import open_model
from vitcheck.runner import SharedInputs, rendering
from vitcheck.spec import Recipe
from vitcheck.tasks.quality import zoomed_and_recoloured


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
        checks={
            "knn": {"folder": "../val", "min_accuracy": 0.1},
            "teacher": {"model": "big", **AGREEMENT},
        },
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

        suite = project.write(models=models, checks={"teacher": {"model": "big", **AGREEMENT}})
        with tiny.nn.modules.module.register_module_forward_hook(count):
            [result] = vitcheck.run(suite).reference_results
        return result.metrics, len(passes)

    run(1)
    first, again = run(2), run(2)
    assert again == (first[0], first[1] - 1) and first[0] != run(1)[0]


def taught(project, teacher=None, **keys):
    """A suite whose student is a copy of its teacher, so that it must pass."""
    big = {"source": project.tiny, "reference": True} | (teacher or {})
    models = {"tiny": {"source": project.tiny}, "big": big}
    checks = {"teacher": {"model": "big", "min_content_cka": 0.99, **AGREEMENT}}
    return project.write(models=models, checks=checks, **keys)


def test_a_teacher_runs_again_after_a_repair_that_shows_only_in_a_batch(project, cache):
    code, file = Path(tiny.__file__).read_text(), project.root / "teacher.py"
    project.photos(8)
    suite = taught(project, {"source": f"python:{file.as_posix()}:build"}, images=["../photos"])
    file.write_text(code.replace("self.embed(images)", "self.embed(images.flip(0))"))
    assert [result.status for result in vitcheck.run(suite).results] == ["fail"]
    file.write_text(code)
    assert [result.status for result in vitcheck.run(suite).results] == ["pass"]


def test_a_read_only_cache_is_used(project, cache, decoded, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    vitcheck.run(suite := taught(project, images=[str(large())]))
    decoded.clear()
    monkeypatch.setattr(os, "utime", refuse)
    assert vitcheck.run(suite).ok and not decoded


def test_a_cache_of_no_size_is_not_read(project, cache, decoded, monkeypatch):
    vitcheck.record(project.write(images=[str(large())]))
    decoded.clear()
    monkeypatch.setenv("VITCHECK_CACHE_MB", "0")
    assert vitcheck.run(project.suite).ok and len(decoded) == 1


def test_only_the_caches_own_files_are_evicted(project, cache, monkeypatch):
    vitcheck.run(suite := taught(project))
    (cache / "last.ckpt").write_bytes(b"weights")
    (cache / "logs").mkdir()
    monkeypatch.setenv("VITCHECK_CACHE_MB", "0")
    vitcheck.run(suite)
    assert {file.name for file in cache.iterdir()} == {"last.ckpt", "logs"}


def test_a_teacher_may_take_one_image_at_a_time(project, cache):
    code, file = Path(tiny.__file__).read_text(), project.root / "teacher.py"
    file.write_text(code.replace("self.embed(images)", "self.embed(images.view(1, 3, 64, 64))"))
    suite = taught(project, {"source": f"python:{file.as_posix()}:build"})
    assert vitcheck.run(suite, batch_size=1).ok
