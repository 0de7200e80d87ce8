"""A few steps of a real lightly-train distillation, judged by the shipped suite."""

import json
import subprocess
import sys
from pathlib import Path

import crops
import pytest
import torch

import vitcheck
from vitcheck.inference import devices
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

pytestmark = pytest.mark.hub

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The example's output folder, and how the example ended."""
    out = tmp_path_factory.mktemp("distill")
    photos = crops.cut(tmp_path_factory.mktemp("data") / "photos", 36)  # half are held out
    options = ["--out", out, "--student", "dinov3/vitt16", "--epochs", "1", "--steps", "3"]
    command = [sys.executable, ROOT / "examples/distill.py", photos, *options]
    return out, subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_folder_and_both_its_files_give_the_same_features(trained):
    run, features = trained[0] / "run", []
    for path in (run, run / "exported_models/exported_last.pt", run / "checkpoints/last.ckpt"):
        with (
            open_model(
                ModelSpec("student", "lightly:dinov3/vitt16", checkpoint=path), torch.device("cpu")
            ) as model,
            devices.exact(),
        ):
            features.append(model.canary.features)
    assert features[0].shape == (1, 196, 192)
    assert torch.equal(features[0], features[1]) and torch.equal(features[0], features[2])


def test_a_barely_trained_student_fails(trained, monkeypatch):
    out, example = trained
    assert example.returncode == 1, example.stdout + example.stderr
    monkeypatch.setenv("STUDENT_ARCH", "dinov3/vitt16")
    report = vitcheck.run(
        ROOT / "suites/dinov3.yaml",
        checkpoints={"student": out / "run"},
        k="student",
        kinds=["absolute"],
    )
    assert {result.check: result.status for result in report.results} == {
        "health": "fail",
        "teacher": "fail",
    }
    assert all("untrained" in result.message for result in report.results)


def test_grade_finds_everything_in_the_run_folder_and_its_suite_agrees(trained, project):
    out = trained[0]
    flags = ["--images", out / "holdout", "--json", "a.json", "--save-suite", "suites/saved.yaml"]
    ran = project.cli("grade", out / "run", *flags)
    report = json.loads((project.root / "a.json").read_text())
    assert [(row["role"], row["verdict"]) for row in report["scorecard"]] == [
        ("teacher", None),
        ("student", "fail"),
        ("untrained", None),
    ]
    sources = [(model["source"], model["size"]) for model in report["models"][:2]]
    assert sources == [("lightly:dinov2/vits14-noreg", 112), ("lightly:dinov3/vitt16", 112)]
    assert ran.code == project.cli("run", "suites/saved.yaml").code == 1


def test_another_architecture_is_an_error_that_names_the_right_one(trained):
    report = vitcheck.run(
        ROOT / "suites/dinov3.yaml",
        checkpoints={"student": trained[0] / "run"},
        k="student and health",
    )
    assert report.exit_code == 2 and "lightly:dinov3/vitt16" in report.results[0].message
