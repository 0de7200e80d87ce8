"""`detection`: the frozen probe, the fine-tune, and what they report."""

import copy
import io
from pathlib import Path

import box_data
import numpy as np
import pytest
import torch
from PIL import Image
from second_device import SecondDevice
from sklearn.linear_model import Ridge

import vitcheck
from vitcheck.errors import SuiteError
from vitcheck.inference import devices
from vitcheck.metrics import box_coding, box_probe
from vitcheck.metrics.average_precision import TrueBoxes

SOURCE = f"python:{box_data.__file__}:build"
TUNED = {"finetune": True, "finetune_steps": 30}


@pytest.fixture
def data(project):
    return box_data.write(Path("boxes"), {"train": 24, "val": 16})


def suite(project, options=(), teacher=None, **student):
    options = {"folder": "../boxes/data.yaml", "min_map50": 0} | dict(options)
    models = {"small": {"source": SOURCE, "args": student, "preprocess": box_data.PREPROCESS}}
    if teacher is not None:
        models["big"] = {"source": SOURCE, "args": teacher, "reference": True}
        options["teacher"] = "big"
    checks = {"detection": {name: value for name, value in options.items() if value is not None}}
    return project.write(models=models, checks=checks)


def run(path, command=vitcheck.run, **settings):
    (result,) = command(path, **settings).results
    return result


def test_the_probe_is_scikit_learns_ridge_on_every_map():
    torch.manual_seed(0)
    images = [[3 + torch.randn(5, 4, 6), torch.randn(3, 2, 3)] for _ in range(7)]
    no = np.zeros(1, bool)
    truth = TrueBoxes(np.array([[0.1, 0.2, 0.7, 0.9]]), np.array([1]), no, no, 1)
    probe = box_probe.BoxProbe(images[0], 2)
    for levels in images:
        probe.add(levels, truth)
    probe.add(images.pop(), truth, sign=-1)

    def rows(fine, coarse):
        larger = torch.nn.functional.interpolate(coarse[None], (4, 6), mode="bilinear")[0]
        return torch.cat([fine, larger]).flatten(1).T.numpy()

    known, targets = (
        np.vstack([rows(*each) for each in images]),
        box_coding.encode(truth, (4, 6), 2),
    )
    heat, sides = np.tile(targets.heat, (6, 1)), np.tile(targets.sides, (6, 1))
    predicted = []
    for wanted, weights in ((heat, np.ones(len(heat))), (sides, heat.max(1))):
        scale = np.cov(known.T, aweights=weights, ddof=0).diagonal() ** 0.5
        ridge = Ridge(box_probe.PENALTY * weights.sum()).fit(known / scale, wanted, weights)
        predicted.append(torch.tensor(ridge.predict(rows(*images[0]) / scale)).float())
    found, expected = probe.fit().detect(images[0]), box_coding.decode(*predicted, (4, 6))
    assert found.confidence == pytest.approx(expected.confidence, abs=1e-3)
    assert found.corners == pytest.approx(expected.corners, abs=1e-3)


def test_a_network_that_sees_the_boxes_passes_and_a_blind_one_fails(project, data):
    seeing = run(suite(project, {"min_map50": 0.3}))
    assert seeing.status == "pass" and "strides of 8, 16, 32" in seeing.message
    assert [each.name for each in seeing.evidence.classes] == ["ant", "bee", "cat"]
    assert np.mean([*seeing.scores["map50"].per_image.values()]) == pytest.approx(
        seeing.metrics["map50"]
    )
    assert "map50_small" in seeing.metrics and "map50_large" not in seeing.metrics
    assert "finetuned_map50" not in seeing.metrics
    one_by_one = run(suite(project, {"min_map50": 0.3}), batch_size=1)
    assert one_by_one.metrics["map50"] == pytest.approx(seeing.metrics["map50"], abs=1e-3)

    blind = run(suite(project, {"min_map50": 0.3}, teacher={}, blind=True))
    assert blind.status == "fail" and blind.metrics["map50"] < 0.15
    worst = blind.evidence.examples[0].rows[""]
    assert [each.caption.partition(":")[0] for each in worst] == [
        "true boxes",
        "teacher",
        "student",
    ]
    assert worst[2].caption == "student: 0 of 2 found"
    assert Image.open(io.BytesIO(worst[0].content)).size == (256, 171)


def test_no_recipe_crops_a_box_away(project, data):
    whole = run(suite(project)).metrics["map50"]
    cropped = {"source": SOURCE, "preprocess": box_data.PREPROCESS | {"crop_fraction": 0.5}}
    checks = {"detection": {"folder": "../boxes", "min_map50": 0}}
    assert run(project.write(models={"a": cropped}, checks=checks)).metrics["map50"] == whole


def test_cross_validation_never_learns_from_the_image_that_it_scores(project):
    box_data.write(Path("boxes"), {"val": 10}, classes=1)
    sound = run(suite(project, TUNED))
    assert min(sound.metrics["map50"], sound.metrics["finetuned_map50"]) > 0.3
    random = np.random.default_rng(0)
    for path in Path("boxes/images/val").iterdir():  # each box can now only be learnt by heart
        Image.fromarray(random.integers(0, 256, (64, 96, 3), np.uint8)).save(path)
        x, y = random.uniform(0.1, 0.9, 2)
        Path("boxes/labels/val", f"{path.stem}.txt").write_text(f"0 {x} {y} 0.2 0.2")
    noise = run(suite(project, TUNED))
    assert max(noise.metrics["map50"], noise.metrics["finetuned_map50"]) < 0.1


def test_fine_tuning_is_seeded_and_changes_neither_the_model_nor_the_callers_seed(project, data):
    module, bars = box_data.build().requires_grad_(False), []
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    path = suite(project, TUNED, teacher={"seed": 1})
    report = vitcheck.run(path, modules={"small": module}, progress=lambda *bar: bars.append(bar))
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert [bar for bar in bars if "fine-tuning" in bar[0]] == [
        (f"{name}: fine-tuning", step, 60)
        for name in ("untrained", "small")
        for step in range(1, 61)
    ]
    metrics = report.results[0].metrics
    assert metrics["finetuned_map50"] > max(0.7, metrics["map50"])
    assert metrics["finetuned_map50_low"] < metrics["finetuned_map50"] - 0.02
    assert run(suite(project, TUNED)).metrics["finetuned_map50"] == metrics["finetuned_map50"]


def test_a_model_that_takes_no_gradient_is_an_error_and_never_scored_as_fine_tuned(project, data):
    result = run(suite(project, TUNED, frozen=True))
    assert result.status == "error" and "cannot be fine-tuned" in result.finding


def test_an_export_that_hides_its_finer_maps_is_not_called_worse_than_its_start(project, data):
    torch.onnx.export(
        box_data.build().eval(),
        torch.zeros(1, 3, 64, 64),
        "small.onnx",
        output_names=["features"],
        dynamo=False,
    )
    export = {"source": "onnx:../small.onnx", "started_from": "start"}
    models = {"export": export, "start": {"source": SOURCE, "reference": True}}
    checks = {"detection": {"folder": "../boxes", "min_map50": 0}}
    result = run(project.write(models=models, checks=checks))
    assert result.status == "error" and "only its last map" in result.finding, result.message


def test_a_floor_on_a_score_that_would_not_be_measured_is_refused(project, data):
    with pytest.raises(SuiteError, match="needs `finetune: true`"):
        vitcheck.run(suite(project, {"min_finetuned_map50": 0.5}))


def test_as_a_ratchet_it_fails_a_worse_model_and_notices_new_boxes(project, data):
    ratchet = {"min_map50": None}
    assert run(suite(project, ratchet), vitcheck.record).change == "new"
    assert run(suite(project, ratchet)).status == "pass"
    assert run(suite(project, ratchet, blind=True)).status == "fail"
    for path in Path("boxes/labels/val").iterdir():
        path.write_text(path.read_text().splitlines()[0])
    assert run(suite(project, ratchet)).status == "stale"


def test_backgrounds_count_and_a_class_missing_from_train_does_not(project, data):
    for path in Path("boxes/labels/train").iterdir():
        path.write_text("\n".join(x for x in path.read_text().splitlines() if x[0] != "2"))
    Path("boxes/labels/val/00.txt").write_text("")
    result = run(suite(project))
    assert [each.value is None for each in result.evidence.classes] == [False, False, True]
    assert len(result.scores["map50"].per_image) == 16 and "'cat'" in result.caveat


def test_a_vit_is_read_on_its_one_grid_and_fine_tuned(project, data):
    checks = {"detection": {"folder": "../boxes", "min_map50": 0} | TUNED}
    result = run(project.write(checks=checks, size=32))
    assert "a stride of 8" in result.message
    assert min(result.metrics["map50"], result.metrics["finetuned_map50"]) > 0.1


def test_a_second_device_gives_the_cpus_frozen_score(project, data, monkeypatch):
    here = run(suite(project)).metrics["map50"]
    with SecondDevice("mps") as mode:
        monkeypatch.setattr(devices, "choose", lambda _: mode.device)
        assert run(suite(project)).metrics["map50"] == pytest.approx(here, abs=1e-3)


@pytest.mark.cuda
def test_fine_tuning_on_cuda(project, data):
    assert run(suite(project, TUNED), device="cuda").metrics["finetuned_map50"] > 0.7
