"""Format 1 is a promise. If a test here fails, mend the code or add a format: keep the fixture."""

import hashlib
from pathlib import Path

import pytest
import torch

import vitcheck
from vitcheck.checks.diagnosis import inputs
from vitcheck.data import images
from vitcheck.metrics import sketch

SUITE = Path(__file__).parents[1] / "data" / "format1" / "suite.yaml"


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def test_a_format_1_golden_opens_and_passes_at_the_tight_limits():
    report = vitcheck.run(SUITE)
    assert {result.check: (result.status, result.conditions) for result in report.results} == (
        dict.fromkeys(("topk", "pca", "features"), ("pass", "same pixels, fp32"))
    )
    assert report.results[-1].metrics["canary_error"] < 1e-3


def test_a_format_1_golden_still_finds_a_change_and_its_block(monkeypatch):
    monkeypatch.setenv("FROZEN_SCALE", "1.1")
    [result] = vitcheck.run(SUITE, k="features").results
    assert (result.status, result.evidence.begins) == ("fail", "block 1")


def test_format_1_baselines_open_and_still_find_a_worse_model(monkeypatch):
    suite = SUITE.with_name("ratchets.yaml")
    results = vitcheck.run(suite).results
    assert {r.check: r.status for r in results} == {"quality": "pass", "knn": "pass"}
    assert results[0].metrics["content_cka_change"] == pytest.approx(0, abs=1e-3)
    monkeypatch.setenv("FROZEN_SCALE", "30")
    assert vitcheck.run(suite, k="quality").results[0].status == "fail"


@pytest.mark.parametrize(
    ("size", "expected"), [(224, "cd2dd4114f6657fc"), (518, "69d7c8ae15d540f6")]
)
def test_the_canary_never_changes(size, expected):
    assert digest(images.canary(size)) == expected


def test_the_sampled_pixels_never_change():
    assert digest(inputs.sample(images.canary(224))) == "fab41ff81b66cbb2"


@pytest.mark.parametrize(
    ("patches", "expected"), [(400, "e356a93d00e4a18a"), (401, "0f81081b1ee3cfa8")]
)
def test_the_projection_of_patches_never_changes(patches, expected):
    assert digest(sketch.of_patches(torch.eye(patches, 384)[None]).numpy()) == expected


def test_the_projections_of_vectors_and_blocks_never_change():
    assert digest(sketch.project(torch.eye(768), sketch.VECTOR_WIDTH).numpy()) == "d8a84a12d4e44ca4"
    single_values = torch.eye(17 * 20).view(-1, 17, 20)
    assert digest(sketch.of_stage(single_values).numpy()) == "e1503a99011a1873"
