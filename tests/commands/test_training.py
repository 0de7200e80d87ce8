"""`Evaluator`, the Lightning callback, the watcher and the history, on the tiny model."""

import hashlib
import json
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.commands.training.watch import Watcher
from vitcheck.reports import history
from vitcheck.results import HistoryEntry

# The tiny model is untrained, which is the one thing wrong with it.
HEALTH = {"max_colour_cka": 1, "max_cls_cosine": 1}


@pytest.fixture
def suite(project):
    project.photos(16)
    models = {
        "student": {"source": project.tiny, "checkpoint": "${UNSET_CHECKPOINT}"},
        "teacher": {"source": project.tiny, "reference": True},
    }
    checks = {"features": {}, "health": HEALTH, "teacher": {"model": "teacher", **AGREEMENT}}
    return project.write(images=["../photos"], models=models, checks=checks)


def weights(noise):
    generator = torch.Generator().manual_seed(0)
    state = tiny.build().state_dict()
    return {k: w + noise * torch.randn(w.shape, generator=generator) for k, w in state.items()}


def save(path, noise, step):
    Path(path).parent.mkdir(exist_ok=True)
    torch.save({"state_dict": weights(noise), "global_step": step}, path)


def score(report):
    return next(r for r in report.results if r.check == "teacher").metrics["content_cka"]


def test_a_second_evaluation_needs_neither_the_image_files_nor_the_teacher(project, suite):
    save("a.pt", 0.02, 0)
    expected = vitcheck.run(suite, checkpoints={"student": "a.pt"}, k="teacher")
    module = tiny.build()
    module.load_state_dict(weights(0.02))
    with vitcheck.Evaluator(suite, "student") as evaluator:
        assert score(evaluator.evaluate(tiny.build())) == pytest.approx(1, abs=1e-4)
        for photo in (project.root / "photos").iterdir():
            photo.unlink()
        own = []
        module.register_forward_pre_hook(lambda _, inputs: own.append(len(inputs[0])))
        tiny.PASSES.clear()
        report = evaluator.evaluate(module, step=7)
    assert own == tiny.PASSES
    assert score(report) == pytest.approx(score(expected), abs=1e-5)
    assert history.entries(report)[0].step == 7


class WithBatchNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.body = torch.nn.BatchNorm2d(3), torch.nn.Dropout(), tiny.build()

    def forward(self, images):
        torch.rand(1), np.random.rand(), random.random()
        return self.body(self.drop(self.norm(images)))


def test_evaluating_leaves_training_exactly_as_it_was(suite):
    module = WithBatchNorm()
    module.body.blocks[0].eval()
    module(torch.rand(2, 3, 64, 64))["features"].sum().backward()

    def state():
        tensors = [*module.state_dict().values(), module.norm.weight.grad, torch.get_rng_state()]
        rest = [m.training for m in module.modules()], random.getstate(), np.random.get_state()[1:3]
        return [t.tolist() for t in tensors], repr(rest)

    before, evaluator = state(), vitcheck.Evaluator(suite, "student")
    plain = score(evaluator.evaluate(module))
    wrapped = torch.compile(torch.nn.DataParallel(module), backend="eager")
    with torch.autocast("cpu", torch.bfloat16):
        assert score(evaluator.evaluate(wrapped)) == plain
    assert state() == before


FIT = """
import sys
import pytorch_lightning as pl
import torch
sys.path.insert(0, {tests!r})
import tiny
from vitcheck.lightning import VitcheckCallback


class Distil(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.student, self.drop = tiny.build(head=False), torch.nn.Dropout(0.2)

    def training_step(self, batch, index):
        return self.student(self.drop(batch))["features"].mean(0).square().mean()

    def validation_step(self, batch, index):
        pass

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 3e-3)


def fit(callbacks, model=None, **options):
    pl.seed_everything(0, verbose=False)
    model = model or Distil()
    data = torch.utils.data.DataLoader(torch.randn(8, 3, 64, 64), batch_size=2, shuffle=True)
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=3, callbacks=callbacks, enable_progress_bar=False,
        enable_checkpointing=len(callbacks) > 1, logger=pl.loggers.CSVLogger("logs"), **options,
    )
    trainer.fit(model, data, torch.utils.data.DataLoader(torch.zeros(2, 1)))
    return trainer, model.state_dict()


if __name__ == "__main__":
    for options in ({{"devices": 1}}, {{"devices": 2, "strategy": "ddp"}})[int(sys.argv[1]):][:1]:
        _, plain = fit([], **options)
        callback = VitcheckCallback({suite!r}, "student", module="student")
        keeper = pl.callbacks.ModelCheckpoint(monitor="vitcheck/teacher.content_cka", mode="max")
        trainer, watched = fit([callback, keeper], **options)
        assert all(torch.equal(plain[name], watched[name]) for name in plain)
        scores = [entry.scores["teacher.content_cka"].value for entry in callback.entries]
        assert len(set(scores)) == 3
        assert abs(keeper.best_model_score - max(scores)) < 1e-6
        assert f"epoch={{scores.index(max(scores))}}" in keeper.best_model_path
        print("rank", trainer.global_rank, "agrees")
    if options["devices"] == 1:
        broken = Distil()
        broken.on_train_epoch_end = lambda: broken.student.norm.weight.data.fill_(torch.nan)
        callback = VitcheckCallback(
            {suite!r}, "student", module="student", every_n_steps=2, stop_on_collapse=True
        )
        print("stopped at", fit([callback], broken, devices=1)[0].global_step)
"""


@pytest.mark.parametrize("processes", [1, 2])
def test_a_lightning_fit_ends_with_the_same_weights_and_keeps_the_best(project, suite, processes):
    script = project.root / "fit.py"
    script.write_text(FIT.format(tests=str(Path(tiny.__file__).parent), suite=str(suite)))
    command = [sys.executable, script, str(processes - 1)]
    ran = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert ran.returncode == 0, ran.stderr[-3000:]
    assert ran.stdout.count("agrees") == processes
    assert ("stopped at 6" in ran.stdout) == (processes == 1)  # four steps an epoch
    logged = max(project.root.glob("logs/*/*/metrics.csv"), key=lambda p: p.stat().st_size)
    assert "vitcheck/teacher.content_cka" in logged.read_text()


def test_the_watcher_waits_for_whole_files_and_judges_each_state_once(project, suite):
    def judged(watcher, polls=2):
        return [r.history[-1].step for _ in range(polls) for r in watcher.poll()]

    watcher = Watcher(vitcheck.Evaluator(suite, "student"), "run/*.ckpt")
    save("run/last.ckpt", 0.02, 1)
    whole = Path("run/last.ckpt").read_bytes()
    Path("run/last.ckpt").write_bytes(whole[:5000])
    assert judged(watcher) == []
    Path("run/last.ckpt").write_bytes(whole)
    assert judged(watcher, 1) == []
    assert judged(watcher, 3) == [1]
    assert watcher.entries[0].checkpoint_sha256 == hashlib.sha256(whole).hexdigest()
    save("run/last.ckpt", 0.01, 2)
    torch.save({"state_dict": weights(0.01), "global_step": 2, "other": 1}, "run/epoch=1.ckpt")
    assert judged(watcher) == [2]

    tiny.PASSES.clear()
    restarted = Watcher(vitcheck.Evaluator(suite, "student"), "run/*.ckpt")
    assert (judged(restarted), [entry.step for entry in restarted.entries]) == ([], [1, 2])
    assert tiny.PASSES == []


def watch(project, suite, *flags):
    options = ["--checkpoints", "student=run/*.pt", "--watch", "--interval", 0.01, "--timeout", 0]
    return project.cli("sweep", suite, *options, *flags)


@pytest.mark.parametrize(
    ("noises", "rows", "words"),
    [
        ([0.03, 0.0, 0.01], 3, None),
        ([0.0, 0.1, 0.0, 0.1], 4, None),
        ([0.0, 0.1, 0.1, 0.0], 3, "worse than its best"),
        ([0.0, torch.nan, 0.0], 2, "not finite"),
    ],
)
def test_the_watcher_exits_1_at_a_collapse_or_a_sustained_fall(project, suite, noises, rows, words):
    for step, noise in enumerate(noises):
        save(f"run/{step}.pt", noise, step)
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    flags = ["--history", "h.jsonl", "--keep-best", "best.pt", "--tensorboard", "board"]
    ran = watch(project, suite, "--stop-on-decline", *flags)
    assert (ran.code, len(history.read(Path("h.jsonl")))) == (int(bool(words)), rows), ran.text
    assert (words or "checkpoints passed") in ran.text
    kept = torch.load("best.pt")
    assert noises[kept["global_step"]] == 0
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before
    events = EventAccumulator("board").Reload().Scalars("vitcheck/student/teacher.content_cka")
    assert events[noises.index(0)].value == pytest.approx(1, abs=1e-4)


def test_a_copied_folder_is_judged_in_the_order_of_its_steps(project, suite):
    for step, noise in [(3, 0.0), (1, 0.1), (2, 0.11)]:
        save(f"run/{'abcd'[step]}.pt", noise, step)
    ran = watch(project, suite, "--stop-on-decline", "--history", "h.jsonl")
    lines = Path("h.jsonl").read_text().splitlines()
    assert (ran.code, [json.loads(line)["step"] for line in lines]) == (0, [1, 2, 3])


def test_a_new_run_in_the_same_folder_does_not_pass_on_the_old_runs_rows(project, suite):
    save("run/last.pt", 0, 5)
    assert "1 of 1 checkpoint passed" in watch(project, suite).text
    assert "A copy is in best.pt" in watch(project, suite, "--keep-best", "best.pt").text
    assert Path("best.pt").read_bytes() == Path("run/last.pt").read_bytes()
    Path("run/last.pt").unlink()
    assert watch(project, suite).code == 2
    save("run/last.pt", torch.nan, 1)
    for _ in range(2):
        ran = watch(project, suite)
        assert (ran.code, "0 of 1 checkpoint passed" in ran.text) == (1, True)


def test_a_damaged_checkpoint_is_a_row_and_the_watcher_goes_on(project, suite):
    save("run/1.pt", 0, 1)
    Path("run/0.pt").write_text("not weights at all")
    ran = watch(project, suite)
    assert (ran.code, "1 of 2 checkpoints passed" in ran.text) == (0, True)
    assert "run/0.pt is not a checkpoint" in ran.text


def test_concurrent_writers_and_a_torn_line_lose_nothing_else(tmp_path):
    path, ready = tmp_path / "h.jsonl", threading.Barrier(4)
    path.write_text('{"time":"2026-01-01T00:00:00+00:00","sui')

    def write(writer):
        ready.wait()
        for step in range(25):
            entry = HistoryEntry(
                time="t", suite="s", model=writer * 5000, verdict="pass", step=step
            )
            history.append(path, [entry])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert len({(entry.model, entry.step) for entry in history.read(path)}) == 100


def test_a_file_that_is_no_history_is_left_alone(project, suite):
    before = suite.read_bytes()
    ran = project.cli("run", suite, "--checkpoint", "student=a.pt", "--history", suite)
    assert (ran.code, "this command reads" in ran.text, suite.read_bytes()) == (2, True, before)


def test_nightly_runs_draw_a_trend_with_the_baseline_and_name_its_checkpoint(project, browser):
    project.photos(16)
    models = {
        "student": {"source": project.tiny},
        "teacher": {"source": project.tiny, "reference": True},
    }
    suite = project.write(
        images=["../photos"], models=models, checks={"quality": {"teacher": "teacher"}}
    )
    save("monday.pt", 0.01, 100)
    save("tuesday.pt", 0.0, 200)
    project.cli("record", suite, "--checkpoint", "student=monday.pt")
    flags = ["--history", "h.jsonl", "--html", "page.html"]
    project.cli("run", suite, "--checkpoint", "student=monday.pt", *flags)
    (project.root / "photos/000.png").write_bytes(
        project.photos(17, "more").joinpath("016.png").read_bytes()
    )
    (project.root / "photos/again.png").write_bytes((project.root / "more/000.png").read_bytes())
    ran = project.cli("run", suite, "--checkpoint", "student=tuesday.pt", *flags)
    assert "monday.pt" in ran.text
    first, second = map(json.loads, Path("h.jsonl").read_text().splitlines())
    assert (second["checkpoint"], second["step"]) == ("tuesday.pt", 200)
    assert (
        second["checkpoint_sha256"] == hashlib.sha256(Path("tuesday.pt").read_bytes()).hexdigest()
    )
    name = "quality.place_match"
    assert first["baseline"][name] == pytest.approx(first["scores"][name]["value"])
    page = browser.new_page()
    page.goto((project.root / "page.html").as_uri())
    chart = page.locator("#history figure", has_text="place match")
    assert [chart.locator(part).count() for part in ("circle", ".baseline", ".changed")] == [
        2,
        2,
        1,
    ]
    assert "images changed" in chart.text_content()
    page.close()
