"""`knn` and `linear`: their scores against scikit-learn's, retention, copies and bad folders."""

import shutil
from collections import Counter, defaultdict
from pathlib import Path

import labelled_data as data
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, log_loss, recall_score
from sklearn.model_selection import GridSearchCV, LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.metrics import classifiers

VAL, TRAIN = Path("val"), Path("train")
SPLITS = {"folder": "val", "train": "train"}


@pytest.fixture(autouse=True)
def _folders(project):
    data.classes(VAL, (14, 10, 6))
    data.classes(TRAIN, (10, 10, 10), seed=1)


def run(project, check, options, command=vitcheck.run, **models):
    (result,) = command(data.suite(project, {check: options}, **models)).results
    return result


def embedded(folder):
    paths = sorted(folder.glob("*/*.png"))
    features = np.stack([data.features(path).mean((1, 2)).double() for path in paths])
    return features, np.array([path.parent.name for path in paths])


def reference(check, count):
    if check == "knn":
        return KNeighborsClassifier(10, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    return GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        {"logisticregression__C": [0.001, 0.01, 0.1, 1, 10]},
        scoring=lambda probe, features, truth: (
            -log_loss(truth, probe.predict_proba(features), normalize=False, labels=data.NAMES)
        ),
        cv=PredefinedSplit(np.arange(count) % 5),
    )


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("check", ["knn", "linear"])
def test_predictions_are_those_of_scikit_learn(project, check, train):
    features, truth = embedded(VAL)
    if train:
        fitted = reference(check, 30).fit(*embedded(TRAIN))
        predicted = fitted.predict(features)
    else:
        folds = LeaveOneOut() if check == "knn" else PredefinedSplit(np.arange(30) % 5)
        predicted = cross_val_predict(reference(check, 24), features, truth, cv=folds)
    result = run(project, check, {**(SPLITS if train else {"folder": "val"}), "min_accuracy": 0.5})
    hits = predicted == truth
    assert result.status == "pass" and 0.5 < hits.mean() < 1
    assert list(result.scores["accuracy"].per_image.values()) == hits.tolist()
    interval = binomtest(int(hits.sum()), 30).proportion_ci(method="wilson")
    measured = [result.metrics[name] for name in ("accuracy", "accuracy_low", "accuracy_high")]
    assert measured == pytest.approx([hits.mean(), *interval])
    assert result.metrics["chance"] == pytest.approx(14 / 30)
    assert np.array_equal(result.evidence.confusion, confusion_matrix(truth, predicted))
    by_class = [each.value for each in result.evidence.classes]
    assert by_class == pytest.approx(recall_score(truth, predicted, average=None))
    assert "Most confused: " in result.message
    if train and check == "linear":
        assert result.metrics["c"] == fitted.best_params_["logisticregression__C"]


def test_the_probe_learns_nothing_from_the_scored_images(project):
    options = {**SPLITS, "min_accuracy": 0}
    before = run(project, "linear", options)
    data.classes(VAL, (0, 0, 20), seed=2, spread=80)
    after = run(project, "linear", options)
    assert after.metrics["c"] == before.metrics["c"]
    kept = {k: v for k, v in before.scores["accuracy"].per_image.items() if not k.startswith("cat")}
    assert kept.items() < after.scores["accuracy"].per_image.items()


def test_the_probe_cross_validates_classes_of_two_images(project):
    data.classes(Path("few"), (2, 2), spread=3)
    assert run(project, "linear", {"folder": "few", "min_accuracy": 1}).status == "pass"


@pytest.mark.parametrize("check", ["knn", "linear"])
def test_retention_is_the_share_of_the_teachers_lead_over_chance(project, check):
    options = {**SPLITS, "teacher": "big", "min_retention": 0.8}
    alone = run(project, check, {**SPLITS, "min_accuracy": 0}, student={"seed": 1}).metrics
    result = run(project, check, options, student={"blind": 1.0}, teacher={"seed": 1})
    metrics = result.metrics
    assert (result.status, result.kind) == ("fail", "absolute") and "retention" in result.finding
    assert metrics["teacher_accuracy"] == alone["accuracy"]
    kept = (metrics["accuracy"] - 14 / 30) / (alone["accuracy"] - 14 / 30)
    assert metrics["retention_low"] < metrics["retention"] == pytest.approx(kept)
    assert "Classes that lost most" in result.message and result.evidence.examples
    same = run(project, check, options, teacher={})
    assert same.status == "pass" and same.metrics["retention"] == 1 > same.metrics["retention_low"]


def test_a_floor_on_retention_never_passes_without_a_teacher_above_chance(project):
    floor = {**SPLITS, "min_retention": 0.5}
    assert "needs a teacher" in run(project, "knn", floor).finding
    result = run(project, "knn", {**floor, "teacher": "big"}, teacher={"blind": 1.0})
    assert (result.status, result.reason) == ("error", "teacher_error")
    assert "retention" not in result.metrics and "chance" in result.finding
    plain = {**SPLITS, "min_accuracy": 0.5, "teacher": "big"}
    result = run(project, "knn", plain, teacher={"blind": 1.0})
    assert result.status == "pass" and "there is no retention" in result.message


def test_a_ratchet_ignores_a_change_of_teacher_and_notices_one_of_split(project):
    assert run(project, "linear", SPLITS, vitcheck.record).change == "new"
    taught = {**SPLITS, "teacher": "big"}
    assert run(project, "linear", taught, teacher={"seed": 1}).status == "pass"
    worse = run(project, "linear", taught, student={"blind": 1.0}, teacher={})
    assert worse.status == "fail"
    assert worse.metrics["retention_change"] == pytest.approx(worse.metrics["retention"] - 1)
    assert run(project, "linear", {"folder": "val"}).status == "stale"


def test_each_model_sees_each_image_once_whatever_the_checks(project, monkeypatch):
    monkeypatch.setenv("VITCHECK_CACHE", str(project.root / "empty cache"))
    data.scenes(Path("scenes"), 6)
    floor = {"min_retention": 0}
    checks = {
        "teacher": {"model": "big", **AGREEMENT},
        "knn": SPLITS | floor,
        "linear": SPLITS | floor,
        "segmentation": {"folder": "scenes", **floor},
    }
    modules, shown = {"small": data.build(0), "big": data.build(1)}, defaultdict(list)
    for module in modules.values():
        module.register_forward_pre_hook(lambda model, given: shown[model].extend(given[0]))
    report = vitcheck.run(data.suite(project, checks, teacher={"seed": 1}), modules=modules)
    assert all("retention" in result.metrics for result in report.results[1:])
    assert len(shown) == 3, "the third is the student's untrained copy"
    for images in shown.values():
        times = sorted(Counter(image.numpy().tobytes() for image in images).values())
        assert times[:66] == [1] * 66 and len(times) <= 68, "the others are canaries"


def test_the_teachers_probe_is_fitted_once_for_all_its_students(project, monkeypatch):
    fits, fit = [], classifiers.knn_predictions
    monkeypatch.setattr(classifiers, "knn_predictions", lambda *a: fits.append(1) or fit(*a))
    for seed in range(3):
        torch.save(data.build(seed).state_dict(), f"{seed}.pt")
    suite = data.suite(project, {"knn": {"folder": "val", "teacher": "big"}}, teacher={"seed": 5})
    report = vitcheck.sweep(suite, "small", "*.pt")
    assert len(fits) == len(report.scorecard) == 5, "the teacher, three students, and untrained"
    assert all("knn_retention" in card.scores for card in report.scorecard)


def test_scores_do_not_depend_on_the_other_checks_or_the_batch_size(project):
    options = {"folder": "val", "min_accuracy": 0}
    alone = run(project, "linear", options)
    checks = {"health": {}, "linear": options}  # its ids put the images in another order
    among = vitcheck.run(data.suite(project, checks), batch_size=7).results[-1]
    assert among.scores == alone.scores


def test_copies_count_once_and_are_named(project):
    options = {"folder": "val", "min_accuracy": 0}
    before = run(project, "knn", options)
    shutil.copy(VAL / "ant/00.png", VAL / "ant/copy.png")
    Image.open(VAL / "bee/00.png").save(VAL / "bee/other-format.bmp")
    after = run(project, "knn", options)
    assert after.metrics == before.metrics and before.caveat is None
    assert "ant/copy.png = ant/00.png" in after.caveat and "other-format.bmp" in after.caveat


@pytest.mark.parametrize(
    ("copy", "words"),
    [
        ("train/ant/copy.bmp", "1 image, also in train, or nearly (ant/00.png)"),
        ("val/bee/copy.png", "2 images, the same photo in two classes (ant/00.png, bee/copy.png)"),
    ],
)
def test_a_copy_that_would_falsify_the_score_is_left_out_and_named(project, copy, words):
    Image.open(VAL / "ant/00.png").save(copy)
    result = run(project, "knn", {**SPLITS, "min_accuracy": 0.5})
    assert result.status == "pass" and words in result.caveat
    assert len(result.scores["accuracy"].per_image) == 29
    assert not {"ant/00.png", "bee/copy.png"} & result.scores["accuracy"].per_image.keys()


def frames(folder, shifts, photos=12):
    """Slightly moved crops of textured photos, whose classes say nothing of their looks."""
    random = np.random.default_rng(0)
    for photo in range(photos):
        grain = Image.fromarray(random.integers(0, 120, (24, 24), np.uint8)).resize((134, 134), 3)
        pixels = np.asarray(grain)[..., None] + random.uniform(0, 130, 3)
        for shift in shifts:
            crop = pixels[shift : shift + 128, shift : shift + 128]
            data.save(folder / data.NAMES[photo % 3] / f"{photo}-{shift}.jpg", crop)


@pytest.mark.parametrize("check", ["knn", "linear"])
def test_the_frames_of_one_photo_are_held_out_together_and_count_once(project, check):
    frames(Path("frames"), range(4))
    result = run(project, check, {"folder": "frames", "min_accuracy": 0})
    metrics = result.metrics
    assert (
        len(result.scores["accuracy"].per_image) == 12
        and "48 images as 12 pictures" in result.caveat
    )
    assert metrics["accuracy"] < 0.6 and metrics["accuracy_high"] - metrics["accuracy_low"] > 0.3


def test_near_copies_of_training_images_are_not_scored(project):
    frames(TRAIN, [0], photos=5)
    frames(VAL, [2])
    result = run(project, "knn", {**SPLITS, "min_accuracy": 0})
    assert len(result.scores["accuracy"].per_image) == 30 + 7
    assert "5 images, also in train" in result.caveat
    frames(Path("first"), [0])
    frames(Path("second"), [2])
    result = run(project, "knn", {"folder": "second", "train": "first", "min_accuracy": 0})
    assert result.status == "error" and "no labelled score is left" in result.finding


def test_photos_that_differ_only_outside_the_crop_are_no_copies(project):
    for name, edge in (("ant", 0), ("bee", 255)):
        data.save(VAL / name / "wide.png", np.tile([edge] + [99] * 95, (32, 1)))
    result = run(project, "knn", {"folder": "val", "min_accuracy": 0}, preprocess={"fit": "crop"})
    assert result.status == "pass" and len(result.scores["accuracy"].per_image) == 32


def test_a_teacher_check_changes_neither_the_accuracy_nor_the_baseline(project):
    options = {"folder": "val"}
    before = run(project, "knn", options, vitcheck.record)
    suite = data.suite(project, {"teacher": {"model": "big"}, "knn": options}, teacher={})
    after = vitcheck.run(suite, k="knn").results[0]
    assert (
        after.status == "pass"
        and after.scores["accuracy"].per_image == before.scores["accuracy"].per_image
    )


def test_a_class_of_one_photo_and_its_copy_has_one_image(project):
    data.classes(VAL, (1,), seed=5, names=["dog"])
    shutil.copy(VAL / "dog/00.png", VAL / "dog/01.png")
    result = run(project, "knn", {"folder": "val", "min_accuracy": 0})
    assert result.status == "pass" and "1 class with only one picture ('dog')" in result.caveat


@pytest.mark.parametrize(
    ("extra", "options", "words"),
    [
        ("val/dog", {"folder": "val"}, "1 class with only one picture ('dog')"),
        ("val/dog", SPLITS, "1 class missing from train ('dog')"),
        ("val", SPLITS, "1 image, in no class folder (00.png)"),
    ],
)
def test_a_flaw_in_the_data_is_named_and_removes_no_gate(project, extra, options, words):
    suite = data.suite(project, {"knn": {**options, "min_accuracy": 0.99}})
    (before,) = vitcheck.run(suite).results
    data.classes(Path(), (1,), seed=5, names=[extra])
    report = vitcheck.run(suite)
    (after,) = report.results
    assert after.status == "fail" and after.scores == before.scores
    assert words in " ".join([after.caveat or "", *report.notes])


@pytest.mark.parametrize(
    ("extra", "options", "words"),
    [
        ("one/ant", {"folder": "one"}, "at least two class folders"),
        ("other", {"folder": "val", "train": "val"}, "is in both splits"),
        ("other", {"folder": "val", "train": "absent"}, "no such file or folder"),
    ],
)
def test_a_bad_folder_is_refused_before_any_model_loads(project, extra, options, words):
    data.classes(Path(), (1,), seed=5, names=[extra])
    with pytest.raises(vitcheck.SuiteError, match=words):
        run(project, "linear", options)


def test_an_unreadable_image_is_the_error_even_if_it_leaves_a_class_of_one(project):
    data.classes(VAL, (2,), seed=5, names=["dog"])
    (VAL / "dog/00.png").write_text("no image")
    assert run(project, "knn", {"folder": "val"}).reason == "unreadable_image"


def test_knn_keeps_its_verdict_where_an_optional_teacher_does_not_load(project):
    project.photos(4, "val/a"), project.photos(12, "more")
    shutil.copytree("more", "val/b", ignore=shutil.ignore_patterns("00[0-7].png"))
    absent = {"source": project.tiny, "checkpoint": "no.pt", "reference": True, "optional": True}
    checks = {"teacher": {"model": "big"}, "knn": {"folder": "../val", "min_accuracy": 0}}
    suite = project.write(models={"tiny": {"source": project.tiny}, "big": absent}, checks=checks)
    assert [result.status for result in vitcheck.run(suite).results] == ["skip", "pass"]
