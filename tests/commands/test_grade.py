"""`grade`, `compare` and `sweep` on a real ResNet-18 and damaged copies of it."""

import json
import shutil

import crops
import pytest
import timm
import torch
from sklearn.neighbors import KNeighborsClassifier

import vitcheck
from vitcheck.data import images
from vitcheck.inference import devices
from vitcheck.metrics.fidelity import GOOD_FIDELITY
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

pytestmark = pytest.mark.hub

RESNET = "timm:resnet18.a1_in1k"
SIZE = 64
NOISE = {"copy": 0.0, "twin": 0.0, "near": 0.005, "worse": 0.05, "broken": 1.5}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """48 crops, plain and in a folder for each photo, and a checkpoint for each of `NOISE`."""
    root = tmp_path_factory.mktemp("grade")
    for index, path in enumerate(sorted(crops.cut(root / "plain", 48).iterdir())):
        (root / "classes" / f"photo{index % 6}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / "classes" / f"photo{index % 6}")
    state = timm.create_model(RESNET.removeprefix("timm:"), pretrained=True).state_dict()
    for name, noise in NOISE.items():
        generator = torch.Generator().manual_seed(0)
        noisy = {
            key: w + noise * w.std() * torch.randn(w.shape, generator=generator)
            for key, w in state.items()
            if w.ndim == 4
        }
        torch.save(state | noisy, root / f"{name}.pt")
    return root


def grade(project, data, *names, folder="plain", flags=()):
    models = [f"{RESNET}={data / name}.pt" for name in names]
    options = ["--teacher", RESNET, "--size", SIZE, "--images", data / folder, "--json", "a.json"]
    ran = project.cli("grade", *models, *options, *flags)
    return ran, json.loads((project.root / "a.json").read_text())["scorecard"]


def test_a_copy_of_the_teacher_scores_one_and_random_weights_are_not_good(project, data):
    ran, rows = grade(project, data, "copy", folder="classes", flags=["--markdown", "a.md"])
    assert ran.code == 0
    assert [(row["role"], row["verdict"]) for row in rows] == [
        ("teacher", None),
        ("student", "pass"),
        ("untrained", None),
    ]
    teacher, student, untrained = (row["scores"] for row in rows)
    for name in (
        "image_fidelity",
        "patch_fidelity",
        "knn_retention",
        "linear_retention",
        "knn_gain",
    ):
        assert student[name]["value"] == pytest.approx(1, abs=1e-3)
    assert student["knn_accuracy"] == teacher["knn_accuracy"]
    assert untrained["image_fidelity"]["value"] < GOOD_FIDELITY
    assert rows[1]["parameters"] == 11_689_512  # as timm publishes
    assert rows[1]["seconds_per_image"] > 0
    assert "(100% of the way from an untrained network to the teacher)" in ran.text
    assert "| image fidelity |" in (project.root / "a.md").read_text()


def test_the_scorecards_knn_accuracy_is_scikit_learns(project, data):
    paths = sorted((data / "classes").glob("*/*"))
    spec = ModelSpec("m", RESNET, checkpoint=data / "worse.pt", size=SIZE)
    with open_model(spec, torch.device("cpu")) as model, devices.exact():
        pixels = [torch.from_numpy(images.render(images.decode(p)[0], model.view)) for p in paths]
        features = model.network.module.forward_features(
            model.normalise(torch.stack(pixels), model.recipe)
        ).mean((2, 3))
    classes = [path.parent.name for path in paths]
    knn = KNeighborsClassifier(
        10, metric="cosine", weights=lambda d: torch.tensor((1 - d) / 0.07).exp().numpy()
    )
    expected = (knn.fit(features, classes).predict(None) == classes).mean()
    _, rows = grade(project, data, "worse", folder="classes")
    assert rows[1]["scores"]["knn_accuracy"]["value"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "start", "code", "words"),
    [
        ("broken", None, 1, "fails"),
        ("worse", None, 0, "passes"),
        ("worse", "near", 1, "worse than its starting weights"),
        ("copy", "worse", 0, "Against its starting weights: better image fidelity"),
    ],
)
def test_the_saved_suite_gives_the_same_verdict(project, data, name, start, code, words):
    flags = [
        "--save-suite",
        "suites/saved.yaml",
        *["--start", f"{RESNET}={data}/{start}.pt"] * bool(start),
    ]
    ran, rows = grade(project, data, name, flags=flags)
    assert (ran.code, rows[1]["verdict"]) == (code, "fail" if code else "pass")
    assert words in ran.text
    assert project.cli("run", "suites/saved.yaml").code == code


def test_a_baseline_that_is_broken_or_missing_never_sets_the_exit_status(project, data):
    flags = ["--baseline", f"{RESNET}={data}/broken.pt", "--baseline", f"{RESNET}=absent.pt"]
    ran, rows = grade(project, data, "copy", flags=flags)
    assert ran.code == 0
    assert [row["verdict"] for row in rows if row["role"] == "baseline"] == [None, None]
    assert "broken.pt: better image fidelity" in ran.text
    assert "absent.pt could not be scored" in ran.text


def test_copies_of_a_few_images_do_not_make_enough_to_judge(project, data):
    (project.root / "few").mkdir()
    for path in sorted((data / "plain").iterdir())[:6]:
        for quality in range(80, 90):
            images.decode(path)[0].save(f"few/{path.stem}-{quality}.jpg", quality=quality)
    ran, rows = grade(project, data, "worse", folder=project.root / "few")
    assert (ran.code, "image_fidelity" in rows[1]["scores"]) == (2, False)
    assert "6 distinct images are too few" in ran.text
    models = {"s": {"source": RESNET}, "t": {"source": RESNET, "reference": True}}
    checks = {"teacher": {"model": "t", "min_image_fidelity": 0.5}}
    stated = vitcheck.run(project.write(images=["../few"], models=models, checks=checks))
    assert [(r.status, r.reason) for r in stated.results] == [("error", "too_few_images")]


def test_a_sweep_names_no_winner_among_checkpoints_that_the_images_cannot_separate(project, data):
    models = {"s": {"source": RESNET}, "t": {"source": RESNET, "reference": True}}
    suite = project.write(
        size=SIZE, images=[str(data / "plain")], models=models, checks={"teacher": {"model": "t"}}
    )
    tied = vitcheck.sweep(suite, "s", [data / f"{name}.pt" for name in NOISE if name != "near"])
    assert [(rank.place, rank.tied) for rank in tied.ranking] == [
        (1, True),
        (2, True),
        (3, False),
        (4, False),
    ]
    assert "no clear winner" in tied.conclusion[0]
    ran = project.cli("sweep", suite, "--checkpoints", f"s={data}/[cw]*.pt")
    assert (ran.code, "copy.pt is the best by image fidelity" in ran.text) == (0, True)


def test_compare_ranks_by_labels_and_without_them_by_quality(data):
    pair = RESNET, f"{RESNET}={data}/worse.pt"
    plain = vitcheck.compare(*pair, images=[str(data / "plain")], size=SIZE)
    assert (plain.main_score, plain.best) == ("quality.image_match", RESNET)
    labelled = vitcheck.compare(*pair, images=[str(data / "classes")], size=SIZE)
    assert "k-NN accuracy" in labelled.conclusion[0]
    assert all("knn_accuracy" in rank.scores for rank in labelled.ranking)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([RESNET], "the teacher is not known"),
        (["out/none"], "no such file or folder"),
        (["tim:resnet18"], "Did you mean 'timm'"),
        (["."], "no lightly-train output folder"),
        ([f"{RESNET}=none*.pt", "--teacher", RESNET], "matches no checkpoint"),
        ([RESNET, "--teacher", RESNET, "--train", "."], "--train needs labels"),
        ([RESNET, "--teacher", RESNET, "--ignore-index", "3"], "applies to masks"),
        ([RESNET, "--teacher", RESNET, "--save-suite", "mine.yaml"], "is not as `grade` saved it"),
    ],
)
def test_what_is_missing_is_asked_for(project, data, arguments, words):
    (project.root / "mine.yaml").write_text("mine")
    ran = project.cli("grade", *arguments, "--images", data / "plain")
    assert (ran.code, words in ran.text) == (2, True), ran.text
    assert (project.root / "mine.yaml").read_text() == "mine"


def test_the_page_is_short_on_a_phone_and_shows_the_teacher_in_every_row(project, data, browser):
    for epoch in range(3):
        shutil.copy(data / "worse.pt", f"<b>{epoch}.pt")
    options = ["--teacher", RESNET, "--size", SIZE, "--images", data / "plain"]
    project.cli("grade", f"{RESNET}=*.pt", *options, "--html", "card.html")
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((project.root / "card.html").as_uri())
    width, height = page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]")
    assert width <= 390 and height < 6000
    assert page.locator("#scorecard tbody th").nth(1).inner_text().startswith("<b>0.pt")
    assert RESNET in page.locator("#scorecard").inner_text()
    assert page.locator("#speed circle").count() == 5
    assert page.locator('#gallery figure[data-model="teacher"]').count() == 4
    assert page.locator("#departures .example").count() == 4
    page.close()
