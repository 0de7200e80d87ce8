"""Devices, as far as a machine with only a CPU can show them."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import box_data
import detector
import labelled_data
import pytest
import torch
from PIL import Image
from second_device import SecondDevice
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.data import probes
from vitcheck.errors import UsageError
from vitcheck.inference import devices
from vitcheck.spec.registry import CHECKS


@pytest.fixture(params=["xpu", "mps"])
def second_device(request, monkeypatch):
    """Within it, every run is on the simulated device. `xpu` stands for one that has fp64."""

    @contextmanager
    def simulated():
        with monkeypatch.context() as patch, SecondDevice(request.param) as mode:
            patch.setattr(devices, "choose", lambda _: mode.device)
            patch.setenv("VITCHECK_DEBUG", "1")
            yield mode

    return simulated


def test_the_simulated_device_refuses_what_a_gpu_would(second_device):
    with second_device() as mode:
        there, here = torch.ones(2, 2, device=mode.device), torch.ones(2, 2)
        assert (there[0] + here.to(mode.device)).device == mode.device != there.cpu().device
        for mistake in (lambda: there[0] + here, lambda: here[there.long()], there.T.numpy):
            with pytest.raises((RuntimeError, TypeError), match=mode.device.type):
                mistake()


@pytest.fixture
def photos(project):
    """Also writes a mask for the first, class folders and labelled scenes."""
    labelled_data.classes(Path("val"), (6, 6, 6))
    labelled_data.tags(Path("val"))
    labelled_data.scenes(Path("scenes"), 18)
    box_data.write(Path("boxes"), {"train": 6, "val": 16})
    mask = Image.new("L", (180, 180))
    mask.paste(255, (0, 0, 90, 180))
    mask.save("mask.png")
    return project.photos(16)


def every_check(project, photos, basis, **student):
    checks = {name: {} for name in ("topk", "features", "health", "expect", "quality")} | {
        "pca": {"basis": basis},
        "teacher": {"model": "big", "report_only": True},
        "multilabel": {"folder": "../tags.csv", "max_unseen_drop": 1},
        "accuracy": {"folder": "../val"},
        "knn": {"folder": "../val"},
        "linear": {"folder": "../val"},
        "segmentation": {"folder": "../scenes", "ignore_index": 3},
        "detection": {"folder": "../boxes", "max_unseen_drop": 1},
    }
    models = {
        "tiny": {
            "source": project.tiny,
            "args": {"width": 96, **student},
            "labels": labelled_data.LABELS,
        },
        "detector": {"source": detector.SOURCE, "checks": detector.alone(checks)},
        "big": {"source": project.tiny, "args": {"seed": 1, "patch": 4}, "reference": True},
    }
    only_agreement = dict.fromkeys(checks, False) | {"agreement": {}}
    models["copy"] = models["tiny"] | {"golden_of": "tiny", "checks": only_agreement}
    marked = {"path": str(photos / "000.png"), "mask": "../mask.png", "expect": "kite"}
    return project.write(size=80, images=[str(photos), marked], models=models, checks=checks)


@pytest.mark.parametrize(
    ("second_device", "basis", "fault"),
    [("xpu", "golden", "nudge"), ("mps", "aligned", None)],
    indirect=["second_device"],
)
def test_every_check_gives_the_cpus_results_on_a_second_device(
    project, photos, second_device, basis, fault
):
    with second_device():
        vitcheck.record(every_check(project, photos, basis), force=True, batch_size=32)
        suite = every_check(project, photos, basis, fault=fault)
        there = vitcheck.run(suite, pictures=True, batch_size=32, k="not 01")
    here = vitcheck.run(suite, device="cpu", k="not 01")
    assert {result.check for result in there.results} >= set(CHECKS.built_in)
    assert there.environment["device"] != "cpu"
    assert [result.message for result in there.results if result.status == "error"] == []
    for ours, theirs in zip(there.results, here.results, strict=True):
        assert ours.status == theirs.status
        assert ours.metrics == pytest.approx(theirs.metrics, abs=5e-3)


@pytest.mark.parametrize("command", ["record", "run"])
def test_the_host_waits_for_each_batch_and_not_for_each_image(project, second_device, command):
    checks = {name: {} for name in ("topk", "pca", "features", "quality")}
    models = {"tiny": {"source": project.tiny}, "big": {"source": project.tiny}}
    models["tiny"]["checks"] = checks | {"teacher": {"model": "big", **AGREEMENT}}
    reads = []
    for count in (16, 22):
        images = [str(project.photos(count, f"photos{count}"))]
        suite = project.write(images=images, models=models, golden=f"golden{count}")
        if command == "run":
            vitcheck.record(suite, force=True)
        with second_device() as mode:
            getattr(vitcheck, command)(suite, batch_size=32)
        reads.append(mode.reads)
    assert 0 < reads[0] == reads[1]


class Doubles(torch.nn.Module):
    def forward(self, images):
        return images[..., ::8, ::8].double()


@pytest.mark.parametrize("second_device", ["mps"], indirect=True)
def test_sources_with_tensors_of_their_own_run_on_a_second_device(project, second_device):
    torch.onnx.export(Doubles().eval(), (torch.zeros(1, 3, 56, 56),), "doubles.onnx", dynamo=True)
    models = {
        "onnx": {"source": "onnx:../doubles.onnx"},
        "tips": {"source": "lightly:dinov2/_vittest14", "args": {"input_normalization": "none"}},
    }
    with second_device():
        assert vitcheck.record(project.write(size=56, models=models, checks=["features"])).ok


@pytest.fixture
def listed_gpu(project, monkeypatch, tmp_path):
    """A driver that lists a GPU, on a machine where torch truly cannot start CUDA."""
    if torch.cuda.is_available() or torch.backends.mps.is_available() or os.name == "nt":
        pytest.skip("needs a POSIX machine without a GPU")
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    project.write({"source": f"python:{labelled_data.__file__}:build"}, checks=["features"])


def test_a_gpu_that_torch_cannot_start_is_passed_over_with_a_warning(project, listed_gpu, caplog):
    report = vitcheck.record(project.suite)
    assert report.ok and report.environment["device"] == "cpu" and devices.gpu_count() == 0
    [note] = report.notes
    assert "NVIDIA driver" in note and torch.__version__ in note and note in caplog.text
    with pytest.raises(UsageError, match="cuda is not available: torch"):
        vitcheck.run(project.suite, device="cuda")


def test_choosing_the_cpu_needs_no_warning(project, listed_gpu, monkeypatch):
    assert not vitcheck.record(project.suite, device="cpu").notes
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not vitcheck.run(project.suite).notes


GLOBAL_TF32 = """
import torch
from vitcheck.inference import devices
backends = torch.backends
switches = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
backends.fp32_precision = "tf32"
with devices.exact():
    assert {each.fp32_precision for each in switches} == {"ieee"}
    assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
assert {each.fp32_precision for each in (backends, *switches)} == {"tf32"}
backends.fp32_precision = "ieee"
assert backends.cuda.matmul.fp32_precision == "ieee"
"""


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="from torch 2.9")
def test_a_global_tf32_setting_is_suspended_and_then_applies_again():
    subprocess.run([sys.executable, "-c", GLOBAL_TF32], check=True)


@pytest.mark.parametrize(
    ("other", "names"),
    [("c:/Data/dogs/1.jpg", ["cats/1.jpg", "dogs/1.jpg"]), ("D:/cats/1.jpg", None)],
)
def test_paths_on_two_windows_drives_keep_their_drives(other, names):
    paths = [PureWindowsPath("C:/data/cats/1.jpg"), PureWindowsPath(other)]
    root = probes.common_folder([path.parent for path in paths])
    assert [probes.from_folder(p, root) for p in paths] == (names or [p.as_posix() for p in paths])
