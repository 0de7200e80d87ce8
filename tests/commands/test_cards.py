"""Every command and report reads one card for each model, whichever package gave its scores."""

import json
import shutil
from pathlib import Path

import labelled_data as data
import pytest
import tiny
import torch
from PIL import Image, ImageFilter

import vitcheck

EXTENSION = Path(__file__).parents[2] / "examples/extension"
OTHERS = """
import builtins

from vitcheck import Check, GoldenCheck, Metric, Task
from vitcheck.checks.base.golden import GoldenData
from vitcheck.spec.options import Options

class Faulty(GoldenCheck):
    class Settings(Options):
        error: str

    def capture(self, outputs):
        return [GoldenData() for _ in outputs.summary]

    def measure(self, outputs, cases):
        raise getattr(builtins, self.options.error)("its own")

class Spread(Task):
    metrics = (Metric("spread", "How far the patches scatter.", "spread", higher_is_better=False),)

    def update(self, batch):
        self.scores["spread"] += batch.outputs.patches.std((1, 2)).tolist()

class Length(Check):
    ranks_by = ("length",)

    def feed(self, batch):
        for probe, length in zip(batch.probes, batch.outputs.summary.norm(dim=1).tolist()):
            yield self.judge(probe, {"length": length}, {})
"""


@pytest.fixture
def installed(project, monkeypatch):
    """The example's task, and three more plugins, as pip would leave them."""
    site = project.root / "site"
    shutil.copytree(EXTENSION / "vitcheck_example", site / "vitcheck_example")
    (site / "other_plugins.py").write_text(OTHERS)
    (about := site / "plugins-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(
        "[vitcheck.checks]\nsteadiness = vitcheck_example.steadiness:Steadiness\n"
        "spread = other_plugins:Spread\nlength = other_plugins:Length\n"
        "faulty = other_plugins:Faulty\n"
    )
    monkeypatch.syspath_prepend(site)
    state = tiny.build().state_dict()
    torch.save(state, "sound.pt")
    torch.save(state | {"norm.weight": 2 * state["norm.weight"]}, "wide.pt")
    fine = torch.tensor([1.0, -1.0]).repeat(4)  # it sees only the detail that a blur removes
    torch.save(state | {"embed.weight": 100 * state["embed.weight"][..., :1] * fine}, "jumpy.pt")
    return [str(project.photos(24))]


def test_the_examples_task_gets_a_column_a_floor_a_ratchet_and_a_trend(project, installed):
    suite = project.write(images=installed, checks={"steadiness": {}})
    flags = ["--history", "h.jsonl", "--html", "page.html"]
    swept = project.cli("sweep", suite, "--checkpoints", "tiny=[js]*.pt", *flags)
    assert "sound.pt is the best by blur cosine" in swept.text
    page = Path("page.html").read_text()
    assert "<th>blur cosine" in page and "and of its blurred copy" in page
    assert 'aria-label="blur cosine of tiny over time"' in page

    assert vitcheck.run(suite).results[0].status == "missing"
    assert vitcheck.record(suite).ok and vitcheck.run(suite).ok
    (worse,) = vitcheck.run(suite, checkpoints={"tiny": "jumpy.pt"}).results
    assert (worse.kind, worse.status) == ("ratchet", "fail")

    floor = {"steadiness": {"min_cosine": worse.metrics["cosine"] + 0.01}}
    suite = project.write(images=installed, checks=floor)
    assert vitcheck.run(suite).results[0].kind == "absolute" and vitcheck.run(suite).ok
    assert (
        "below the minimum"
        in vitcheck.run(suite, checkpoints={"tiny": "jumpy.pt"}).results[0].finding
    )


def test_the_examples_score_is_the_cosine_that_it_says(project, installed):
    data.classes(Path("small"), (2, 2))
    model = {"size": 32, "preprocess": data.PREPROCESS}
    suite = project.write(model, images=["../small"], checks={"steadiness": {"min_cosine": 0}})
    cosines = []
    for path in Path("small").glob("*/*"):
        pair = [Image.open(path), Image.open(path).filter(ImageFilter.GaussianBlur(2))]
        pixels = torch.tensor([[*each.tobytes()] for each in pair]).view(2, 32, 32, 3) / 255
        tokens = tiny.build()((pixels.permute(0, 3, 1, 2) - 0.5) / 0.25)["cls_token"].detach()
        cosines.append(float(torch.cosine_similarity(*tokens, dim=0)))
    assert vitcheck.run(suite).results[0].metrics["cosine"] == pytest.approx(sum(cosines) / 4)


def test_a_score_may_be_better_when_lower(project, installed):
    suite = project.write(images=installed, checks={"spread": {}})
    assert vitcheck.sweep(suite, "tiny", ["wide.pt", "sound.pt"]).best == "sound.pt"
    assert vitcheck.record(suite, checkpoints={"tiny": "wide.pt"}).ok
    assert vitcheck.record(suite).results[0].change == "updated"
    assert vitcheck.run(suite, checkpoints={"tiny": "wide.pt"}).results[0].status == "fail"
    suite = project.write(images=installed, checks={"spread": {"max_spread": 1.5}})
    assert vitcheck.run(suite).ok and not vitcheck.run(suite, checkpoints={"tiny": "wide.pt"}).ok


def test_a_plugins_ranks_by_and_qualitys_scores_are_columns(project, installed):
    suite = project.write(images=installed, checks={"length": {}, "quality": {}})
    ran = project.cli("sweep", suite, "--checkpoints", "tiny=[sw]*.pt", "--markdown", "a.md")
    assert "wide.pt is the best by length" in ran.text
    assert "| place match | image match | length |" in Path("a.md").read_text()


@pytest.mark.parametrize("weights", [(1.0, 0.0, 0.0, 0.0), (0.0, 1.0, 1.0), (1.0, 0.0, 1.0)])
def test_every_report_and_the_watcher_name_the_same_best(project, weights):
    """Equal weights tie exactly. A weight of 0 sees nothing, and fails."""
    data.classes(Path("val"), (8, 8, 8), spread=20)
    suite = data.suite(project, {"knn": {"folder": "val", "min_accuracy": 0.6}})
    Path("run").mkdir()
    for step, scale in enumerate(weights):
        state = {"weight": scale * data.build().weight.data}
        torch.save({"state_dict": state, "global_step": step}, f"run/{step}.pt")
    best, options = f"{weights.index(1)}.pt", ["sweep", suite, "--checkpoints", "small=run/*.pt"]

    ran = project.cli(*options, "--json", "a.json", "--html", "a.html")
    stored = json.loads(Path("a.json").read_text())
    first = [row["name"] for row in stored["ranking"] if row["place"] == 1]
    assert (stored["best"], first, stored["main_score"]) == (best, [best], "knn_accuracy")
    assert stored["ranking"][weights.index(1)]["tied"] == (weights.count(1) > 1)
    assert f"Only {best} passes" in ran.text or f"{best} has the best k-NN" in ran.text
    assert f"The checks of {best}" in Path("a.html").read_text()

    project.cli(*options, "--watch", "--interval", 0.01, "--timeout", 0, "--keep-best", "best.pt")
    assert Path("best.pt").read_bytes() == Path("run", best).read_bytes()


@pytest.mark.parametrize("error", ["KeyError", "TypeError"])
def test_a_golden_checks_own_fault_is_not_taken_for_a_damaged_golden(project, installed, error):
    suite = project.write(checks={"faulty": {"error": error}})
    assert vitcheck.record(suite).ok
    assert {(r.status, r.reason) for r in vitcheck.run(suite).results} == {("error", "check_error")}
