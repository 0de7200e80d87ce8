"""`vitcheck models` and `vitcheck labels`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from vitcheck.commands import catalogue
from vitcheck.spec.registry import Registry

VIT = "torchvision:vit_b_16"


def test_labels_are_searched_with_no_weights(project, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(project.root / "torch"))
    beetles = project.cli("labels", VIT, "Beetle")
    assert beetles.code == 0 and "305  dung beetle" in beetles.out.splitlines()
    assert catalogue.labels(VIT, "squirrel") == {335: "fox squirrel", 382: "squirrel monkey"}
    assert not (project.root / "torch").exists()


def test_labels_by_index_whole_word_or_all():
    assert catalogue.labels(VIT, "281") == {281: "tabby"}
    first, *others = catalogue.labels(VIT, "ant").values()
    assert first == "ant" and "Indian elephant" in others
    assert list(catalogue.labels(VIT)) == list(range(1000))


def test_the_nearest_names_are_given_when_nothing_matches(project):
    ran = project.cli("labels", VIT, "squirel")
    assert ran.code == 2 and "Did you mean 'squirrel'" in ran.err


def test_timm_labels_need_no_weights():
    pytest.importorskip("timm")
    assert 305 in catalogue.labels("timm:vit_large_patch16_224", "dung_beetle")


def test_a_folder_needs_only_its_config_and_labels_stay_text(project):
    config = {"model_type": "vit", "id2label": {"0": "[bold]<b>&|", "1": "\x1b[2J"}}
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    assert "is a backbone" in project.cli("labels", "hf:./model").err
    config["architectures"] = ["ViTForImageClassification"]
    Path("model/config.json").write_text(json.dumps(config))
    assert project.cli("labels", "hf:./model").out == "0  [bold]<b>&|\n1  \\x1b[2J\n"


def test_a_factorys_labels_are_read_from_the_model(project):
    assert catalogue.labels(project.tiny, "tabby") == {0: "tabby, tabby cat"}


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("lightly:dinov3/vits16", "is a backbone"),
        ("timm:vit_small_patch14_dinov2", "is a backbone"),
        ("python:own.py:backbone", "is a backbone"),
        ("torchvision:vit_b16", "Did you mean 'vit_b_16'"),
        ("vit_b_16", "error: write a prefix and a name"),
    ],
)
def test_a_backbone_or_an_unknown_model_is_a_clear_error(project, source, said):
    Path("own.py").write_text("import tiny\nbackbone = lambda: tiny.build(head=False)")
    ran = project.cli("labels", source, "cat")
    assert ran.code == 2 and said in ran.err


def test_models_are_listed_ready_to_paste(project):
    lines = project.cli("models", "torchvision:ViT-B").out.splitlines()
    assert {VIT, "torchvision:vit_b_32"} <= set(lines) and "torchvision:vit_l_16" not in lines
    assert all(len(catalogue.labels(line)) == 1000 for line in lines)
    assert "Did you mean 'resnet" in project.cli("models", "torchvision:resent18").err
    assert "Did you mean 'timm'" in project.cli("models", "tim:vit").err


def test_hf_lists_the_local_cache_and_says_that_more_works(project, monkeypatch):
    for name, config in {"seeing": {"num_channels": 3}, "reading": {"vocab_size": 9}}.items():
        snapshot = Path("hub", f"models--us--{name}", "snapshots", "a" * 40)
        snapshot.mkdir(parents=True)
        (snapshot / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(project.root / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(project.root / "hub"))
    listed, note = project.cli("models", "hf:").out.splitlines()
    assert listed == "hf:us/seeing" and "hf:<repo> or hf:<folder>" in note


def test_a_missing_library_is_said_and_costs_only_its_source(project, monkeypatch):
    Path("needy.py").write_text("import a_library_that_is_not_installed")
    monkeypatch.syspath_prepend(project.root)
    sources = {"needy": "needy", "torchvision": "vitcheck.models.sources.torchvision"}
    monkeypatch.setattr(catalogue, "SOURCES", Registry("source", "vitcheck.sources", sources))
    ran = project.cli("models", "vit_b")
    assert ran.code == 0 and VIT in ran.out.splitlines()
    assert "# the source 'needy' cannot be imported" in ran.out
    assert project.cli("models", "needy:").code == 2


def test_a_prefix_imports_only_its_source(project, monkeypatch):
    for name in ("asked", "unasked"):
        Path(f"{name}.py").write_text("names = lambda: ['model']")
    monkeypatch.syspath_prepend(project.root)
    sources = {"asked": "asked", "unasked": "unasked"}
    monkeypatch.setattr(catalogue, "SOURCES", Registry("source", "vitcheck.sources", sources))
    assert project.cli("models", "asked:").out == "asked:model\n"
    assert "unasked" not in sys.modules


def test_the_commands_and_their_reports_import_no_torch():
    script = """
import sys, vitcheck.cli, vitcheck.reports.show.changes
from vitcheck.reports.show import html, png, terminal
assert "torch" not in sys.modules and "vitcheck.runner" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
