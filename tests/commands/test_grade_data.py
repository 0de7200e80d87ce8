"""`grade`, `compare` and `init` on data sets as they lie on disk."""

import json
import shutil
from pathlib import Path

import labelled_data as data
import pytest

import vitcheck
from vitcheck.commands.grade import labels
from vitcheck.commands.grade.arguments import GivenModel
from vitcheck.errors import UsageError

MODEL = "python:model.py:{}"
SOURCE = f"""
import sys
sys.path.insert(0, {str(Path(data.__file__).parent)!r})
import labelled_data

def sound():
    return labelled_data.build()

def blind():
    return labelled_data.build(blind=1.0)
"""


@pytest.fixture(autouse=True)
def _set(project):
    Path("model.py").write_text(SOURCE)
    data.classes(Path("set"), (16, 16, 16), spread=20)


def grade(student="sound", images="set", **options):
    models = {"models": MODEL.format(student), "teacher": MODEL.format("sound")}
    return vitcheck.grade(**models, images=images, size=32, **options)


def as_table():
    paths = enumerate(sorted(Path("set").rglob("*.png")))
    rows = [f"{path.as_posix()};{path.parent.name};{'AB'[n % 2]}" for n, path in paths]
    Path("labels.csv").write_text("\n".join(["photo;insect;camera", *rows]))
    return "labels.csv"


def test_stray_and_unreadable_files_are_named_and_change_no_score(project):
    before = grade("blind")
    shutil.copy("set/ant/00.png", "set/preview.png")
    for name in ("ant/empty.png", "bee/empty.png"):
        Path("set", name).touch()
    after = grade("blind", save_suite="saved/suite.yaml")
    assert after.exit_code == before.exit_code != 0
    assert [card.scores for card in after.scorecard] == [card.scores for card in before.scorecard]
    notes = " ".join(after.notes)
    assert "(preview.png)" in notes and "unreadable (ant/empty.png, bee/empty.png)" in notes
    assert "it left out 3 images" in after.caveats and notes.count("Read set") == 1
    again = {result.check: result for result in vitcheck.run("saved/suite.yaml").results}
    assert again["knn"].metrics["accuracy"] == after.graded[0].scores["knn_accuracy"].value
    assert again["teacher"].reason != "unreadable_image"


def test_labels_that_give_no_score_are_an_error_and_a_glob_leaves_them_out(project):
    for path in [*Path("set").glob("[bc]*/*.png")]:
        if path.name != "00.png":
            path.unlink()
    with pytest.raises(UsageError, match=r"no labelled score is left.*'bee', 'cat'.*'set/\*\*'"):
        grade()
    assert "Read set/**: 18 images, with no labels." in grade(images="set/**").notes


def test_every_check_scores_the_same_sample_of_a_large_set(project):
    report = grade(max_images=24, save_suite="saved.yaml")
    assert any("24 of 48 images" in note and "--max-images" in note for note in report.notes)
    found = {result.check: result for result in report.results}
    assert len(found["knn"].scores["accuracy"].per_image) == 24
    checks = vitcheck.load_suite("saved.yaml").models["student"].checks
    assert len({frozenset(probe.path for probe in check.probes) for check in checks}) == 1


def test_a_table_gives_the_scores_of_class_folders_and_slices_in_every_report(project):
    flags = ["--images", as_table(), "--size", 32, "--teacher", MODEL.format("sound")]
    refused = project.cli("grade", MODEL.format("blind"), *flags)
    assert refused.code == 2 and "insect, camera" in refused.text
    outputs = ["--json", "a.json", "--markdown", "a.md", "--html", "a.html"]
    ran = project.cli("grade", MODEL.format("blind"), *flags, "--by", "camera", *outputs)
    for text in (ran.text, Path("a.md").read_text(), Path("a.html").read_text()):
        words = " ".join(text.split())
        assert "It loses most on camera" in words and "(table, column insect): 48 images" in words
    stored = json.loads(Path("a.json").read_text())
    (knn,) = [result for result in stored["results"] if result["check"] == "knn"]
    assert [(each["value"], each["images"]) for each in knn["slices"]] == [("A", 24), ("B", 24)]
    assert knn["metrics"]["accuracy"] == grade("blind").graded[0].scores["knn_accuracy"].value


def test_compare_and_init_read_a_table_too(project):
    table, models = as_table(), (MODEL.format("blind"), MODEL.format("sound"))
    report = vitcheck.compare(*models, images=[table], label="insect", size=32)
    worse, better = (card.scores["knn_accuracy"].value for card in report.graded)
    assert worse < 0.6 < better
    assert project.cli("init", models[1], "--images", table, "--label", "insect").code == 0
    checks = {
        each.name: each for each in vitcheck.load_suite("suites/model.yaml").models["model"].checks
    }
    assert len(checks["knn"].probes) == len(checks["health"].probes) == 48


def test_scored_images_that_were_trained_on_are_counted(project):
    Path("pool").mkdir()
    shutil.copy("set/bee/03.png", "pool")
    trained_on = [Path("set/ant").absolute(), Path("pool").absolute()]
    run = GivenModel({}, "run", trained_on=trained_on)
    caveat, _ = labels.seen_in_training(labels.request("set"), [run])
    assert caveat == "17 of the 48 scored images were in the training data"
