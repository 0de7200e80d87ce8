"""What other packages and fresh installs rely on."""

import graphlib
import subprocess
import sys
import zipfile
from pathlib import Path

import grimp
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


RELEASED_NAMES = (
    "run record audit compare sweep load_suite make_suite Report Result Interrupted VitcheckError "
    "SuiteError Suite ModelSpec Recipe Check Batch Options View Network reports.write "
    "reports.json.read reports.pages.render_template reports.gallery.build reports.colours "
    "results.Report lazy.torch"
)


def test_every_released_path_works_in_a_new_process():
    lines = ["import vitcheck", *(f"vitcheck.{name}" for name in RELEASED_NAMES.split())]
    lines += ["from vitcheck.cli import main", "import vitcheck.pytest_plugin"]
    lines += ["assert issubclass(vitcheck.GoldenCheck, vitcheck.Check) and vitcheck.RatchetCheck"]
    lines += ["assert callable(vitcheck.audit)"]
    lines += [
        f"vitcheck.reports.pages.render_template({n!r})" for n in ("base.html", "gallery.html")
    ]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


def test_no_modules_import_each_other_in_a_circle():
    """Imports for type checking and inside functions count too."""
    graph = grimp.build_graph("vitcheck", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_verbose_says_what_is_loaded_from_where(project):
    ran = project.cli("record", project.write(), "-v")
    assert f"tiny: loading {project.tiny}" in ran.err
    assert str(project.golden) in ran.err
    assert "loading" not in project.cli("run", project.suite).err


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
