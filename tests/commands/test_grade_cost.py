"""What `grade` spares itself, counted in loads and passes. Times are for `benchmarks/`."""

import functools
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from PIL import Image

import vitcheck
from vitcheck.commands.grade import timing
from vitcheck.data import images
from vitcheck.features.known_models import recalled
from vitcheck.models import hub, loading, untrained
from vitcheck.spec import ModelSpec

SMALL = "test_resnet.r160_in1k"
TEACHER = "timm:resnet18.a1_in1k"


@pytest.fixture
def loaded(project, monkeypatch):
    """The names of the models that have been loaded, with a cache of this test's own."""
    monkeypatch.setenv("VITCHECK_CACHE", str(project.root / "cache"))
    names, load = [], loading._load
    monkeypatch.setattr(
        loading, "_load", lambda spec, *a: names.append(spec.name) or load(spec, *a)
    )
    project.photos(42)
    return names


def save(name, seed, **arguments):
    torch.manual_seed(seed)
    torch.save(timm.create_model(SMALL, **arguments).state_dict(), name)
    return f"timm:{SMALL}={name}"


def grade(*students, teacher=TEACHER, **keys):
    return vitcheck.grade(students, teacher=teacher, images="photos", size=48, **keys)


@pytest.mark.hub
def test_a_second_grade_loads_only_its_new_student_and_gives_the_same(loaded, monkeypatch):
    start, new = save("start.pt", 0), save("b.pt", 2)
    first = grade(save("a.pt", 1), start=start)
    assert {"teacher", "starting weights", "untrained"} <= set(loaded)
    loaded.clear()
    with monkeypatch.context() as patch:
        patch.setattr(timing, "in_turn", None)
        second = grade(new, start=start)
    assert set(loaded) == {second.graded[0].model}
    assert second.scorecard[0].seconds_per_image == first.scorecard[0].seconds_per_image > 0
    monkeypatch.setenv("VITCHECK_CACHE_MB", "0")
    times = {"seconds_per_image", "timing_noise"}
    for cached, fresh in zip(second.scorecard, grade(new, start=start).scorecard, strict=True):
        assert cached.model_dump(exclude=times) == fresh.model_dump(exclude=times)


def test_a_known_reference_loads_again_for_new_weights_images_or_architecture(project, loaded):
    def reloaded(student):
        loaded.clear()
        report = grade(student, teacher=f"timm:{SMALL}=teacher.pt")
        assert all(card.scores for card in report.scorecard)
        return {"teacher", "untrained"}.intersection(loaded)

    student = save("a.pt", 1)
    save("teacher.pt", 0)
    assert (reloaded(student), reloaded(student)) == ({"teacher", "untrained"}, set())
    save("teacher.pt", 2)
    assert reloaded(student) == {"teacher"}
    assert "untrained" in reloaded(save("a.pt", 1, num_classes=3))
    Image.open(images.sample_path("coffee")).rotate(90).save("photos/new.png")
    assert reloaded(student) == {"teacher", "untrained"}


@pytest.mark.hub
def test_a_known_teacher_loads_again_once_its_branch_has_moved(loaded, monkeypatch):
    student = save("a.pt", 1)
    grade(student)
    loaded.clear()
    monkeypatch.setattr(hub.HubRevision, "_find", lambda repo, _: hub.HubRevision(repo, "0" * 40))
    grade(student)
    assert "teacher" in loaded


def test_a_teacher_of_the_users_own_code_always_loads(project, loaded):
    for _ in range(2):
        grade(project.tiny, teacher=project.tiny)
    assert loaded.count("teacher") == 2


def test_a_checkpoint_that_does_not_fit_is_known_before_the_teacher_runs(project, loaded, caplog):
    torch.save(timm.create_model("test_vit").state_dict(), "other.pt")
    wrong, teacher = f"timm:{SMALL}=other.pt", save("teacher.pt", 0)
    report = grade(wrong, teacher=teacher)
    assert report.exit_code == 2 and "does not fit" in report.graded[0].problem
    assert "teacher" not in loaded
    loaded.clear()
    sound, unfit = grade(save("a.pt", 1), wrong, teacher=teacher).graded
    assert loaded[:3] == [sound.model, unfit.model, "teacher"]
    assert sound.scores and not unfit.scores and "does not fit" in caplog.text


def test_piped_it_names_each_model_on_stderr(project, loaded):
    flags = "--teacher", save("teacher.pt", 0), "--images", "photos", "--size", 48
    ran = project.cli("grade", save("a.pt", 1), *flags)
    assert all(name in ran.err for name in ("a.pt", "teacher", "untrained"))
    assert " s] " in ran.err and " s] " not in ran.out


def test_the_gpu_script_runs_in_small_form_with_no_library_that_needs_a_hub():
    script = Path(__file__).parents[2] / "benchmarks/gpu.py"
    command = [sys.executable, "-X", "importtime", script, "--small"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "images a second" in done.stdout, done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"lightly_train", "timm", "transformers"}


def test_a_damaged_buffer_in_one_checkpoint_is_not_in_anothers_untrained_network(project):
    spec = ModelSpec("m", "lightly:dinov3/_vittest16")
    with loading.open_model(spec, torch.device("cpu")) as model:
        sound = untrained.identity(model)
        next(model.network.module.parameters()).data.zero_()
        assert untrained.identity(model) == sound
        model.network.module.rope_embed.periods.fill_(torch.nan)
        assert untrained.identity(model) != sound


def test_an_untrained_teacher_that_was_cached_as_a_baseline_is_still_refused(project, loaded):
    segmenter = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    torch.save(segmenter.state_dict(), "whole.pt")
    whole, student = "torchvision:lraspp_mobilenet_v3_large=whole.pt", save("a.pt", 1)
    grade(student, teacher=save("teacher.pt", 0), baselines=[whole])
    report = grade(student, teacher=whole)
    (taught,) = (result for result in report.results if result.check == "teacher")
    assert taught.reason == "teacher_error" and "still random" in taught.finding


def test_a_fine_tune_is_the_same_whether_or_not_the_model_had_loaded(project, loaded):
    spec, cpu = ModelSpec("m", "lightly:dinov3/_vittest16", size=32), torch.device("cpu")
    draws = []

    def batches():
        draws.append(float(torch.rand(())))
        yield from ()

    for known in (False, True):
        with ExitStack() as held:
            load = functools.partial(held.enter_context, loading.open_model(spec, cpu))
            with recalled(spec, cpu, "fp32", load) as model:
                assert model.parts and model.loaded != known
                model.finetuned(2, batches(), 1, seed=0)
    assert draws[0] == draws[1]
