"""Ctrl-C, as a real SIGINT, ends a run and reports what ran."""

import json
import os
import signal
import tempfile
import time
from pathlib import Path

import processes
import pytest
from tiny_suites import AGREEMENT

import vitcheck

pytestmark = processes.posix_only

STALLING = """
import pathlib, time
import tiny

def stall(*_):
    pathlib.Path("stalled").touch()
    time.sleep(3600)

def build(when):
    if when == "loading":
        stall()
    model = tiny.build()
    tiny.PASSES.clear()
    model.register_forward_hook(lambda *_: stall() if len(tiny.PASSES) > 3 else None)
    return model
"""


def in_a_terminal(*arguments):
    """A shell starts its background jobs, such as these tests in CI, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    processes.command("log", *arguments)


def in_folder(temporary, *arguments):
    tempfile.tempdir = temporary
    processes.command("log", *arguments)


def wait_until_stalled(process):
    deadline = time.monotonic() + processes.HANG
    while process.is_alive() and not Path("stalled").exists() and time.monotonic() < deadline:
        time.sleep(0.01)


def write(project, second):
    Path("suites").mkdir(exist_ok=True)
    Path("suites/stalling.py").write_text(STALLING)
    sound = {"source": project.tiny}
    models = {"first": sound, "second": second or sound, "third": sound}
    return project.write(size=32, images="../photos", checks=["features"], models=models)


def interrupt(project, command, when):
    """Exit status and JSON results of a command that is interrupted in its second model."""
    suite = write(project, {"source": "python:stalling.py:build", "args": {"when": when}})
    process = processes.start(in_a_terminal, command, suite, "--batch-size", 1, "--json", "r.json")
    wait_until_stalled(process)
    os.kill(process.pid, signal.SIGINT)
    code = processes.finish(process)
    return code, json.loads(Path("r.json").read_text("utf-8"))


def statuses(report, model):
    return [result["status"] for result in report["results"] if result["model"] == model]


@pytest.mark.parametrize(("when", "some"), [("loading", False), ("running", True)])
def test_ctrl_c_in_a_run_reports_the_verdicts_so_far(project, when, some):
    project.photos(8)
    vitcheck.record(write(project, None))
    code, report = interrupt(project, "run", when)
    assert (code, report["interrupted"], report["summary"]["ok"]) == (130, True, False)
    assert (statuses(report, "first"), statuses(report, "third")) == (["pass"] * 8, [])
    assert (0 < len(statuses(report, "second")) < 8) == some
    printed = Path("log").read_text("utf-8")
    assert "interrupted" in printed.lower()
    assert "Traceback" not in printed


def test_sigterm_ends_a_run_as_ctrl_c_does_and_leaves_no_file(project):
    project.photos(2)
    write(project, None)
    student = {"source": "python:stalling.py:build", "args": {"when": "loading"}}
    models = {"big": {"source": project.tiny, "reference": True}, "small": student}
    suite = project.write(
        images="../photos", checks={"teacher": {"model": "big", **AGREEMENT}}, models=models
    )
    (folder := project.root / "temporary").mkdir()
    process = processes.start(in_folder, str(folder), "run", suite)
    wait_until_stalled(process)
    process.terminate()
    assert (processes.finish(process), list(folder.glob("vitcheck-*"))) == (130, [])


def test_ctrl_c_in_record_keeps_finished_models_and_nothing_of_the_current_one(project):
    project.photos(8)
    code, report = interrupt(project, "record", "running")
    assert (code, [path.name for path in project.golden.iterdir()]) == (130, ["first"])
    assert set(statuses(report, "second")) == {"error"}
    assert vitcheck.run(project.suite, k="first").ok
