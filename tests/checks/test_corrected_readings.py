"""Goldens that the first release recorded through a misreading are stale, and no others."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from skimage import data

import vitcheck


def as_first_release(project):
    """It did not list itself among a golden's libraries."""
    for path in project.golden.glob("*/manifest.json"):
        manifest = json.loads(path.read_text())
        for origin in manifest["origins"].values():
            del origin["libraries"]["vitcheck"]
        path.write_text(json.dumps(manifest))


@pytest.fixture
def misread(project):
    """A DINOv3 whose goldens hold features from before its final norm's weights."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(num_hidden_layers=2, **sizes))
    model.save_pretrained(project.root / "dino")
    project.photos(16)
    models = {
        "dino": {"source": "hf:../dino", "checks": {"quality": {"images": "../photos"}}},
        "port": {"source": "hf:../port", "golden_of": "dino"},
        "student": {
            "source": project.tiny,
            "checks": {"features": False, "quality": {"images": "../photos", "teacher": "dino"}},
        },
    }
    shutil.copytree(project.root / "dino", project.root / "port")
    suite = project.write(checks={"features": {}}, models=models)
    assert vitcheck.record(suite).ok
    torch.nn.init.normal_(model.norm.weight)
    for name in ("dino", "port"):
        model.save_pretrained(project.root / name)
    return suite


def test_a_misread_models_goldens_are_stale_for_it_its_ports_and_its_students(project, misread):
    as_first_release(project)
    ran, results = project.cli("run", misread), vitcheck.run(misread).results
    assert {(r.model, r.status) for r in results} == {
        (name, "stale") for name in ("dino", "port", "student")
    }
    assert all("an earlier vitcheck, which ran dino wrongly" in r.message for r in results)
    assert ran.code == 1
    assert "vitcheck record" in ran.text
    # The correction lowers both baselines.
    assert {r.check for r in results if r.needs_force} == {"quality"}
    assert "run `vitcheck record --force`" in ran.text
    assert not vitcheck.record(misread).ok
    assert vitcheck.record(misread, force=True).ok
    assert vitcheck.run(misread).ok


def test_a_misread_baseline_that_does_not_fall_needs_no_force(project, misread):
    vitcheck.record(misread, force=True)
    as_first_release(project)
    ran = project.cli("run", misread, "-k", "quality")
    assert (ran.code, "--force" in ran.text) == (1, False)
    assert vitcheck.record(misread).ok
    assert vitcheck.run(misread).ok


def test_the_same_change_against_a_newer_golden_is_a_failure(misread):
    assert {r.status for r in vitcheck.run(misread, k="features").results} == {"fail"}


def test_an_old_golden_of_a_model_that_was_read_correctly_still_fails_it(project):
    vitcheck.record(project.write())
    as_first_release(project)
    assert vitcheck.run(project.suite).ok
    changed = project.write({"args": {"fault": "nudge"}})
    assert {r.status for r in vitcheck.run(changed, k="features").results} == {"fail"}


def test_giving_max_value_makes_an_old_golden_stale_and_fails_a_new_one(project):
    Image.fromarray(data.camera().astype(np.uint16) * 128).save(project.root / "a.png")
    vitcheck.record(project.write(images=["../a.png"]))
    suite = project.write({"preprocess": {"max_value": 32767}}, images=["../a.png"])
    assert "max_value went from unset to 32767" in vitcheck.run(suite).results[0].message
    as_first_release(project)
    assert {result.status for result in vitcheck.run(suite).results} == {"stale"}


def test_a_callers_autocast_does_not_reach_a_run_in_fp32(project):
    vitcheck.record(project.write())
    with torch.autocast("cpu", torch.bfloat16):
        report = vitcheck.run(project.suite)
        assert torch.is_autocast_enabled("cpu")
    assert report.ok
    assert max(r.metrics.get("error", 0) for r in report.results) < 1e-4
