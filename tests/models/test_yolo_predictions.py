"""ultralytics' models and their exports, held to the library's own predictions."""

import functools
import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import small_yolos
import torch
from PIL import Image
from small_yolos import NAMES, PHOTOS, assert_same, export, library, load, predict, prepared

import vitcheck
from vitcheck.errors import ModelError, NotFiniteError
from vitcheck.inference.predictions import ClassMap, Objects, Probabilities
from vitcheck.models.loading import open_model
from vitcheck.models.predictors.framing import batch_of
from vitcheck.models.recognise import entry_of
from vitcheck.spec import ModelSpec, Recipe
from vitcheck.spec.heads import Decoding

PREDICT = Decoding(multi_label=False)
"""`predict` gives each box its best class only."""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("yolos")
    return functools.cache(lambda kind: small_yolos.save(kind, folder))


def results(file, **options):
    photos = [Image.fromarray(photo.pixels) for photo in PHOTOS]
    return small_yolos.theirs(file).predict(photos, rect=False, conf=0.001, **options)


def objects(result):
    rows = result.boxes.data.numpy()
    points = result.keypoints and result.keypoints.data.numpy()
    return Objects(rows[:, :4], rows[:, 4], rows[:, 5], keypoints=points)


@pytest.mark.parametrize("kind", ["detect", "two-headed", "pose"])
def test_boxes_and_keypoints_equal_the_librarys(saved, kind):
    predictor = load(f"ultralytics:{saved(kind)}").predictor
    assert (predictor.kind, predictor.names) == ("boxes", NAMES)
    assert_same(predict(predictor.decoding_as(PREDICT)), map(objects, results(saved(kind))))
    assert bool(predictor.notes) == (kind == "pose")


def test_a_box_may_have_several_classes_as_in_yolo_val(saved):
    predictor = load(f"ultralytics:{saved('detect')}").predictor
    found = predict(predictor)[2]
    assert len(np.unique(found.boxes, axis=0)) < len(found)
    assert predictor.decoding_as(Decoding()) is predictor


@pytest.mark.parametrize("most", [1, 5, 20, 300])
@pytest.mark.parametrize("iou", [0.05, 0.7])
def test_suppressing_the_surest_boxes_first_keeps_those_that_the_library_keeps(saved, most, iou):
    model = load(f"ultralytics:{saved('detect')}", size=256)
    predictor = model.predictor.decoding_as(Decoding(iou=iou, most=most))
    with torch.no_grad():
        (output,) = predictor.inner.run(batch_of(prepared(predictor), model))
    every = library().utils.nms.non_max_suppression(
        output, 0.001, iou, multi_label=True, max_det=most, max_time_img=torch.inf
    )
    for ours, rows in zip(predict(predictor), every, strict=True):
        assert ours.confidences.tolist() == rows[:, 4].tolist()
        assert ours.classes.tolist() == rows[:, 5].tolist()


def test_boxes_are_not_rounded_to_bf16(saved):
    spec = ModelSpec("m", f"ultralytics:{saved('detect')}")
    with open_model(spec, torch.device("cpu"), "bf16") as model, torch.no_grad():
        (output,) = model.predictor.inner.run(batch_of(prepared(model.predictor), model))
    centres = output[:, :2]
    assert (centres != centres.bfloat16()).float().mean() > 0.5


def test_the_second_head_is_used_where_an_export_uses_it(saved):
    predictor = load(f"ultralytics:{saved('two-headed')}").predictor
    second = predict(predictor.decoding_as(Decoding(end_to_end=True)))
    assert_same(second, map(objects, results(saved("two-headed"), nms=False)))
    assert second[0].confidences[0] != predict(predictor)[0].confidences[0]


def test_rtdetr_equals_the_library_within_the_photo(saved):
    found = results(saved("rtdetr"))
    expected = [
        replace(objects(each), boxes=each.boxes.xyxy.numpy().clip(0, each.orig_shape[::-1] * 2))
        for each in found
    ]
    assert_same(predict(load(f"ultralytics:{saved('rtdetr')}").predictor), expected)


def test_each_mask_is_the_librarys_within_its_box(saved):
    ours = predict(load(f"ultralytics:{saved('segment')}").predictor.decoding_as(PREDICT))[0]
    result, shares = results(saved("segment"), retina_masks=True)[0], []
    for mask, row in zip(result.masks.data.numpy(), result.boxes.data.numpy(), strict=True):
        own = ours.masks[np.abs(ours.confidences - row[4]).argmin()]
        if (row[2:4] - row[:2]).min() > 20:
            crop = Image.fromarray(mask).resize((28, 28), Image.NEAREST, tuple(row[:4].tolist()))
            shares.append((own == np.array(crop, bool)).mean())
    assert 0.2 < ours.masks.mean() < 0.8 and len(shares) > 5 and np.mean(shares) > 0.95


def test_oriented_boxes_are_enclosed(saved):
    predictor = load(f"ultralytics:{saved('obb')}").predictor
    expected = results(saved("obb"))[2].obb  # of a square photo, which is scaled evenly
    ours = predict(predictor.decoding_as(PREDICT))[2]
    np.testing.assert_allclose(ours.boxes, expected.xyxy.clip(0, 171), atol=0.01)
    assert "enclose" in predictor.notes[0]


def test_class_maps_and_probabilities_equal_the_librarys(saved):
    maps = [ClassMap(each.semantic_mask.data.numpy()) for each in results(saved("semantic"))]
    assert len(np.unique(maps[0].classes)) == 3
    assert_same(predict(load(f"ultralytics:{saved('semantic')}").predictor), maps)
    shares = [Probabilities(each.probs.data.numpy()) for each in results(saved("classify"))]
    assert_same(predict(load(f"ultralytics:{saved('classify')}").predictor), shares)


def test_a_suites_labels_size_and_preprocessing_hold(saved):
    source = f"ultralytics:{saved('detect')}"
    model = load(source, labels=("x", "y", "z"), size=96)
    assert model.predictor.names == {0: "x", 1: "y", 2: "z"} and model.canary.features is not None
    expected = map(objects, results(saved("detect"), imgsz=96))
    assert_same(predict(model.predictor.decoding_as(PREDICT)), expected)
    padded, squashed, swapped = (
        prepared(load(source, preprocess=stated).predictor)[0].pixels
        for stated in ({}, {"fit": "squash"}, {"bands": (2, 1, 0)})
    )
    assert (padded[0] == 114).all() and not (squashed[0] == 114).all()
    assert (swapped == padded[..., ::-1]).all()
    with pytest.raises(ModelError, match="2 names, and its head 3"):
        _ = load(source, labels=("x", "y")).predictor


def altered(file, target, change):
    content = torch.load(file, weights_only=False)
    change(content)
    torch.save(content, target)
    return f"ultralytics:{target}"


def test_a_head_that_was_not_trained_with_its_backbone_gives_no_predictions(saved, tmp_path):
    def untrained(content):
        del content["train_args"]
        content["model"].names = {number: str(number) for number in NAMES}

    def digits(content):
        content["model"].names = {number: str(number) for number in NAMES}

    file = saved("detect")
    assert load(altered(file, tmp_path / "start.pt", untrained)).predictor is None
    assert load(altered(file, tmp_path / "exported_last.pt", dict)).predictor is None
    assert load(altered(file, tmp_path / "digits.pt", digits)).predictor


def test_confidences_of_nan_are_not_taken_for_no_objects(saved, tmp_path):
    def poison(content):
        content["model"].model[-1].cv3[0][-1].bias.data[0] = torch.nan

    source = altered(saved("detect"), tmp_path / "nan.pt", poison)
    for each in (source, f"onnx:{export(tmp_path / 'nan.pt', 'nms.onnx', nms=True)}"):
        with pytest.raises(NotFiniteError):
            predict(load(each).predictor)


def test_a_run_keeps_its_size_and_a_distilled_one_gives_its_student(saved, tmp_path):
    from ultralytics.nn.distill_model import DistillationModel

    def distilling(content):
        student = content.pop("model")
        student.args = library().cfg.get_cfg(overrides={"imgsz": 64})
        content["ema"] = DistillationModel(small_yolos.theirs(saved("two-headed")).model, student)

    def with_a_path(content):
        content["model"].args = {"imgsz": 64, "project": tmp_path}

    expected = predict(load(f"ultralytics:{saved('detect')}").predictor)
    for change in (distilling, with_a_path):
        model = load(altered(saved("detect"), tmp_path / "last.pt", change))
        assert_same(predict(model.predictor), expected)


def held_to(project, original, source, **keys):
    models = {
        "model": {"source": f"ultralytics:{original}", "checks": {"health": False}, **keys},
        "copy": {"source": source, "golden_of": "model"},
    }
    suite = project.write(models=models, size=None, checks=None)
    assert vitcheck.record(suite, k="model::").ok
    return vitcheck.run(suite, k="copy")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("detect", {}),
        ("detect", {"nms": True, "conf": 0.55, "iou": 0.3}),
        ("two-headed", {"nms": False}),
        ("segment", {"nms": True, "conf": 0.55}),
        ("pose", {"batch": 2}),
        ("rtdetr", {}),
        ("classify", {"dynamic": True}),
    ],
)
def test_an_onnx_export_predicts_as_its_model_and_passes_as_exact(saved, project, kind, options):
    source = f"onnx:{export(saved(kind), 'copy.onnx', **options)}"
    copy = load(source).predictor
    assert (copy.names, copy.threshold) == (NAMES, options.get("conf", 0))
    expected = predict(load(f"ultralytics:{saved(kind)}").predictor.decoding_as(copy.decoding))
    if copy.threshold:
        expected = [own.take(own.confidences > copy.threshold) for own in expected]
    assert_same(predict(copy), expected)
    assert copy.faults(prepared(copy)) == []
    report = held_to(project, saved(kind), source)
    assert report.exit_code == 0 and not any(result.caveat for result in report.results)


def test_an_export_that_gives_classes_for_logits_is_read_as_the_library_reads_it(saved, project):
    file = export(saved("semantic"), "map.onnx")
    maps = [ClassMap(each.semantic_mask.data.numpy()) for each in results(file)]
    assert_same(predict(load(f"onnx:{file}").predictor), maps)
    assert held_to(project, saved("semantic"), f"onnx:{file}").exit_code == 0


def scaled(file, by):
    """Multiplies its output, after all else."""
    model = onnx.load(file)
    next(node for node in model.graph.node if "output0" in node.output).output[0] = "whole"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(by), "by"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["whole", "by"], ["output0"]))
    onnx.save(model, file)
    return f"onnx:{file}"


@pytest.mark.parametrize(("kind", "nms"), [("detect", True), ("two-headed", False)])
def test_a_fault_after_the_head_does_not_pass_as_exact(saved, project, kind, nms):
    source = scaled(export(saved(kind), "dim.onnx", nms=nms), [1, 1, 1, 1, 0.98, 1])
    assert held_to(project, saved(kind), source).exit_code != 0


@pytest.mark.parametrize(
    ("kind", "options"), [("detect", {"nms": True}), ("classify", {}), ("semantic", {})]
)
def test_an_export_of_other_weights_fails_as_exact(saved, project, kind, options):
    def nudge(content):
        content["model"].model[1].conv.weight.data *= 1.05

    altered(saved(kind), other := project.root / "other.pt", nudge)
    source = f"onnx:{export(other, 'other.onnx', **options)}"
    assert held_to(project, saved(kind), source).exit_code == 1


def test_a_golden_from_before_the_second_head_was_recorded_still_passes(
    saved, project, monkeypatch
):
    suite = project.write({"source": f"ultralytics:{saved('two-headed')}"}, checks=["outputs"])
    with monkeypatch.context() as patch:
        patch.setattr("vitcheck.models.sources.ultralytics._as_exported", lambda *_: {})
        assert vitcheck.record(suite).ok
    assert vitcheck.run(suite).exit_code == 0


def test_an_export_keeps_the_pixels_of_a_golden_from_before_its_metadata_was_read(saved):
    spec = ModelSpec("m", f"onnx:{export(saved('detect'), 'own.onnx')}")
    fresh = load(spec.source)
    assert (fresh.recipe.fit, fresh.recipe.mean, fresh.recipe.size) == ("squash", (0, 0, 0), 64)
    with open_model(spec, torch.device("cpu"), inherited=Recipe(size=64)) as model:
        assert model.recipe == Recipe(size=64)
        assert_same(predict(model.predictor), predict(fresh.predictor))


def test_a_copy_is_framed_as_its_original_states(project):
    models = {
        "model": {"source": "ultralytics:best.pt", "preprocess": {"fit": "squash"}},
        "copy": {"source": "onnx:best.onnx", "golden_of": "model"},
    }
    suite = vitcheck.load_suite(project.write(models=models))
    assert suite.models["copy"].preprocess == {"fit": "squash"}


def test_boxes_in_the_first_image_only_are_a_fault(saved):
    def faults(**options):
        file = export(saved("detect"), "free.onnx", dynamic=True, nms=True, **options)
        predictor = load(f"ultralytics:{file}").predictor
        return predictor.faults(prepared(predictor))

    assert "first image only" in faults()[0]
    assert faults(batch=2) == []


def test_dynamic_quantisation_is_no_fault_of_batching(saved):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    file = export(saved("detect"), "free.onnx", dynamic=True)
    quantize_dynamic(file, file.with_name("int8.onnx"), weight_type=QuantType.QUInt8)
    predictor = load(f"onnx:{file.with_name('int8.onnx')}").predictor
    assert predictor.faults(prepared(predictor)) == []


@pytest.mark.parametrize("options", [{}, {"nms": True, "conf": 0.55, "iou": 0.3}])
def test_an_openvino_export_predicts_as_its_model(saved, project, options):
    name = f"{len(options)}_openvino_model"
    source = entry_of(export(saved("detect"), name, "openvino", **options))["source"]
    copy = load(source).predictor
    assert copy.threshold == options.get("conf", 0)
    expected = predict(load(f"ultralytics:{saved('detect')}").predictor.decoding_as(copy.decoding))
    assert_same(predict(copy), [own.take(own.confidences > copy.threshold) for own in expected])
    assert options or held_to(project, saved("detect"), source).exit_code == 0
    assert not any(name.startswith("openvino_telemetry") for name in sys.modules)


@pytest.mark.parametrize("name", ["best.torchscript", "best_saved_model", "best.pkl"])
def test_a_format_that_runs_code_is_refused(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ModelError, match="without running its code"):
        load(f"ultralytics:{tmp_path / name}")


def test_a_bare_path_says_what_it_is(saved, tmp_path):
    best = tmp_path / "run" / "weights" / "best.pt"
    best.parent.mkdir(parents=True)
    best.write_bytes(saved("detect").read_bytes())
    torch.save({"weight": torch.ones(2)}, tmp_path / "state.pt")
    (tmp_path / "detr").mkdir()
    (tmp_path / "detr/config.json").write_text(json.dumps({"model_type": "detr"}))
    for name in ("a.onnx", "a.engine", "a.json", "a.txt", "detr/model.safetensors"):
        (tmp_path / name).touch()
    for path in (best, best.parent, best.parent.parent):
        assert entry_of(path) == {"source": f"ultralytics:{best}"}
    known = {"a.onnx": "onnx", "a.engine": "ultralytics", "a.json": "predictions", "detr": "hf"}
    for name, prefix in known.items():
        assert entry_of(tmp_path / name) == {"source": f"{prefix}:{tmp_path / name}"}
    for name in ("state.pt", "a.txt", "absent.onnx", "."):
        assert entry_of(tmp_path / name) is None
    with pytest.raises(ModelError, match="lacks the metadata"):
        load(f"ultralytics:{tmp_path / 'a.engine'}")
