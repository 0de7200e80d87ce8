"""The default verdict on real networks, and what it says where it cannot be given."""

import json
import shutil
from pathlib import Path

import labelled_data as data
import numpy as np
import pytest
import timm
import tiny
import torch
from PIL import Image

import vitcheck
from vitcheck.commands.grade import timing
from vitcheck.reports import junit, summary
from vitcheck.results import Card
from vitcheck.scoring import conclusion
from vitcheck.spec import ModelSpec

RESNET = "timm:resnet18.a1_in1k"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """ResNet-18's published weights, a copy with a little noise, a wreck, and untrained ones."""
    root = tmp_path_factory.mktemp("weights")
    state = timm.create_model(RESNET.removeprefix("timm:"), pretrained=True).state_dict()
    torch.manual_seed(0)
    torch.save(timm.create_model("resnet18").state_dict(), root / "untrained.pt")
    for name, noise in {"published": 0, "sound": 0.02, "wreck": 0.3}.items():
        kernels = {
            k: w + noise * w.std() * torch.randn_like(w) for k, w in state.items() if w.ndim == 4
        }
        torch.save(state | kernels, root / f"{name}.pt")
    return {path.stem: f"{RESNET}={path}" for path in root.iterdir()}


def grade(student, teacher=RESNET, **options):
    return vitcheck.grade(student, teacher=teacher, size=64, **options)


@pytest.mark.hub
def test_with_no_images_the_built_in_ones_tell_a_wreck_from_a_sound_student(project, weights):
    flags = ["--teacher", RESNET, "--size", 64, "--json", "a.json", "--save-suite", "s.yaml"]
    ran = project.cli("grade", weights["sound"], weights["wreck"], *flags)
    stored = json.loads(Path("a.json").read_text())
    assert [row["verdict"] for row in stored["scorecard"]] == [None, "pass", "fail", None]
    assert (ran.code, stored["main_score"]) == (1, "image_fidelity")
    assert "built-in images" in ran.text and "own tell more" in ran.text
    # The suite names six photos, and is topped up.
    statuses = [r.status for r in vitcheck.run("s.yaml", k="teacher").results]
    assert statuses == ["pass", "fail"]


@pytest.mark.hub
@pytest.mark.parametrize("student", ["sound", "wreck"])
def test_too_few_images_of_the_users_give_no_verdict(project, weights, student):
    report = grade(weights[student], images=project.photos(12))
    assert (report.exit_code, report.graded[0].verdict) == (2, "error")
    assert "12 distinct images are too few" in report.conclusion[0]
    assert "at least 40" in report.conclusion[0]


@pytest.mark.hub
@pytest.mark.parametrize("student", ["sound", "untrained"])
def test_an_untrained_teacher_is_the_error(project, weights, student):
    report = grade(weights[student], weights["untrained"])
    assert report.exit_code == 2
    assert "the teacher (teacher) cannot be a standard" in report.conclusion[0]


@pytest.mark.hub
def test_a_teacher_that_did_not_load_shows_no_score(project, weights):
    Path("damaged.pt").write_text("no weights")
    report = grade(weights["sound"], f"{RESNET}=damaged.pt")
    assert (report.exit_code, report.scorecard[0].role) == (2, "teacher")
    assert report.scorecard[0].scores == {}


@pytest.mark.hub
def test_a_checkpoint_that_is_the_teacher_or_its_own_start_is_named(project, weights):
    copy = grade(weights["published"])
    assert copy.ok and "backbone has the teacher's weights" in copy.graded[0].caveat
    unmoved = grade(weights["sound"], start=weights["sound"])
    assert unmoved.exit_code == 1 and "it has learnt nothing" in unmoved.conclusion[0]


@pytest.mark.hub
def test_the_finding_that_can_be_acted_on_leads_with_its_next_step(project, weights):
    options = ["--teacher", RESNET, "--size", 64, "--start", weights["sound"]]
    ran = project.cli("grade", weights["wreck"], *options)
    assert "wreck.pt is worse than its starting weights" in ran.text
    assert "Try a lower learning rate" in ran.text


@pytest.mark.hub
@pytest.mark.parametrize(
    ("epoch", "export", "code"), [("wreck", "sound", 0), ("sound", "wreck", 1)]
)
def test_a_run_exits_as_its_export_does(project, weights, epoch, export, code):
    files = {name: text.partition("=")[2] for name, text in weights.items()}
    for folder in ("checkpoints", "exported_models"):
        Path("run", folder).mkdir(parents=True)
    torch.save(
        {"state_dict": torch.load(files[epoch]), "global_step": 1}, "run/checkpoints/epoch=0.ckpt"
    )
    shutil.copy(files[export], "run/exported_models/exported_last.pt")
    report = grade(f"{RESNET}=run")
    assert [card.passed for card in report.graded] == [epoch == "sound", export == "sound"]
    assert report.exit_code == code
    assert f"{1 - code} of 1 export passed" in summary.headline(report)
    assert ("<failure" in junit.render(report)) == bool(code)


@pytest.mark.hub
@pytest.mark.parametrize("student", ["sound", "wreck"])
@pytest.mark.parametrize("as_run", [True, False])
def test_grade_its_saved_suite_and_sweep_agree(project, weights, student, as_run):
    files = {name: text.partition("=")[2] for name, text in weights.items()}
    path = files[student]
    if as_run:  # its first epoch is the opposite of its export
        path, early = "run", torch.load(files["wreck" if student == "sound" else "sound"])
        for folder in ("checkpoints", "exported_models"):
            Path("run", folder).mkdir(parents=True)
        torch.save({"state_dict": early, "global_step": 1}, "run/checkpoints/epoch=0.ckpt")
        shutil.copy(files[student], "run/exported_models/exported_last.pt")
    graded = grade(f"{RESNET}={path}", start=weights["published"], save_suite="s.yaml")
    swept, ran = vitcheck.sweep("s.yaml", "student", path), vitcheck.run("s.yaml")
    expected = ("pass", 0) if student == "sound" else ("fail", 1)
    assert (graded.graded[-1].verdict, graded.exit_code) == expected
    assert (swept.graded[-1].verdict, swept.exit_code) == expected
    assert ran.exit_code == expected[1]
    reasons = [[r.reason for r in each.results[-2:]] for each in (graded, swept, ran)]
    assert reasons[0] == reasons[1] == reasons[2]


@pytest.mark.hub
def test_a_stated_floor_does_not_hide_a_student_that_is_its_start(project, weights):
    same = {"source": RESNET, "checkpoint": weights["sound"].partition("=")[2]}
    models = {
        "teacher": {"source": RESNET, "reference": True},
        "start": same | {"reference": True},
        "student": same | {"started_from": "start"},
    }
    suite = project.write(models=models, checks={"teacher": {"model": "teacher", "min_cka": 0.1}})
    assert [result.reason for result in vitcheck.run(suite).results] == ["same_as_start"]


@pytest.mark.hub
def test_starting_weights_that_did_not_load_are_an_error(project, weights):
    Path("damaged.pt").write_text("no weights")
    report = grade(weights["sound"], start=f"{RESNET}=damaged.pt")
    assert (report.exit_code, report.graded[0].verdict) == (2, "error")


@pytest.mark.hub
def test_an_infinite_variance_fails_health_and_is_named(project):
    network = timm.create_model(RESNET.removeprefix("timm:"), pretrained=True)
    network.layer2[0].bn1.running_var[:8] = torch.inf
    report = vitcheck.run(project.write(checks={"health": {}}), modules={"tiny": network})
    (found,) = report.results
    assert found.status == "fail" and "layer2.0.bn1.running_var" in found.message
    assert "not finite" in summary.reason(report)


def taught(project, teacher=None):
    models = {
        "tiny": {"source": project.tiny},
        "big": {"source": project.tiny, "reference": True, **(teacher or {})},
    }
    return project.write(models=models, checks={"teacher": {"model": "big"}})


def test_a_collapsed_teacher_is_the_error_unless_the_suite_vouches_for_it(project):
    flat = tiny.build()
    flat.norm.bias.data.fill_(30)
    (found,) = vitcheck.run(taught(project), modules={"big": flat}).results
    assert (found.status, found.reason) == ("error", "teacher_error")
    assert "the teacher (big)" in found.finding and "collapsed" in found.finding
    assert vitcheck.run(taught(project, {"checks": {"health": False}}), modules={"big": flat}).ok


def test_a_model_that_collapses_only_on_the_users_images_fails_health(project):
    class DarkBlind(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = tiny.build()

        def forward(self, images):
            reddish = (images[:, 0] - images[:, 1]).mean((1, 2)) > 1.5
            return self.body(images.where(~reddish[:, None, None, None], 0))

    for index, photo in enumerate(sorted(project.photos(8).iterdir())):
        data.save(
            Path(f"red/{index}.png"), np.array(Image.open(photo)) * (0.4, 0.3, 1) + (150, 0, 0)
        )
    suite = project.write(images=["../red"], checks={"health": {"max_colour_cka": 1}})
    assert vitcheck.run(suite).ok
    (found,) = vitcheck.run(suite, modules={"tiny": DarkBlind()}).results
    assert (found.status, found.reason) == ("fail", "collapse")
    assert found.metrics["cls_cosine"] == pytest.approx(1, abs=1e-4)


@pytest.mark.hub
def test_a_lone_projection_that_stays_even_is_not_untrained(project):
    """As in published MobileNets and EfficientNets, among blocks that are clearly trained."""
    network = timm.create_model(RESNET.removeprefix("timm:"), pretrained=True)
    lone = torch.nn.Sequential(torch.nn.Conv2d(512, 512, 1), torch.nn.ReLU())
    network.layer4.append(lone)
    suite = project.write(checks={"health": {}})
    assert (
        vitcheck.run(suite, modules={"tiny": network}).results[0].metrics["untrained_blocks"] == 0
    )
    lone.append(torch.nn.Conv2d(512, 512, 1))
    assert (
        vitcheck.run(suite, modules={"tiny": network}).results[0].metrics["untrained_blocks"] == 1
    )


def test_a_renamed_model_cannot_start_a_new_baseline_unasked(project):
    data.classes(Path("val"), (8, 8, 8))
    suite = data.suite(project, {"knn": {"folder": "val"}})
    assert vitcheck.record(suite).ok
    before = project.files()
    wrecked = data.suite(project, {"knn": {"folder": "val"}}, student={"blind": 1.0})
    wrecked.write_text(wrecked.read_text().replace('"small"', '"renamed"'))
    (refused,) = vitcheck.record(wrecked, prune=True).results
    assert "the baseline of small lies unused" in refused.finding
    assert (refused.ok, project.files()) == (False, before)
    assert vitcheck.record(wrecked, force=True).ok


def test_models_are_timed_in_turn(project, monkeypatch):
    passes = []
    monkeypatch.setattr(timing, "_pass", lambda model, count: passes.append(model.spec.name) or 1)
    vitcheck.sweep(taught(project, {"args": {"width": 32}}), "tiny", [save_tiny()])
    assert len(set(passes)) == 2 and passes == passes[:2] * timing.ROUNDS


def save_tiny():
    torch.save(tiny.build().state_dict(), "tiny.pt")
    return "tiny.pt"


@pytest.mark.parametrize(
    ("seconds", "noise", "words"),
    [
        (1.6, 0.05, "is 1.6 times slower"),
        (0.5, 0.05, "is 2.0 times faster"),
        (1.6, 0.7, None),
        (1.1, 0, None),
    ],
)
def test_a_difference_in_speed_is_stated_only_beyond_the_noise(seconds, noise, words):
    cards = [
        Card(model="t", role="teacher", seconds_per_image=1),
        Card(model="s", verdict="pass", seconds_per_image=seconds, timing_noise=noise),
    ]
    expected = f"s passes. It {words}." if words else "s passes."
    assert list(conclusion.sentences(cards, [ModelSpec("s", "timm:resnet18")])) == [expected]
