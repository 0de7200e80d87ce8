"""The default verdict: which score gives it, and what it says where it cannot be given."""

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
from scipy import stats

import vitcheck
from vitcheck.commands.grade import timing
from vitcheck.reports import junit, summary
from vitcheck.results import Card, Result, Score
from vitcheck.scoring import conclusion, gain, verdict

RESNET = "timm:resnet18.a1_in1k"
IMAGES = [str(index) for index in range(100)]


def hits(share):
    """Right on the first `share` of 100 images."""
    return {image: float(int(image) < 100 * share) for image in IMAGES}


def around(mean, seed=0):
    values = np.random.default_rng(seed).normal(0, 0.1, len(IMAGES))
    return dict(zip(IMAGES, values - values.mean() + mean, strict=True))


def score(per_image):
    return Score(value=np.mean([*per_image.values()]), per_image=per_image)


def result(check, per_image, **metrics):
    means = {name: score(values).value for name, values in per_image.items()}
    names = {"suite": "s", "model": "m", "image": None, "kind": "absolute", "status": "pass"}
    return Result(check=check, per_image=per_image, metrics=means | metrics, **names)


def model(fidelity, cka, seed, *, knn=None, linear=None, gains=None, pixel_share=0.1):
    scores = {"image_fidelity": around(fidelity, seed), "content_cka": around(cka, seed)}
    found = {"teacher": result("teacher", scores, distinct_images=100, pixel_share=pixel_share)}
    for check, share in {"knn": knn, "linear": linear}.items():
        if share is not None:
            found[check] = result(check, {"accuracy": hits(share)}, **(gains or {}).get(check, {}))
    return found


def judged(fidelity, *, knn=None, linear=None, stated=(), pixel_share=0.1):
    """`knn` and `linear` are the accuracies of the student, the teacher and untrained."""
    labelled = {k: v for k, v in {"knn": knn, "linear": linear}.items() if v}
    gains = {k: {"gain": (s - u) / (t - u)} for k, (s, t, u) in labelled.items() if t > u}
    own, teacher, untrained = ({k: v[who] for k, v in labelled.items()} for who in range(3))
    beside = verdict.References(model(1, 1, 1, **teacher), model(0, 0.1, 2, **untrained))
    mine = model(fidelity, 0.5, 3, **own, gains=gains, pixel_share=pixel_share)
    results = verdict.judge(mine, beside, stated).values()
    main = [(r.check, r.main_score) for r in results if r.main_score]
    return *main, next((r.reason for r in results if not r.ok), "pass")


KNN, LINEAR = ("knn", "accuracy"), ("linear", "accuracy")


@pytest.mark.parametrize(
    ("fidelity", "labelled", "expected"),
    [
        (0.05, {"knn": (0.9, 0.95, 0.5)}, (KNN, "pass")),
        (0.9, {"knn": (0.65, 0.98, 0.55)}, (KNN, "limit")),
        (0.9, {"knn": (0.6, 0.98, 0.6)}, (KNN, "no_better_than_untrained")),
        (
            0.9,
            {"knn": (0.9, 0.55, 0.6), "linear": (0.5, 0.8, 0.5)},
            (LINEAR, "no_better_than_untrained"),
        ),
        (0.9, {"knn": (0.1, 0.62, 0.6)}, (("teacher", "image_fidelity"), "pass")),
        (0.2, {}, (("teacher", "image_fidelity"), "limit")),
    ],
)
def test_the_first_score_that_tells_trained_from_untrained_decides(fidelity, labelled, expected):
    assert judged(fidelity, **labelled) == expected


def test_it_says_when_labels_were_given_and_could_not_decide():
    beside = verdict.References(model(1, 1, 1, knn=0.55), model(0, 0.1, 2, knn=0.55))
    found = verdict.judge(model(0.9, 0.5, 3, knn=0.55), beside, ())["teacher"]
    assert found.ok and "the labels cannot tell" in found.caveat


def test_a_broken_model_fails_however_few_the_images():
    own = {"teacher": result("teacher", {"content_cka": around(0.1)}, distinct_images=9)}
    assert verdict.judge(own, verdict.References(), ())["teacher"].status == "error"
    own["health"] = result("health", {}).overruled("fail", "collapse", "collapsed")
    found = verdict.judge(own, verdict.References(), ())
    assert [each.status for each in found.values()] == ["skip", "fail"]


def test_where_pixels_are_strong_a_high_fidelity_passes_and_a_low_one_is_no_verdict():
    main = ("teacher", "image_fidelity")
    assert judged(0.6, pixel_share=0.6) == (main, "pass")
    assert judged(0.2, pixel_share=0.6) == (main, "too_few_images")
    beside = verdict.References(untrained=model(0, 0.3, 2))
    (wreck,) = verdict.judge(model(0, 0.3, 3, pixel_share=0.6), beside, ()).values()
    assert (wreck.status, wreck.reason) == ("fail", "no_better_than_untrained")


@pytest.mark.parametrize(("share", "status"), [(0.3, "fail"), (0.7, "pass")])
def test_a_head_is_held_to_the_teachers_linear_probe(share, status):
    def with_head(share, **scores):
        return model(0.5, 0.5, 0, **scores) | {
            "accuracy": result("accuracy", {"accuracy": hits(share)})
        }

    beside = verdict.References(model(1, 1, 1, linear=0.8), with_head(0.1))
    head = verdict.judge(with_head(share), beside, ())["accuracy"]
    assert (head.status, head.main_score) == (status, "accuracy")
    assert head.metrics["gain"] == pytest.approx((share - 0.1) / 0.7)


def test_a_stated_floor_replaces_the_default_but_never_lets_an_untrained_student_pass():
    stated = [("knn", "min_gain")]
    assert judged(0.9, knn=(0.65, 0.98, 0.55), stated=stated) == (KNN, "pass")
    assert judged(0.9, knn=(0.55, 0.98, 0.55), stated=stated)[1] == "no_better_than_untrained"


def test_gain_and_its_interval_agree_with_a_bootstrap():
    rows = [around(mean, seed) for seed, mean in enumerate((0.7, 0.9, 0.4))]
    found = gain.gain(*map(score, rows))
    expected = stats.bootstrap(
        [[*row.values()] for row in rows],
        lambda s, t, u, axis: (s - u).mean(axis) / (t - u).mean(axis),
        paired=True,
        n_resamples=4000,
        random_state=0,
    ).confidence_interval
    assert (found.low, found.value, found.high) == pytest.approx(
        (expected[0], 0.6, expected[1]), abs=0.005
    )
    assert gain.gain(score(rows[0]), score(around(0.41)), score(rows[2])) is None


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
    assert copy.ok and "has the teacher's own weights" in copy.graded[0].caveat
    unmoved = grade(weights["sound"], start=weights["sound"])
    assert unmoved.exit_code == 1 and "it has learnt nothing" in unmoved.conclusion[0]


@pytest.mark.hub
def test_the_finding_that_can_be_acted_on_leads_with_its_next_step(project, weights):
    options = ["--teacher", RESNET, "--size", 64, "--start", weights["sound"]]
    ran = project.cli("grade", weights["wreck"], *options)
    assert "wreck.pt fails: it is worse than its starting weights" in ran.text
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
    assert list(conclusion.sentences(cards, {"s": None})) == [expected]
