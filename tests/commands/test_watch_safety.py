"""Beside a training run, the watcher loses no file and spoils none."""

import json
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import labelled_data as data
import processes
import pytest
import tiny
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from torch.utils.tensorboard import SummaryWriter
from training_job import FAIR, GOOD, POOR, build, save, watch, weights, write_suite

import vitcheck
from vitcheck.commands.training.watch import Watcher
from vitcheck.files.scratch import scratch_folder
from vitcheck.reports import history

KEEP = ("--keep-best", "best.pt")
full_disk = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture(autouse=True)
def suite(project):
    return write_suite(project)


def accuracy(report):
    return report.graded[0].scores["knn_accuracy"].value


def test_the_only_copy_of_the_best_outlives_an_edit_and_a_new_run(project):
    good = save("run/1.pt", GOOD, 1)
    save("run/2.pt", POOR, 2)
    assert "A copy is in best.pt" in watch(project, *KEEP).text
    Path("run/1.pt").unlink()
    save("run/3.pt", FAIR, 3)
    assert "Of those, the best by k-NN accuracy is run/1.pt" in watch(project, *KEEP).text
    write_suite(project, floor=0.05)
    ran = watch(project, *KEEP)
    assert (ran.code, "2 of 2 checkpoints passed" in ran.text) == (0, True)
    assert "best.pt is left as it was" in ran.text
    shutil.rmtree("run")
    save("run/0.pt", FAIR, 0)
    assert "1 of 1 checkpoint passed" in watch(project, *KEEP).text
    assert Path("best.pt").read_bytes() == good


@pytest.mark.parametrize(("there", "replaced"), [(POOR, True), (FAIR, False), (GOOD, False)])
def test_a_file_that_was_there_gives_way_only_to_a_better_one(project, there, replaced):
    old, new = save("earlier/9.pt", there, 9), save("run/1.pt", FAIR, 1)
    watch(project, *KEEP, "--history", "h.jsonl", pattern="earlier/*.pt")
    shutil.rmtree("earlier")
    Path("h.jsonl").unlink()
    assert watch(project, *KEEP).code == 0
    assert Path("best.pt").read_bytes() == (new if replaced else old)


@pytest.mark.parametrize(
    ("pattern", "target", "words"),
    [
        ("run", "run/checkpoints/last.ckpt", "left as it is"),
        ("run", "link/next.ckpt", "job's own"),
        ("run", "run/exported_models/exported_last.pt", "job's own"),
        ("later", "later/checkpoints/last.ckpt", "job's own"),
        ("run/checkpoints/epoch*.ckpt", "val/../run/checkpoints/next.ckpt", "job's own"),
        ("run/**/*.ckpt", "run/a/b/best.ckpt", "job's own"),
        ("run", "val", "is a folder"),
        ("run", "notes.txt/best.pt", "which is a file"),
        ("run", "notes.txt", "left as it is"),
        ("run", "teacher.pt", "left as it is"),
    ],
)
def test_a_wrong_place_for_the_best_is_refused_at_the_start(project, pattern, target, words):
    save("run/checkpoints/epoch=0.ckpt", GOOD, 1)
    save("run/checkpoints/last.ckpt", POOR, 2)
    save("teacher.pt", FAIR, 0)
    write_suite(project, teacher="teacher.pt" if target == "teacher.pt" else None)
    Path("notes.txt").write_text("mine")
    Path("link").symlink_to("run/checkpoints")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    ran = watch(project, "--keep-best", target, pattern=pattern)
    assert (ran.code, words in ran.text, "Watching" in ran.text) == (2, True, False), ran.text
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_a_kept_file_that_another_program_then_writes_is_left(suite):
    said = []
    watcher = Watcher(
        vitcheck.Evaluator(suite, "student"), "run", None, Path("run/best.ckpt"), said.append
    )
    theirs = save("run/best.ckpt", POOR, 0)
    save("run/checkpoints/1.ckpt", GOOD, 1)
    assert len(list(watcher.follow(0, 0))) == 1
    assert (Path("run/best.ckpt").read_bytes(), "Another program" in said[0]) == (theirs, True)


def test_another_teacher_or_other_images_under_the_same_names_are_judged_again(project):
    save("run/1.pt", FAIR, 1)
    save("teacher.pt", FAIR, 0)
    write_suite(project, teacher="teacher.pt")

    def lines_after_a_watch():
        watch(project, "--history", "h.jsonl")
        return history.read(Path("h.jsonl"))

    assert [len(lines_after_a_watch()) for _ in range(2)] == [1, 1]
    save("teacher.pt", GOOD, 0)
    first, second = (line.scores["knn_retention"].value for line in lines_after_a_watch())
    assert first == 1 > second
    Path("val/ant/00.png").write_bytes(Path("val/bee/00.png").read_bytes())
    Path("val/bee/00.png").write_bytes(project.photos(1).joinpath("000.png").read_bytes())
    assert len(lines_after_a_watch()) == 3


def test_a_mask_that_is_drawn_anew_is_judged_again(project):
    save("run/1.pt", GOOD, 1)
    data.scenes(Path("scenes"), 20)
    keys = json.loads(project.suite.read_text())
    project.write(**keys | {"checks": {"segmentation": {"folder": "../scenes", "min_miou": 0.1}}})
    for lines in (1, 1, 2):
        if lines == 2:
            shutil.copyfile("scenes/masks/00.png", "scenes/masks/01.png")
        assert watch(project, "--history", "h.jsonl").code == 0
        assert len(history.read(Path("h.jsonl"))) == lines


def watch_and_get_a_signal(temporary, number, evaluations):
    """The signal comes once that many checkpoints are judged: in the next one, or when idle."""
    tempfile.tempdir, left = temporary, iter(range(evaluations))
    evaluate = vitcheck.Evaluator.evaluate

    def counting(*arguments):
        if next(left, None) is None:
            os.kill(os.getpid(), number)
        return evaluate(*arguments)

    def pause(_):
        if len(history.read(Path("h.jsonl"))) == evaluations > 0:
            os.kill(os.getpid(), number)

    vitcheck.Evaluator.evaluate, time.sleep = counting, pause
    flags = ("--checkpoints", "student=run/*.pt", "--watch", "--history", "h.jsonl")
    processes.command("log", "sweep", "suites/tiny.yaml", *flags)


@processes.posix_only
@pytest.mark.parametrize(("judged", "code"), [(1, 130), (3, 0)])
def test_sigterm_says_how_many_were_not_judged(tmp_path, judged, code):
    for step in range(3):
        save(f"run/{step}.pt", GOOD, step)
    process = processes.start(watch_and_get_a_signal, str(tmp_path), signal.SIGTERM, judged)
    assert processes.finish(process) == code
    said = Path("log").read_text()
    assert (f"with {3 - judged} checkpoints not judged" in said) == (judged < 3), said


@processes.posix_only
def test_a_later_run_removes_what_a_killed_one_left_and_nothing_else(project, monkeypatch):
    save("run/1.pt", GOOD, 1)
    (temporary := project.root / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("VITCHECK_CACHE", "cache")
    save(temporary / "vitcheck-mine/a.pt", GOOD, 1)
    halves = [Path("best.pt.0123abcd.partial"), Path(f"cache/outputs/{'0' * 32}.0123abcd.partial")]
    with scratch_folder() as in_use:
        process = processes.start(watch_and_get_a_signal, str(temporary), signal.SIGKILL, 0)
        assert processes.finish(process) == -signal.SIGKILL
        assert list(temporary.rglob("1.pt"))
        project.cli("validate", project.suite)
        assert set(temporary.glob("vitcheck-*")) == {temporary / "vitcheck-mine", in_use.parent}
    for half in halves:
        save(half, GOOD, 1)
        os.utime(half, (0, 0))
    write_suite(project, teacher="run/1.pt")
    watch(project, *KEEP)
    assert not any(map(Path.exists, halves))


def append_on_a_small_disk(largest):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
    entries = history.read(Path("h.jsonl"))
    with pytest.raises(vitcheck.VitcheckError, match=r"Cannot write the history to h\.jsonl"):
        history.append(Path("h.jsonl"), entries)


@processes.posix_only
def test_a_disk_that_fills_in_mid_line_is_an_error_and_leaves_the_history_whole(project):
    project.cli("run", project.suite, "--history", "h.jsonl")
    before = Path("h.jsonl").read_bytes()
    assert processes.finish(processes.start(append_on_a_small_disk, len(before) + 50)) == 0
    assert Path("h.jsonl").read_bytes() == before


@full_disk
def test_a_history_on_a_full_disk_costs_neither_the_verdict_nor_the_other_files(project):
    Path("h.jsonl").symlink_to("/dev/full")
    flags = ("--history", "h.jsonl", "--tensorboard", "board", "--html", "page.html")
    ran = project.cli("run", project.suite, *flags, "--json", "r.json")
    assert (ran.code, "passed" in ran.out.lower()) == (2, True)
    assert "Cannot write the history to h.jsonl: No space left" in ran.err
    assert all(Path(name).exists() for name in ("r.json", "page.html", "board"))

    save("run/1.pt", POOR, 1)
    good = save("run/2.pt", GOOD, 2)
    ran = watch(project, *flags, *KEEP)
    assert (ran.code, "2 of 2 checkpoints passed" in ran.text) == (2, True)
    assert "Cannot write the history to h.jsonl" in ran.err
    assert (Path("best.pt").read_bytes(), Path("page.html").exists()) == (good, True)


def test_a_cache_that_cannot_be_written_is_done_without(project, monkeypatch):
    Path("file").touch()  # root could write to a read-only folder
    monkeypatch.setenv("VITCHECK_CACHE", "file/cache")
    save("run/1.pt", GOOD, 1)
    assert watch(project).code == watch(project, "--history", "h.jsonl").code == 0
    assert project.cli("run", project.suite, "--history", "h.jsonl").code == 0
    assert len(history.read(Path("h.jsonl"))) == 2


@pytest.mark.parametrize("job_first", [True, False])
def test_tensorboard_follows_both_the_jobs_curve_and_the_scores(project, job_first):
    board = EventMultiplexer()

    def steps(tag):
        runs = board.AddRunsFromDirectory("run").Reload().Runs()
        found = [run for run, tags in runs.items() if tag in tags["scalars"]]
        return sorted(event.step for run in found for event in board.Scalars(run, tag))

    def score(step):
        save(f"run/{step}.pt", GOOD, step)
        watch(project, "--tensorboard", "run")
        return steps("vitcheck/student/knn_accuracy")

    early = [] if job_first else score(0)
    with SummaryWriter("run") as job:
        for last in (1, 2, 3):
            job.add_scalar("loss", 1 / last, last)
            job.flush()
            assert score(last) == [*early, *range(1, last + 1)]
            assert steps("loss") == list(range(1, last + 1))


def test_a_saved_suite_is_written_again_only_while_nobody_has_edited_it(project):
    model, path = f"python:{tiny.__file__}:build", Path("suites/saved.yaml")

    def grade(size):
        flags = ("--teacher", model, "--images", "val", "--size", size, "--save-suite", path)
        return project.cli("grade", model, *flags)

    grade(32)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # as git may check it out
    grade(40)
    assert "size: 40" in path.read_text()
    released = Path(tiny.__file__).with_name("released") / "806ab32/saved.yaml"
    for edited in (path.read_text().replace("size: 40", "size: 48"), released.read_text()):
        path.write_text(edited)
        ran = grade(32)
        assert (ran.code, "left as it is" in ran.text, path.read_text()) == (2, True, edited)


def test_an_evaluator_takes_a_state_dict_and_says_when_it_is_closed(suite):
    module = build()
    module.load_state_dict(weights(FAIR))
    with vitcheck.Evaluator(suite, "student") as evaluator:
        fair = accuracy(evaluator.evaluate(module))
        report = evaluator.evaluate(torch.nn.DataParallel(module).state_dict(), step=3)
        assert (accuracy(report), report.graded[0].step) == (fair, 3)
        assert report.graded[0].checkpoint is None
        good, poor = (accuracy(evaluator.evaluate(weights(noise))) for noise in (GOOD, POOR))
        assert good > fair > poor > 0.1
        assert evaluator.evaluate({"other": torch.zeros(1)}).exit_code == 2
    with pytest.raises(vitcheck.VitcheckError, match="is closed"):
        evaluator.evaluate(module)


def test_no_file_is_lost_and_the_kept_checkpoint_never_gets_worse(project, monkeypatch):
    noises = st.sampled_from([POOR, FAIR, GOOD, torch.nan])

    class Run(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            monkeypatch.chdir(home := tempfile.mkdtemp(dir=project.root))
            monkeypatch.setenv("VITCHECK_CACHE", f"{home}/cache")
            project.suite = Path(home, "suites/tiny.yaml")
            self.floor, self.step, self.files, self.best, self.watcher = 0.1, 0, {}, None, None
            write_suite(project)

        @rule(noise=noises, as_last=st.booleans(), poll=st.booleans())
        def write(self, noise, as_last, poll):
            self.step += 1
            name = "run/last.pt" if as_last else f"run/{self.step}.pt"
            self.files[name] = save(name, noise, self.step)
            if poll:
                self.poll()

        @precondition(lambda self: self.files)
        @rule()
        def prune(self):
            oldest = next(iter(self.files))
            del self.files[oldest]
            Path(oldest).unlink()

        @rule(floor=st.sampled_from([0.05, 0.1, 0.95]))
        def edit_and_restart(self, floor):
            self.floor = floor
            write_suite(project, floor)
            self.restart(lose_cache=False, new_run=False)

        @rule(lose_cache=st.booleans(), new_run=st.booleans())
        def restart(self, lose_cache, new_run):
            if lose_cache:
                shutil.rmtree("cache", ignore_errors=True)
            self.watcher, self.step = None, 0 if new_run else self.step
            self.poll()

        def poll(self):
            if self.watcher is None:
                evaluator = vitcheck.Evaluator(project.suite, "student")
                self.watcher = Watcher(evaluator, "run/*.pt", keep_best=Path("best.pt"))
            list(self.watcher.follow(0, 0))
            assert not self.watcher.failed
            passing = (GOOD,) if self.floor > 0.9 else (GOOD, FAIR, POOR)
            for noise in map(noise_of, self.files):
                if noise in passing:
                    assert noise_of("best.pt") <= noise

        @invariant()
        def nothing_is_lost(self):
            assert {p.as_posix(): p.read_bytes() for p in Path().glob("run/*")} == self.files
            if self.best is not None or Path("best.pt").exists():
                now = noise_of("best.pt"), Path("best.pt").read_bytes()
                assert self.best in (None, now) or now[0] < self.best[0]
                self.best = now

    def noise_of(path):
        return round(torch.load(path)["state_dict"]["noise"].item(), 3)

    chosen = settings(
        max_examples=10, stateful_step_count=14, derandomize=True, database=None, deadline=None
    )
    run_state_machine_as_test(Run, settings=chosen)
