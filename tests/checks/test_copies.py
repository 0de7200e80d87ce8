"""A copy under `golden_of` is judged by its predictions, and no selection leaves it unchecked."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
import shapes
import small_yolos
import tifffile
import tiny
import torch
from shapes import DETECTOR, WEIGHTS

import vitcheck

pytestmark = pytest.mark.usefixtures("scenes")
LABELS = {"accuracy": {"folder": "../data.yaml"}}


@pytest.fixture
def held(project):
    """The results of one copy, once its original is recorded."""

    def held(copy, checks=None, original=DETECTOR, images="../images/val/s0*", **selection):
        copy = {"source": DETECTOR, "golden_of": "model", "tolerance": "quantized"} | copy
        models = {"model": {"source": original}, "copy": copy}
        project.write(models=models, checks={"outputs": {}} | (checks or {}), images=images)
        assert vitcheck.record(project.suite, k="model::").ok
        return vitcheck.run(project.suite, **{"k": "copy::"} | selection).results

    return held


def outcomes(results):
    return {(result.check, result.status) for result in results}


@pytest.mark.parametrize(
    ("checks", "judge", "tolerance"),
    [(None, "agreement", "reduced"), (LABELS, "accuracy", "quantized")],
)
def test_labels_judge_a_copy_or_else_its_agreement(held, checks, judge, tolerance):
    for args, status in (({"scale": 0.98}, "pass"), (WEIGHTS["swapped"], "fail")):
        results = held({"args": args, "tolerance": tolerance}, checks)
        assert outcomes(results) == {(judge, status)}


def test_exact_and_a_stated_limit_still_compare_tensors(held):
    close = {"args": {"scale": 0.98}}
    assert outcomes(held(close | {"tolerance": "exact"})) == {("outputs", "fail")}
    stated = close | {"checks": {"outputs": {"max_output_error": 1e-3}}}
    assert outcomes(held(stated)) == {("outputs", "fail"), ("agreement", "pass")}


@pytest.mark.parametrize("k", ["outputs", "agreement", "accuracy", "not accuracy"])
def test_every_selection_still_judges_a_copy(held, k):
    broken = held({"args": WEIGHTS["dead"]}, LABELS, k=f"copy:: and {k}")
    assert "fail" in {result.status for result in broken}
    Path("damaged.onnx").write_text("not a model")
    unread = held({"source": "onnx:../damaged.onnx"}, LABELS, k=f"copy:: and {k}")
    assert {result.status for result in unread} == {"error"}


def test_labels_that_turn_out_not_to_apply_leave_it_to_agreement(held):
    checks = {"accuracy": {"folder": "../seg", "optional": True, "ratchet": False}}
    assert outcomes(held({"args": WEIGHTS["swapped"]}, checks)) == {("agreement", "fail")}


def test_a_copy_is_not_passed_where_its_original_cannot_run(held, project):
    assert outcomes(held({})) == {("agreement", "pass")}
    gone = project.suite.read_text().replace('"model": {', '"model": {"checkpoint": "gone.pt",')
    project.suite.write_text(gone)
    assert outcomes(vitcheck.run(project.suite, k="copy::").results) == {("agreement", "error")}


@pytest.mark.parametrize(("checks", "judge"), [(None, "agreement"), (LABELS, "accuracy")])
def test_a_results_file_is_a_copy_with_no_tolerance_stated(held, checks, judge):
    copy = {"source": "predictions:../device.json", "tolerance": "exact"}
    for name, status in (("sound", "pass"), ("worse", "fail")):
        shapes.results_file("device.json", **WEIGHTS[name])
        assert outcomes(held(copy, checks, images="../images/val")) == {(judge, status)}


def test_a_backbones_copy_needs_no_images_for_agreement_and_can_be_swept(project):
    model = {"source": project.tiny, "args": {"head": False}}
    models = {"model": model, "copy": model | {"golden_of": "model", "tolerance": "reduced"}}
    checks = {"knn": {"folder": "../classes", "min_accuracy": 0.4}}
    torch.save(tiny.build(head=False).state_dict(), "tiny.pt")
    for images in (None, "sample:chelsea"):
        suite = project.write(models=models, checks=checks, images=images)
        for report in (vitcheck.run(suite), vitcheck.sweep(suite, "copy", ["tiny.pt"])):
            assert outcomes(report.results) == {("knn", "pass")}


def test_a_classifier_of_more_bands_than_a_photo_has_is_held_to_its_tensors(project):
    for index, pixels in enumerate(np.random.default_rng(0).integers(255, size=(2, 16, 16, 5))):
        tifffile.imwrite(f"{index}.tif", pixels.astype(np.uint8), planarconfig="contig")
    model = {"source": project.tiny, "preprocess": {"bands": [2, 3, 4]}}
    models = {"model": model, "copy": model | {"golden_of": "model", "tolerance": "reduced"}}
    suite = project.write(models=models, images="../*.tif", checks=["topk"])
    assert vitcheck.record(suite).ok
    assert outcomes(vitcheck.run(suite, k="copy").results) == {("topk", "pass")}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolos")
    return functools.cache(lambda kind: small_yolos.save(kind, folder))


@pytest.fixture
def exported(held, saved, project):
    photos = project.photos(6)

    def exported(kind, change=None, tolerance="reduced", **options):
        file = small_yolos.export(saved(kind), "copy.onnx", **options)
        if change:
            onnx.save(change(onnx.load(file)), file)
        copy = {"source": f"onnx:{file}", "tolerance": tolerance}
        return held(copy, original=f"ultralytics:{saved(kind)}", images=str(photos))

    return exported


def test_the_original_is_held_to_an_exports_own_threshold(exported, project):
    (result,) = exported("detect", nms=True, conf=0.55)
    assert result.status == "pass" and result.metrics["agreement"] == pytest.approx(1, abs=1e-3)
    said = project.cli("run", project.suite).text
    assert said.count("under 0.55, so both were held to that") == 1


def test_boxes_in_the_first_image_of_a_batch_only_fail(exported):
    (result,) = exported("detect", nms=True, dynamic=True)
    assert (result.status, result.reason) == ("fail", "broken_export")
    assert "first image only" in result.finding


def test_an_fp16_overflow_fails_though_the_answers_on_a_cpu_are_right(exported):
    def through_fp16(model):
        make = onnx.helper.make_node
        next(node for node in model.graph.node if "output0" in node.output).output[0] = "whole"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16(6e4), "large"))
        model.graph.node.extend(
            [
                make("Cast", ["whole"], ["half"], to=onnx.TensorProto.FLOAT16),
                make("Mul", ["half", "large"], ["grown"], name="grow"),
                make("Div", ["grown", "large"], ["back"]),
                make("Cast", ["back"], ["output0"], to=onnx.TensorProto.FLOAT),
            ]
        )
        return model

    (result,) = exported("detect", through_fp16)
    assert (result.status, result.reason) == ("fail", "broken_export") and "grow" in result.message


def test_a_detectors_export_that_cannot_be_read_is_neither_passed_nor_ranked(exported, saved):
    def bare(model):
        del model.metadata_props[:]
        return model

    assert ("agreement", "error") in outcomes(exported("detect", bare))
    best = saved("detect")
    (result,) = vitcheck.compare(best, best.with_name("copy.onnx"), images="photos").results
    assert result.status == "error" and "metadata" in result.finding


def test_an_end_to_end_copy_finds_an_older_golden_stale_until_it_is_recorded(
    exported, project, monkeypatch
):
    with monkeypatch.context() as patch:  # as the last release recorded it
        patch.setattr("vitcheck.models.sources.ultralytics._as_exported", lambda *_: {})
        older = exported("two-headed", tolerance="exact", nms=False)
    assert outcomes(older) == {("outputs", "stale")}
    assert vitcheck.run(project.suite, k="model::").ok
    assert vitcheck.record(project.suite).ok and vitcheck.run(project.suite).ok


def test_bare_paths_compare_a_yolo_with_its_exports(project, saved):
    best = saved("segment")
    files = [
        small_yolos.export(best, "raw.onnx"),
        small_yolos.export(best, "nms.onnx", nms=True, conf=0.55),
    ]
    assert project.cli("compare", best, *files, "--images", project.photos(6)).code == 0


@pytest.mark.parametrize("name", ["best.onnx", "best_openvino_model"])
def test_an_export_is_graded_beside_its_teachers_untrained_network(project, saved, name):
    best = saved("classify")
    file = small_yolos.export(best, name, "onnx" if name.endswith("onnx") else "openvino")
    report = vitcheck.grade(file, teacher=str(best), images="classes")
    assert [card.role for card in report.scorecard] == ["teacher", "student", "untrained"]
