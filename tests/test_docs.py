"""The demo's, the tutorial's and the README's commands work, and the docs' links lead somewhere."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch

from vitcheck.cli import invoke
from vitcheck.models.ultralytics_library import library

ROOT = Path(__file__).parents[1]
SHAPES = runpy.run_path(str(ROOT / "examples/shapes.py"))
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
DEMO = re.search(r"vitcheck (compare .+) --html", (ROOT / "Makefile").read_text())[1].split()
PLUGINS = ["-p", "vitcheck", "-p", "no:unraisableexception"]
BRIEF_DISTILLATION = {
    "method_args": {"teacher": "timm/resnet18.a1_in1k", "teacher_args": {"pretrained": True}},
    "optim_args": {"lr": 1e-5},
    "transform_args": {"image_size": (128, 128)},
    "trainer_args": {"limit_train_batches": 1},
    "loggers": {"tensorboard": None},
    "epochs": 1,
    "batch_size": 4,
    "accelerator": "cpu",
    "devices": 1,
    "num_workers": 0,
}

pytestmark = pytest.mark.filterwarnings("ignore")


def commands(text):
    lines = re.findall(r"^\s*(?:\$ )?vitcheck (?!is )(.+)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def run(command):
    """The exit status, and the JSON report if the command gives one."""
    reports = command[0] != "init"
    small = ["--max-images", "20", "--size", "112"] if command[0] == "grade" else []
    with pytest.raises(SystemExit) as stop:
        invoke([*command, *small, *["--json", "report.json"] * reports])
    return stop.value.code, reports and json.loads(Path("report.json").read_text())


def reverse_classes(source, target):
    saved = torch.load(source, weights_only=False)
    saved["model"].names = dict(enumerate(reversed(SHAPES["SHAPES"])))
    torch.save(saved, target)


def verdicts(report):
    return {row["model"]: row["verdict"] for row in report["scorecard"]}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The working directory, with what `make demo` trains and exports."""
    library()
    with contextlib.chdir(folder := tmp_path_factory.mktemp("demo")):
        SHAPES["export"](SHAPES["train"](SHAPES["draw"](folder)))
        yield


@pytest.fixture(scope="module")
def trained(demo, lightly_train):
    """The tutorial's Python. Each training is one step, so it starts from the demo's model."""

    def shorten(owner, name, options):
        whole = getattr(owner, name)
        patch.setattr(owner, name, lambda *args, **given: whole(*args, **given | options))

    code = "".join(re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL))
    with pytest.MonkeyPatch.context() as patch:
        shorten(lightly_train, "pretrain", BRIEF_DISTILLATION)
        brief = {"epochs": 1, "fraction": 0.1, "lr0": 1e-5}
        shorten(library().YOLO, "train", SHAPES["TRAINING"] | brief)
        shorten(library().YOLO, "export", {"simplify": False, "fraction": 0.2})
        exec(code.replace("yolo11n.yaml", "best.pt").replace("range(3)", "range(2)"), {})


def test_the_demo_passes_the_sound_export_and_names_the_node_that_breaks_the_other(demo):
    status, report = run(DEMO)
    assert status == 1
    assert verdicts(report) == {"best.pt": None, "best.onnx": "pass", "naive_int8.onnx": "fail"}
    assert "Concat" in report["results"][-1]["message"]


@pytest.mark.hub
def test_the_tutorial_leads_to_a_gate_that_fails_a_worse_release(trained):
    grade, seeds, export, init, record, gate = commands(TUTORIAL)
    rows = run(grade)[1]["scorecard"]  # one step earns no particular verdict
    assert {row["role"] for row in rows if "map50" in row["scores"]} >= {"student", "teacher"}
    # The step moves the batch norms by whichever images the file system lists first.
    scratch, distilled = run(seeds)[1]["scorecard"]
    change = distilled["change"]["head_map"]["value"]
    assert (scratch["model"], scratch["verdict"]) == ("runs/scratch-*", None)
    assert change > -0.2 and distilled["verdict"] in ("pass", "fail")
    assert (
        distilled["verdict"] == "pass"
        or min(c["value"] for c in distilled["change"].values()) < -0.02
    )
    # How much int8 costs depends on the CPU, so the gate is held to what `compare` says.
    status, report = run(export)
    assert report["scorecard"][-1]["change"]["head_map"]["value"] > -0.1

    assert run(init)[0] == 0
    with Path("suites/release.yaml").open("a") as suite:
        suite.write(re.search(r"```yaml\n(.*?)```", TUTORIAL, re.DOTALL)[1])
    in_pytest = [*re.search(r"^pytest (.+)", TUTORIAL, re.MULTILINE)[1].split(), *PLUGINS]
    assert [run(record)[0], run(gate)[0], pytest.main(in_pytest)] == [status] * 3

    reverse_classes("release/best.pt", "release/best.pt")
    status, report = run([*gate, "-k", "model"])
    assert (status, report["results"][0]["status"]) == (1, "fail")


def test_every_command_of_the_readme_works(demo):
    """Those that it shares with the tutorial or the demo run there."""
    shutil.copy("best.pt", "v1.pt")
    reverse_classes("best.pt", "v2.pt")
    graded = re.search(r"vitcheck (grade .+)", (ROOT / "Makefile").read_text())[1].split()
    shared = [*commands(TUTORIAL), DEMO, graded]
    own = [each for each in commands((ROOT / "README.md").read_text()) if each not in shared]
    assert [run(command)[0] for command in own] == [1]


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_every_link_leads_to_a_file_and_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
