"""What other packages and fresh installs rely on."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tiny
import torch

import vitcheck

ROOT = Path(__file__).parents[1]


def wheel(source, folder):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=source,
        check=True,
        capture_output=True,
    )
    return zipfile.ZipFile(next(folder.glob("*.whl")))


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    files = (path for path in (ROOT / "vitcheck").rglob("*") if path.is_file())
    wanted = {
        path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts
    }
    assert wanted <= set(wheel(ROOT, tmp_path).namelist())


def test_every_public_name_resolves():
    assert all(getattr(vitcheck, name).__name__ == name for name in vitcheck.__all__)


def test_a_check_and_a_source_load_through_entry_points(project, monkeypatch):
    suite = project.write({"source": "exported:../tiny.pt2"}, checks={"features": {}, "mirror": {}})
    with pytest.raises(vitcheck.SuiteError, match="unknown source 'exported'"):
        vitcheck.load_suite(suite)
    wheel(ROOT / "examples/extension", project.root).extractall(project.root / "site")
    monkeypatch.syspath_prepend(project.root / "site")
    program = torch.export.export(
        tiny.build().eval(),
        (torch.zeros(2, 3, 64, 64),),
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}],
    )
    torch.export.save(program, "tiny.pt2")

    assert vitcheck.record(suite).ok
    assert [result.check for result in vitcheck.run(suite).results if result.ok] == [
        "features"
    ] * 2 + ["mirror"] * 2
    project.write(checks={"features": {}, "mirror": {"min_cosine": 1.01}})
    assert [result.status for result in vitcheck.run(suite).results] == ["pass"] * 2 + ["fail"] * 2
    assert "min_cosine" in project.cli("schema").out
