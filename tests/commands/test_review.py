"""`vitcheck review`, answered through a real pseudo-terminal."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest
from filelock import FileLock

import vitcheck
from vitcheck.commands.review import Review
from vitcheck.data.images import sample_path
from vitcheck.errors import GoldenError
from vitcheck.files.storage import cache_folder
from vitcheck.golden import GoldenStore

pty = pytest.importorskip("pty")

FAULTY = {"args": {"fault": "skip"}}
PROMPT = "[q]uit? "
END_OF_INPUT = "\x04"


@pytest.fixture
def changed(project):
    """Six recorded goldens, of a model that has lost block 2 since."""
    vitcheck.record(project.write())
    project.write(FAULTY)
    return project


def answer(project, answers, *arguments):
    """Review in this process at a terminal where `answers` are typed, then Ctrl-D."""
    master, slave = pty.openpty()
    shown = bytearray()

    def read():
        with suppress(OSError):  # how Linux says that the other end is closed
            while chunk := os.read(master, 65536):
                shown.extend(chunk)

    reader = threading.Thread(target=read)
    reader.start()
    os.write(master, ("".join(f"{each}\n" for each in answers) + END_OF_INPUT).encode())
    with (
        os.fdopen(slave, encoding="utf-8") as keys,
        os.fdopen(os.dup(slave), "w", encoding="utf-8") as screen,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, "stdin", keys)
        patch.setattr(sys, "stdout", screen)
        patch.setenv("TERM", "dumb")
        ran = project.cli("review", project.suite, *arguments)
    reader.join()
    os.close(master)
    ran.out = shown.decode()
    return ran


def failing(project):
    return [result.id for result in vitcheck.run(project.suite).results if not result.ok]


def test_only_accepted_goldens_are_written(changed):
    before = failing(changed)
    ran = answer(changed, ["a", "r", "s", "Accept", "r", "a"])
    assert failing(changed) == [before[1], before[2], before[4]]
    assert ran.code == 1
    assert "3 accepted, 2 rejected, 1 skipped" in ran.text
    assert "3 checks left failing" in ran.text
    assert set(changed.files()) == {
        f"tiny/{name}"
        for name in GoldenStore(vitcheck.load_suite(changed.suite), "tiny").load().manifest.files()
    } | {"tiny/manifest.json"}


def test_each_change_comes_with_its_pictures_and_diagnosis(changed):
    ran = answer(changed, ["s", "s"], "-k", "chelsea and not topk")
    first, second, _ = ran.out.split(PROMPT)
    assert "1 of 2" in first and "tiny / chelsea / pca" in first
    assert "2 of 2" in second and "tiny / chelsea / features" in second
    for step in (first, second):
        assert "difference" in step and "error by depth" in step and "block 2" in step


def test_accepting_each_gives_the_bytes_that_record_writes(changed):
    shutil.copytree(changed.golden, changed.root / "before")
    assert answer(changed, "aaaaaa").code == 0
    reviewed = changed.files()
    shutil.rmtree(changed.golden)
    shutil.copytree(changed.root / "before", changed.golden)
    vitcheck.record(changed.suite)
    assert changed.files() == reviewed


def test_the_rest_of_a_model_is_accepted_without_touching_the_next(project):
    project.write(models={name: {"source": project.tiny} for name in ("one", "[bold]two")})
    ran = answer(project, ["r", "m", "q", "a"])
    left = failing(project)
    assert [name for name in left if name.startswith("one")] == ["one::topk::chelsea"]
    assert len(left) == 7
    assert "MISSING [bold]two / chelsea / topk" in ran.text
    assert "5 accepted, 1 rejected, 6 not reviewed" in ran.text


def test_an_unclear_answer_is_asked_again_and_accepts_nothing(changed):
    before = changed.files()
    ran = answer(changed, ["", "all of them?"])
    assert ran.out.count(PROMPT) == 3
    assert (ran.code, changed.files()) == (1, before)


def test_the_end_of_input_keeps_what_was_accepted(changed):
    assert answer(changed, ["a"]).code == 1
    assert len(failing(changed)) == 5


def test_with_no_terminal_it_lists_and_changes_nothing(changed):
    before = changed.files()
    ran = changed.cli("review", changed.suite)
    assert (ran.code, changed.files()) == (1, before)
    assert all(
        f"{i} / {c}" in ran.out for i in ("chelsea", "coffee") for c in ("topk", "pca", "features")
    )
    assert "block 2" in ran.text and "nothing was changed" in ran.text


def test_it_offers_what_run_finds_failed_stale_or_missing(project):
    shutil.copy(sample_path("coffee"), "photo.png")
    vitcheck.record(project.write(images=["sample:chelsea", "../photo.png"]))
    shutil.copy(sample_path("camera"), "photo.png")
    for model in ({}, FAULTY, {"args": {"width": 32}}):
        project.write(model, images=["sample:chelsea", "../photo.png", "sample:rocket"])
        found = [r for r in vitcheck.run(project.suite).results if not r.ok]
        assert {(c.id, c.status, c.message) for c in Review(project.suite).changes} == {
            (r.id, r.status, r.message) for r in found
        }
    assert {r.status for r in found} == {"fail", "stale", "missing"}


@pytest.mark.parametrize(
    ("model", "why"),
    [
        ({"args": {"fault": "nan"}}, "not finite"),
        ({**FAULTY, "checks": {"health": {}}}, "does not pass health"),
    ],
)
def test_what_record_would_refuse_is_not_offered(changed, model, why):
    before = changed.files()
    changed.write(model)
    ran = answer(changed, ["m"], "-k", "features")
    assert PROMPT not in ran.out and why in ran.text
    assert (ran.code, changed.files()) == (1, before)


def test_a_lowered_ratchet_is_not_offered(project):
    checks = {"pca": {"basis": "aligned", "min_ssim": 0.999}}
    vitcheck.record(project.write(checks=checks))
    before = project.files()
    project.write({"args": {"seed": 1}}, checks=checks)
    ran = answer(project, ["m"])
    assert PROMPT not in ran.out and "ssim" in ran.text
    assert (ran.code, project.files()) == (1, before)


def test_a_missing_baseline_is_offered_and_a_risen_one_is_not(project):
    project.write(images=[str(project.photos(18))], checks={"quality": {"max_unseen_drop": 1}})
    ran = answer(project, ["a"])
    assert "MISSING tiny / quality" in ran.text and "It scores" in ran.text
    assert ran.code == 0

    goldens = GoldenStore(vitcheck.load_suite(project.suite), "tiny").load()
    entry = goldens.entry("quality", "")
    lower = {name: scores - 0.1 for name, scores in goldens.arrays(entry.files["scores"]).items()}
    files = {"scores": goldens.add_file("quality", lower)}
    goldens.stage("quality", "", entry.model_copy(update={"files": files}), goldens.origin(entry))
    goldens.commit()
    review = Review(project.suite)
    assert review.changes == [] and review.final_report().ok
    assert vitcheck.record(project.suite).results[0].change == "updated"


def test_a_model_held_to_accepted_goldens_is_judged_by_them(changed):
    def review_with(port):
        port = {"source": changed.tiny, "golden_of": "tiny", **port}
        changed.write(models={"tiny": {"source": changed.tiny, **FAULTY}, "port": port})
        return answer(changed, ["m"])

    shutil.copytree(changed.golden, changed.root / "before")
    assert review_with(FAULTY).code == 0
    shutil.rmtree(changed.golden)
    shutil.copytree(changed.root / "before", changed.golden)
    ran = review_with({})
    assert ran.code == 1 and "port / " in ran.text


def test_a_golden_that_another_recorder_changed_meanwhile_is_left_alone(changed):
    review = Review(changed.suite)
    vitcheck.record(changed.write({"args": {"seed": 1}}))
    theirs = changed.files()
    with pytest.raises(GoldenError, match="changed by something else"):
        review.accept(review.changes)
    assert changed.files() == theirs


def test_a_checkpoint_is_reviewed_in_place_of_the_suites_weights(project):
    import tiny
    import torch

    vitcheck.record(project.write())
    assert "Nothing is left failing" in project.cli("review", project.suite).text
    torch.save(tiny.build(fault="nudge").state_dict(), "new.pt")
    assert answer(project, ["m"], "--checkpoint", "tiny=new.pt").code == 0
    assert vitcheck.run(project.suite, checkpoints={"tiny": "new.pt"}).ok


def test_an_error_outranks_the_answers_and_stops_no_other_model(project):
    broken = {"source": project.tiny, "args": {"no_such": 1}}
    project.write(models={"broken": broken, "tiny": {"source": project.tiny}})
    ran = answer(project, ["m"])
    assert ran.code == 2 and "no_such" in ran.text
    assert json.loads(project.files()["tiny/manifest.json"])["checks"]
    assert project.cli("review", project.suite, "-k", "nothing").code == 2


def test_the_prompt_holds_no_lock_and_ctrl_c_keeps_what_was_accepted(changed):
    before = changed.files()
    master, slave = pty.openpty()
    command = [sys.executable, "-m", "vitcheck", "review", changed.suite]
    shown = bytearray()

    def wait_for(text, times=1):
        deadline = time.monotonic() + 120
        while shown.count(text.encode()) < times:
            assert time.monotonic() < deadline, shown.decode(errors="replace")
            if select.select([master], [], [], 1)[0]:
                shown.extend(os.read(master, 65536))

    # A background job ignores SIGINT, and a child would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave)
    signal.signal(signal.SIGINT, inherited)
    os.close(slave)
    try:
        wait_for(PROMPT)
        assert changed.files() == before
        locks = list((cache_folder() / "locks").iterdir())
        assert locks
        for lock in locks:
            with FileLock(lock, timeout=0) as held:
                assert held.is_locked
        os.write(master, b"a\n")
        wait_for(PROMPT, 2)
        time.sleep(0.2)  # Python notices a signal only once its read has begun
        process.send_signal(signal.SIGINT)
        wait_for("left failing")
        assert process.wait(30) == 1
    finally:
        process.kill()
        os.close(master)
    assert b"Traceback" not in shown
    assert len(failing(changed)) == 5
