"""`accuracy` on boxes and masks, wherever a suite runs."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapes
import tiny
import torch
from PIL import Image
from shapes import CLASSIFIER, DETECTOR, SEGMENTER, WEIGHTS, detections

import vitcheck
from vitcheck.errors import SuiteError

pytestmark = pytest.mark.usefixtures("scenes")


def write(project, source=DETECTOR, folder="data.yaml", **options):
    checks = {"accuracy": {"folder": f"../{folder}", **options}}
    return project.write({"source": source}, checks=checks, images=None)


def judged(suite, weights, command=vitcheck.run, **options):
    (result,) = command(suite, checkpoints={"tiny": f"{weights}.pt"}, **options).results
    return result


def test_each_floor_holds_its_own_score(project, scenes):
    sound = judged(write(project, min_map=0.1), "sound")
    assert (sound.kind, sound.status) == ("absolute", "pass")
    assert sound.metrics["map"] == pytest.approx(shapes.coco(scenes, detections("images/val"))[0])
    swapped = judged(write(project, min_map=0.1), "swapped").metrics
    for name in ("map", "map50", "precision", "recall", "f1"):
        found = judged(write(project, **{f"min_{name}": swapped[name] + 0.001}), "swapped")
        assert (found.status, [*found.thresholds]) == ("fail", [f"min_{name}"])
    assert judged(write(project, min_f1=0.8), "dim").status == "fail"
    assert judged(write(project, min_f1=0.8, confidence=0.1), "dim").status == "pass"
    masks = write(project, SEGMENTER, "seg", min_miou=0.7)
    assert [judged(masks, name).status for name in ("sound", "swapped")] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("folder", "key"), [("data.yaml", "min_miou"), ("seg", "min_map"), ("seg", "max_broken")]
)
def test_a_limit_for_another_kind_of_label_is_refused(project, folder, key):
    with pytest.raises(SuiteError, match=key):
        vitcheck.load_suite(write(project, folder=folder, **{key: 1}))


def test_a_head_of_another_kind_is_an_error(project):
    result = judged(write(project, SEGMENTER, min_map=0), "sound")
    assert result.status == "error" and "the labels are boxes" in result.finding


@pytest.mark.parametrize(
    ("source", "folder", "score"),
    [(DETECTOR, "data.yaml", "map"), (SEGMENTER, "seg", "miou")],
    ids=["boxes", "masks"],
)
def test_a_ratchet_goes_from_missing_to_recorded_and_only_force_lowers_it(
    project, source, folder, score
):
    suite = write(project, source, folder)
    assert judged(suite, "sound").status == "missing"
    first = judged(suite, "sound", vitcheck.record)
    assert first.change == "new" and judged(suite, "sound").status == "pass"

    before, worse = project.files(), judged(suite, "swapped")
    assert worse.status == "fail" and "are swapped" in worse.message
    moved = worse.metrics[score] - first.metrics[score]
    assert worse.metrics[f"{score}_change"] == pytest.approx(moved, abs=1e-5)
    assert judged(suite, "swapped", vitcheck.record).change == "refused"
    assert project.files() == before

    assert judged(suite, "swapped", vitcheck.record, force=True).change == "updated"
    assert judged(suite, "swapped").status == "pass"
    assert judged(suite, "sound", vitcheck.record).change == "updated"
    assert judged(suite, "swapped").status == "fail"


def test_a_ratchet_holds_confidences_and_max_broken_counts_objects(project):
    suite = write(project)
    assert judged(suite, "sound", vitcheck.record).ok
    assert [judged(suite, name).status for name in ("dim", "dead")] == ["fail", "fail"]
    assert judged(write(project, confidence=0.1), "dim").status == "stale"

    hits = [judged(write(project), name).metrics["recall"] * 144 for name in ("sound", "worse")]
    lost, lax = round(hits[0] - hits[1]), {"max_drop": 1, "max_unseen_drop": 1}
    assert judged(write(project, max_broken=lost, **lax), "worse").status == "pass"
    found = judged(write(project, max_broken=lost - 1, **lax), "worse")
    assert (found.status, found.metrics["broken"]) == ("fail", lost)


def test_a_model_is_held_to_its_start_where_that_has_a_head_for_the_labels(project):
    checks = {"accuracy": {"folder": "../data.yaml", "min_map": 0.1}}
    for start, reason in (({}, "worse_than_start"), ({"labels": ["x", "y", "z"]}, None)):
        models = {"tiny": {"source": DETECTOR, "started_from": "start"}}
        models["start"] = {"source": DETECTOR, "reference": True, **start}
        assert judged(project.write(models=models, checks=checks), "worse").reason == reason


def test_sweep_and_the_evaluator_give_the_suites_scores(project, scenes):
    suite = write(project, min_map50=0.7)
    expected = shapes.coco(scenes, detections("images/val", **WEIGHTS["worse"]))[0]
    swept = vitcheck.sweep(suite, "tiny", ["swapped.pt", "sound.pt", "worse.pt"])
    assert [card.verdict for card in swept.ranking] == ["fail", "pass", "fail"]
    assert (swept.best, swept.main_score, swept.exit_code) == ("sound.pt", "head_map", 0)
    assert swept.ranking[2].scores["head_map"].value == pytest.approx(expected)
    with vitcheck.Evaluator(suite, "tiny") as evaluator:
        sound, worse = (evaluator.evaluate(shapes.Detector(least=least)) for least in (0, 15))
    assert sound.ok and not worse.ok
    assert worse.scorecard[-1].scores["head_map"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("source", "folder"),
    [(DETECTOR, "data.yaml"), (SEGMENTER, "seg"), (CLASSIFIER, "classes")],
    ids=["boxes", "masks", "classes"],
)
def test_init_writes_a_ratchet_that_takes_an_export(project, source, folder):
    suite = Path("ci/gate.yaml")
    assert project.cli("init", f"{source}=sound.pt", "--images", folder, "-o", suite).code == 0
    suite.write_text(f"size: {shapes.SIZE}\n{suite.read_text()}")
    assert vitcheck.record(suite).ok
    assert vitcheck.run(suite, checkpoints={"model": "swapped.pt"}).exit_code == 1

    suite.write_text(suite.read_text().replace("# export:", "export:"))
    module = getattr(shapes, source.rpartition(":")[2])
    names = ("labels", "boxes", "scores") if source == DETECTOR else ["out"]
    for weights, status in (("sound", "pass"), ("swapped", "fail")):
        shapes.export(module(**WEIGHTS[weights]), "best.onnx", names)
        (result,) = vitcheck.run(suite, k="export").results
        assert (result.check, result.status) == ("accuracy", status)


def test_a_heads_predictions_keep_the_suites_max_value(project):
    """12-bit values in 16-bit files are nearly black without it."""
    import tifffile

    for file in Path("images/val").iterdir():
        tifffile.imwrite(file.with_suffix(".tif"), 16 * np.array(Image.open(file), np.uint16))
        file.unlink()
    checks = {"accuracy": {"folder": "../data.yaml", "min_map50": 0.8}}
    model = {"source": DETECTOR, "preprocess": {"max_value": 4080}}
    assert vitcheck.run(project.write(model, checks=checks, images=None)).ok


def grade(project, *names, flags=()):
    models = [f"{DETECTOR}={name}.pt" for name in names]
    options = ["--images", "data.yaml", "--size", shapes.SIZE, "--json", "a.json"]
    ran = project.cli("grade", *models, *options, *flags)
    return ran, json.loads(Path("a.json").read_text())["scorecard"]


def test_grade_needs_no_teacher_and_says_which_head_is_worse(project, scenes):
    ran, (sound, swapped) = grade(project, "sound", "swapped")
    expected = shapes.coco(scenes, detections("images/val"))[0]
    assert ran.code == 0 and sound["scores"]["head_map"]["value"] == pytest.approx(expected)
    assert (sound["remark"], swapped["verdict"]) == (None, "pass")
    assert "bee" in swapped["remark"] and "cat" in swapped["remark"]
    assert "swapped.pt passes, but is worse" in ran.text


@pytest.mark.parametrize(("names", "code"), [(["sound"], 0), (["sound", "dead"], 1)])
def test_the_saved_suite_of_a_whole_model_gives_the_same_verdict(project, names, code):
    flags = ["--save-suite", "ci/saved.yaml", "--confidence", 0.4]
    ran, rows = grade(project, *names, flags=flags)
    report = vitcheck.run("ci/saved.yaml")
    assert ran.code == report.exit_code == code
    for row, result in zip(rows, report.results, strict=True):
        assert (result.status, result.metrics["confidence"]) == (row["verdict"], 0.4)
        assert result.metrics["f1"] == row["scores"]["head_f1"]["value"]


class Whole(shapes.Detector):
    """With the features that a teacher is compared with."""

    def forward(self, images):
        features = torch.nn.functional.avg_pool2d(self.excess(images), 8)
        return super().forward(images) | {"features": features}


def test_with_a_teacher_a_whole_models_head_still_decides(project, scenes):
    source = f"python:{__file__}:Whole"
    models = [f"{source}=sound.pt", f"{source}=dead.pt"]
    report = vitcheck.grade(models, teacher=source, images="data.yaml", size=shapes.SIZE)
    sound, dead = (result for result in report.results if result.check == "accuracy")
    assert (sound.status, sound.main_score, dead.reason) == ("pass", "map", "finds_nothing")
    assert sound.metrics["map"] == pytest.approx(shapes.coco(scenes, detections("images/val"))[0])
    assert "map50" in "".join(report.graded[0].scores.keys() - {"head_map50"})


class BarelyMoved(shapes.Classifier):
    """It has learnt its task, and its blocks' weights still look like noise."""

    def __init__(self):
        super().__init__()
        self.blocks = tiny.build(width=64).blocks


def test_health_does_not_call_a_model_random_that_labels_show_to_be_trained(project):
    def health(**checks):
        source = {"source": f"python:{__file__}:BarelyMoved"}
        suite = project.write(source, checks={"health": {}, **checks}, images="../classes")
        return vitcheck.run(suite).results[0]

    assert "still random" in health().message
    shown = health(accuracy={"folder": "../classes", "min_accuracy": 0.7})
    assert shown.status == "pass" and "still random" not in shown.message
