"""A kill, a full disk or a second recorder leaves a model's goldens wholly old or wholly new."""

import itertools
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import processes
import pytest

import vitcheck

pytestmark = processes.posix_only


def write(project, seed):
    image = {"path": "sample:cat", "id": "x" * 4000}  # which makes the manifest the largest file
    return project.write({"args": {"seed": seed}}, size=32, images=image, checks=["features"])


def put_back(project, files):
    shutil.rmtree(project.golden, ignore_errors=True)
    for name, content in files.items():
        (project.golden / name).parent.mkdir(parents=True, exist_ok=True)
        (project.golden / name).write_bytes(content)


@pytest.fixture
def versions(project):
    """The files of the old model and of the new. The old are on disk; the suite has the new."""
    found = []
    for seed in (0, 1):
        vitcheck.record(write(project, seed), force=True)
        found.append(project.files())
    put_back(project, found[0])
    return found


def before_each_change(folder, action):
    """Call `action` before this process writes, renames or removes anything under `folder`."""

    def hook(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        moves = event in ("os.rename", "os.remove") and os.path.lexists(details[0])
        if (writes or moves) and str(folder) in str(details[0]):
            action()

    sys.addaudithook(hook)


def record_until_signal(suite, folder, step, number):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    steps = itertools.count()
    before_each_change(folder, lambda: next(steps) == step and signal.raise_signal(number))
    processes.command("log", "record", suite, "--force")


def test_a_recorder_killed_at_any_step_leaves_the_old_or_the_new(project, versions):
    old, new = versions
    outcomes = []
    for step in itertools.count():
        put_back(project, old)
        arguments = (project.suite, project.golden, step, signal.SIGKILL)
        code = processes.finish(processes.start(record_until_signal, *arguments))
        if code == 0:
            break
        assert code == -signal.SIGKILL
        [whole] = [files for files in versions if files.items() <= project.files().items()]
        outcomes.append("old" if whole is old else "new")
        assert vitcheck.record(project.suite, force=whole is old).ok  # the lock died with it
        assert project.files() == new
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == ["old", "new"]
    assert len(outcomes) > 2 * len(new)


def test_a_first_recording_that_is_killed_counts_as_none(project):
    arguments = (write(project, 0), project.golden, 3, signal.SIGKILL)
    assert processes.finish(processes.start(record_until_signal, *arguments)) == -signal.SIGKILL
    assert project.files()
    assert {result.status for result in vitcheck.run(project.suite).results} == {"missing"}


def test_ctrl_c_among_the_writes_leaves_exactly_the_old_files(project, versions):
    arguments = (project.suite, project.golden, 3, signal.SIGINT)
    assert processes.finish(processes.start(record_until_signal, *arguments)) == 130
    assert project.files() == versions[0]


def record_on_a_small_disk(suite, largest, answer):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
    report = vitcheck.record(suite, force=True)
    answer.send((report.exit_code, {(result.change, result.message) for result in report.results}))


@pytest.mark.parametrize(
    ("room", "manifest"),
    [("none", "sound"), ("none", "damaged"), ("but for the manifest", "sound")],
)
def test_a_full_disk_leaves_the_old_files_and_says_so(project, versions, room, manifest):
    old, new = versions
    if manifest == "damaged":
        put_back(project, old := old | {"tiny/manifest.json": b"{"})
    largest = 0 if room == "none" else len(new["tiny/manifest.json"]) - 1
    received, answer = processes.context().Pipe()
    process = processes.start(record_on_a_small_disk, project.suite, largest, answer)
    assert processes.finish(process) == 0
    code, [(change, message)] = received.recv()
    assert (code, change) == (2, "refused")
    assert f"cannot write to {project.golden / 'tiny'}" in message
    assert project.files() == old


def record_in_step(suite, folder, barrier, *flags):
    """Wait for the other recorder before the first write: only the lock keeps it from coming."""

    def meet():
        try:
            barrier.wait(0.5)
        except threading.BrokenBarrierError:
            return
        os._exit(99)

    before_each_change(folder, meet)
    processes.command(f"{os.getpid()}.log", "record", suite, *flags)


def together(project, *runs):
    barrier = processes.context().Barrier(2)
    started = [
        processes.start(record_in_step, suite, project.golden, barrier, *flags)
        for suite, *flags in runs
    ]
    return [processes.finish(process) for process in started]


def test_two_recorders_at_once_leave_the_goldens_of_one(project, versions):
    put_back(project, {})
    other = write(project, 0).rename("suites/tiny.yml")
    assert together(project, (other, "--force"), (write(project, 1), "--force")) == [0, 0]
    assert project.files() in versions


def test_two_filtered_recorders_at_once_lose_nothing(project):
    suite = project.write()
    assert together(project, (suite, "-k", "chelsea"), (suite, "-k", "coffee")) == [0, 0]
    assert vitcheck.run(suite).counts["pass"] == 6


def test_recording_needs_no_cache(project, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("VITCHECK_CACHE", "file/cache")
    ran = project.cli("record", project.write())
    assert ran.code == 0, ran.text
    assert vitcheck.run(project.suite).ok
