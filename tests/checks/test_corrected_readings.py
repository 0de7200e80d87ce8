"""A golden from a reading that vitcheck has since corrected fails, and names the upgrade."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from skimage import data

import vitcheck


def as_recorded_by(project, version):
    """None is the first release, which did not list itself among a golden's libraries."""
    for path in project.golden.glob("*/manifest.json"):
        manifest = json.loads(path.read_text())
        for origin in manifest["origins"].values():
            del origin["libraries"]["vitcheck"]
            if version:
                origin["libraries"]["vitcheck"] = version
        path.write_text(json.dumps(manifest))


@pytest.fixture
def misread(project):
    """A DINOv3 whose goldens hold features from before its final norm's weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(num_hidden_layers=2, **sizes))
    model.save_pretrained(project.root / "dino")
    models = {
        "dino": {"source": "hf:../dino"},
        "port": {"source": "hf:../port", "golden_of": "dino"},
    }
    shutil.copytree(project.root / "dino", project.root / "port")
    suite = project.write(checks={"features": {}}, models=models)
    assert vitcheck.record(suite).ok
    torch.nn.init.normal_(model.norm.weight)
    for name in ("dino", "port"):
        model.save_pretrained(project.root / name)
    return suite


@pytest.mark.parametrize(
    ("version", "cause"),
    [
        (None, f"An earlier vitcheck recorded the golden; this is {vitcheck.__version__}."),
        ("0.0.1", f"vitcheck went from 0.0.1 to {vitcheck.__version__}."),
    ],
)
def test_a_misread_model_and_its_port_fail_until_recorded_again(project, misread, version, cause):
    as_recorded_by(project, version)
    results = vitcheck.run(misread).results
    assert {(r.model, r.status) for r in results} == {("dino", "fail"), ("port", "fail")}
    assert all(cause in " ".join(result.causes) for result in results)
    assert vitcheck.record(misread).ok
    assert vitcheck.run(misread).ok


def test_a_golden_of_this_version_does_not_name_vitcheck(misread):
    results = vitcheck.run(misread).results
    assert {result.status for result in results} == {"fail"}
    assert not any("vitcheck" in cause for result in results for cause in result.causes)


def test_an_old_golden_passes_the_same_model_and_names_changed_weights(project):
    vitcheck.record(project.write())
    as_recorded_by(project, None)
    assert vitcheck.run(project.suite).ok
    results = vitcheck.run(project.write({"args": {"fault": "nudge"}}), k="features").results
    assert {result.status for result in results} == {"fail"}
    assert all("The weights changed" in " ".join(result.causes) for result in results)


def test_giving_max_value_fails_an_old_golden_and_names_the_setting(project):
    Image.fromarray(data.camera().astype(np.uint16) * 128).save(project.root / "a.png")
    vitcheck.record(project.write(images=["../a.png"]))
    as_recorded_by(project, None)
    suite = project.write({"preprocess": {"max_value": 32767}}, images=["../a.png"])
    result = vitcheck.run(suite).results[0]
    assert result.status == "fail"
    assert "max_value went from unset to 32767" in result.message
    assert "An earlier vitcheck" in " ".join(result.causes)


def test_a_callers_autocast_does_not_reach_a_run_in_fp32(project):
    vitcheck.record(project.write())
    with torch.autocast("cpu", torch.bfloat16):
        report = vitcheck.run(project.suite)
        assert torch.is_autocast_enabled("cpu")
    assert report.ok
    assert max(r.metrics.get("error", 0) for r in report.results) < 1e-4
