"""`compare` on detectors, segmenters and classifiers, by their own predictions."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import labelled_data
import numpy as np
import onnx
import pytest
import shapes
import small_yolos
import tiny
import torch
from conftest import TINY
from PIL import Image
from scipy import stats
from shapes import CLASSIFIER, DETECTOR, SEGMENTER, WEIGHTS, detections, results_file

import vitcheck
from vitcheck.errors import UsageError
from vitcheck.reports.json import read

pytestmark = pytest.mark.usefixtures("scenes")


def compare(*models, images="data.yaml", source=DETECTOR, **options):
    named = (f"{source}={name}.pt" if name in WEIGHTS else name for name in models)
    return vitcheck.compare(*named, images=images, size=shapes.SIZE, **options)


def outcomes(report):
    return [(result.status, result.reason) for result in report.results]


def found_objects(truth, found):
    """At an IoU of 0.5 and a confidence of 0.25. No two objects here overlap."""
    from pycocotools.mask import iou

    sure = [row for row in found if row["score"] >= 0.25]
    return len(sure), {
        number
        for number, true in enumerate(truth)
        for row in sure
        if all(row[key] == true[key] for key in ("image_id", "category_id"))
        and iou([row["bbox"]], [true["bbox"]], [0])[0, 0] >= 0.5
    }


def test_each_model_is_held_to_the_first_in_every_report(project, scenes):
    files = [results_file(f"{name}.json", **WEIGHTS[name]) for name in ("sound", "worse")]
    flags = ["--json", "out/a.json", "--junit", "out/a.xml", "--markdown", "out/a.md"]
    models = [f"{DETECTOR}=sound.pt", *files, "--size", 64]
    ran = project.cli("compare", *models, "--images", "data.yaml", *flags)
    first, same, worse = rows = json.loads(Path("out/a.json").read_text())["scorecard"]
    assert ran.code == 1
    assert [(row["role"], row["verdict"]) for row in rows] == [
        ("reference", None),
        ("student", "pass"),
        ("student", "fail"),
    ]
    right, values = {}, {}
    for row, name in ((first, "sound"), (worse, "worse")):
        found = detections("images/val", **WEIGHTS[name])
        count, right[name] = found_objects(scenes, found)
        hits = len(right[name])
        shares = hits / count, hits / len(scenes), 2 * hits / (count + len(scenes))
        keys = [f"head_{key}" for key in ("map", "map50", "precision", "recall", "f1")]
        values[name] = dict(zip(keys, (*shapes.coco(scenes, found), *shares), strict=True))
        scores = row["scores"]
        assert {key: s["value"] for key, s in scores.items()} == pytest.approx(values[name])
        assert all(s["low"] <= s["value"] <= s["high"] for s in scores.values())
    for key, moved in worse["change"].items():
        assert moved["value"] == pytest.approx(values["worse"][key] - values["sound"][key])
    assert worse["change"].keys() == values["worse"].keys()
    assert worse["change"]["head_map"]["high"] < 0
    assert (worse["lost"], worse["gained"]) == (len(right["sound"] - right["worse"]), 0)
    assert (same["lost"], same["gained"], same["change"]["head_map"]["value"]) == (0, 0, 0)

    stored = read(Path("out/a.json"))
    assert (stored.exit_code, stored.main_score) == (1, "head_map")
    assert outcomes(stored) == [("pass", None), ("fail", "worse_than_original")]
    assert stored.scorecard[2].change["head_map"].model_dump() == worse["change"]["head_map"]
    cases = ElementTree.parse("out/a.xml").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [False, True]
    page = Path("out/a.md").read_text()
    assert "worse.json is worse than" in page and f"{values['worse']['head_map']:.3f}" in page


def test_a_model_is_no_worse_than_itself_and_a_better_one_passes():
    assert outcomes(compare("sound", "sound")) == [("pass", None)]
    better = compare("worse", "sound")
    assert better.exit_code == 0 and better.graded[0].change["head_map"].low > 0


def test_max_drop_allows_a_drop_that_large():
    drop = -min(each.value for each in compare("sound", "worse").graded[0].change.values())
    assert compare("sound", "worse", max_drop=0.05).exit_code == 1
    allowed = {"max_drop": drop + 0.01}
    assert outcomes(compare("sound", "worse", **allowed)) == [("error", "too_few_images")]
    assert compare("sound", "worse", **allowed, max_unseen_drop=0.6).exit_code == 0


def test_too_few_images_give_no_pass():
    assert outcomes(compare("sound", "sound", max_images=8)) == [("error", "too_few_images")]


def test_a_model_that_finds_nothing_fails_and_is_no_reference():
    Path("empty.json").write_text("[]")
    for images in ("data.yaml", "images/val/*.png"):
        report = compare("sound", "dead", "empty.json", images=images)
        assert outcomes(report) == [("fail", "finds_nothing")] * 2
        assert outcomes(compare("dead", "sound", images=images)) == [("error", "inconclusive")]


def test_dimmed_confidences_fail_by_f1_at_the_confidence_that_is_used():
    report = compare("sound", "dim")
    moved = report.graded[0].change
    assert outcomes(report) == [("fail", "worse_than_original")]
    assert moved["head_map"].value == pytest.approx(0) and moved["head_f1"].high < 0
    assert compare("sound", "dim", confidence=0.1).exit_code == 0


def test_confidences_are_not_compared_across_libraries():
    as_yolo = [
        row | {"file_name": f"{row['image_id']}.png", "category_id": row["category_id"] + 1}
        for row in detections("images/val")
    ]
    unsure = as_yolo[0] | {"score": 0.001}  # as `yolo val` keeps
    Path("yolo.json").write_text(json.dumps([*as_yolo, unsure]))
    normalize = {"mean": shapes.IMAGENET_MEAN, "std": shapes.IMAGENET_STD}
    lightlys = {"classes": dict(enumerate(shapes.NAMES)), "image_normalize": normalize}
    metadata = {key: json.dumps(value) for key, value in lightlys.items()}
    for name in ("dim", "worse"):
        shapes.export(shapes.Detector(**WEIGHTS[name]), f"{name}.onnx", metadata=metadata)
    dim, worse = vitcheck.compare("yolo.json", "dim.onnx", "worse.onnx", images="data.yaml").graded
    assert dim.change["head_f1"].high < -0.1
    assert (dim.verdict, worse.verdict) == ("pass", "fail")


@pytest.mark.parametrize("images", ["data.yaml", "images/val/*.png"])
def test_swapped_classes_fail_and_are_named(images):
    (result,) = compare("sound", "swapped", images=images).results
    assert result.status == "fail" and "bee" in result.message and "cat" in result.message
    mixups = {(each.true, each.predicted) for each in result.evidence.changes.mixups}
    assert mixups == {("bee", "cat"), ("cat", "bee")}


def test_classes_are_matched_by_name_and_a_head_for_others_is_refused(scenes):
    table = Path("boxes.csv").read_text().splitlines()
    Path("some.csv").write_text("\n".join(row for row in table if ",ant," not in row))
    shown = {row["image_id"] for row in scenes if row["category_id"]}
    expected = shapes.coco(scenes, detections("images/val"), (1, 2), shown)[0]
    report = compare("sound", "sound", images="some.csv")
    assert report.ok and report.graded[0].scores["head_map"].value == pytest.approx(expected)

    Path("data.yaml").write_text(json.dumps({"val": "images/val", "names": ["x", "y", "z"]}))
    with pytest.raises(UsageError, match="does not fit the data"):
        compare("sound", "worse")


@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: json.dumps(rows)[:-20],
        lambda rows: json.dumps([row | {"image_id": "elsewhere"} for row in rows]),
        lambda rows: json.dumps([row | {"category_id": 17} for row in rows]),
    ],
    ids=["cut short", "other images", "other classes"],
)
def test_a_damaged_results_file_is_an_error_on_either_side_and_has_no_score(project, damage):
    Path("bad.json").write_text(damage(detections("images/val")))
    sound, worse = results_file("sound.json"), results_file("worse.json", **WEIGHTS["worse"])
    report = compare(sound, "bad.json", worse)
    assert [card.verdict for card in report.graded] == ["error", "fail"]
    assert report.exit_code == 2 and not report.graded[0].scores
    report = compare("bad.json", sound)
    assert report.exit_code == 2 and "bad.json" in report.results[0].finding
    ran = project.cli("grade", "bad.json", "--images", "data.yaml")
    assert ran.code == 2 and "teacher" not in ran.text and "architecture" not in ran.text


def test_by_scores_each_value_of_a_column(scenes):
    (result,) = compare("sound", "worse", images="boxes.csv", by="site").results
    assert [each.value for each in result.slices] == ["north", "south"]
    for each, first in zip(result.slices, (1, 0), strict=True):
        images = [f"s{index:02}" for index in range(first, 48, 2)]
        for score, name in ((each.score, "worse"), (each.original, "sound")):
            found = detections("images/val", **WEIGHTS[name])
            assert score.value == pytest.approx(shapes.coco(scenes, found, images=images)[0])
    with pytest.raises(vitcheck.VitcheckError, match="table"):
        compare("sound", "worse", by="site")


def runs(recipe, sides):
    Path(recipe).mkdir()
    for seed, least in enumerate(sides):
        results_file(f"{recipe}/{seed}.json", least=least)
    return f"{recipe}/*.json"


def test_with_seeds_the_interval_includes_the_spread_between_runs(project, scenes):
    sides = {"old": (0, 13, 17), "new": (12, 16, 21)}
    old, new = (runs(*each) for each in sides.items())
    maps = [
        [shapes.coco(scenes, detections("images/val", least=least))[0] for least in each]
        for each in sides.values()
    ]
    welch = stats.ttest_ind(maps[1], maps[0], equal_var=False).confidence_interval()
    ran = project.cli("compare", old, new, "--seeds", "--images", "data.yaml", "--json", "a.json")
    first, second = read(Path("a.json")).scorecard
    moved = second.change["head_map"]
    assert (first.model, second.model) == (old, new)
    assert second.scores["head_map"].value == pytest.approx(np.mean(maps[1]))
    assert (moved.low, moved.high) == pytest.approx(welch, abs=0.02)
    assert ran.code == 2  # though any one of these pairs of files would fail
    assert compare("old/1.json", "new/1.json").exit_code == 1


def test_a_recipe_is_judged_with_every_one_of_its_runs():
    old, same, worse = runs("old", (0, 9, 10)), runs("same", (0, 0, 9)), runs("worse", (20,) * 3)
    report = compare(old, same, worse, seeds=True)
    assert outcomes(report) == [("pass", None), ("fail", "worse_than_original")]
    results_file("same/2.json", **WEIGHTS["dead"])
    assert outcomes(compare(old, same, seeds=True)) == [("fail", "finds_nothing")]
    Path("same/2.json").write_text("{")
    for order in ((old, same), (same, old)):
        report = compare(*order, seeds=True)
        assert report.exit_code == 2 and "2.json" in report.results[0].finding
    with pytest.raises(UsageError, match="two runs or more"):
        compare(old, "same/0.json", seeds=True)


def test_a_segmenters_miou_is_torchmetrics_and_its_export_is_read_as_it_is():
    from torchmetrics.functional.classification import multiclass_jaccard_index

    export = shapes.export(shapes.Segmenter(), "model.onnx", ["out"])
    report = compare("sound", export, "swapped", images="seg", source=SEGMENTER)
    files = sorted(Path("seg/images").iterdir())
    truth = torch.tensor(np.stack([Image.open(f"seg/masks/{file.name}") for file in files]))
    for card, name in zip(report.scorecard, ("sound", "sound", "swapped"), strict=True):
        said = shapes.outputs(shapes.Segmenter(**WEIGHTS[name]), files)["logits"].argmax(1)
        expected = multiclass_jaccard_index(said, truth.long(), 4)
        assert card.scores["head_miou"].value == pytest.approx(float(expected), abs=1e-6)
    assert outcomes(report) == [("pass", None), ("fail", "worse_than_original")]
    report = compare("sound", export, "swapped", images="seg/images/*.png", source=SEGMENTER)
    assert [card.verdict for card in report.graded] == ["pass", "fail"]


@pytest.mark.parametrize("output", ["logits", "out"])
def test_a_classifiers_export_takes_its_originals_class_names(output):
    files = [
        shapes.export(shapes.Classifier(**WEIGHTS[name]), f"{name}.onnx", [output])
        for name in ("sound", "swapped")
    ]
    photos = sorted(Path("classes").glob("*/*"))
    said = shapes.outputs(shapes.Classifier(), photos)["logits"].argmax(1)
    right = np.array(shapes.Classifier.labels)[said] == [photo.parent.name for photo in photos]
    report = compare("sound", *files, images="classes", source=CLASSIFIER)
    sound, swapped = report.graded
    assert (sound.verdict, swapped.verdict, sound.lost) == ("pass", "fail", 0)
    assert sound.scores["head_accuracy"].value == pytest.approx(np.mean(right), abs=0.03)
    assert swapped.lost - swapped.gained == round(-48 * swapped.change["head_accuracy"].value)

    report = compare("sound", *files, images="classes/**", source=CLASSIFIER)
    assert [card.verdict for card in report.graded] == ["pass", "fail"]
    assert report.graded[0].scores["agreement"].value == 1


def test_an_export_with_no_metadata_takes_its_originals_preprocessing(project):
    best = small_yolos.save("classify", project.root)
    model = onnx.load(file := small_yolos.export(best, "bare.onnx"))
    del model.metadata_props[:]
    onnx.save(model, file)
    report = vitcheck.compare(best, file, images=project.photos(24))
    assert report.ok and report.graded[0].scores["agreement"].value == pytest.approx(1, abs=1e-3)
    assert not any(note.reason == "assumed_preprocessing" for note in report.models[1].note_details)


def test_backbones_and_heads_with_no_labels_of_their_own_are_ranked_as_before(project):
    labelled_data.tags(Path("classes"))
    photos, other = project.photos(24), f"{TINY}=other.pt"
    torch.save(tiny.build(seed=1).state_dict(), "other.pt")
    for images, main in ((photos, "quality"), ("classes", "linear"), ("tags.csv", "multilabel")):
        report = vitcheck.compare(TINY, other, images=images, size=32)
        assert [card.model for card in report.ranking] == [TINY, other]
        assert {result.check for result in report.results} >= {"health", main}
        assert "reference" not in {card.role for card in report.scorecard}
    with pytest.raises(UsageError, match="ranked as backbones"):
        vitcheck.compare(TINY, other, images=photos, max_drop=0.1)


def test_a_references_cached_answers_follow_its_files_and_the_images():
    """Its weights lie in a second file, so the first stays the same."""
    classes = {"classes": json.dumps(dict(enumerate(shapes.NAMES)))}

    def save(name):
        model = onnx.load(
            shapes.export(shapes.Detector(**WEIGHTS[name]), "model.onnx", metadata=classes)
        )
        external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        Path("weights.bin").unlink(missing_ok=True)
        onnx.save(model, "model.onnx", **external)

    def itself():
        """The second is never cached."""
        report = vitcheck.compare("model.onnx", "model.onnx", images="data.yaml")
        cached, fresh = (card.scores["head_map"].value for card in report.scorecard)
        assert cached == fresh
        return fresh

    save("sound")
    first = itself()
    assert itself() == first
    shutil.copy("images/val/s01.png", "images/val/s00.png")
    assert (second := itself()) != first
    weights = np.fromfile("weights.bin", np.float32)
    np.where(weights == -0.5, 0, weights).tofile("weights.bin")
    assert itself() < second / 2
    save("worse")
    assert second / 2 < itself() < second
