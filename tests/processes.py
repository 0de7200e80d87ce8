"""Real processes to kill and starve, forked from a server that has imported torch once."""

import gc
import multiprocessing
import os
import sys
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and rlimits")

HANG = 120
"""Seconds after which a process counts as hung. No test asserts anything about speed."""

_WARM = ("api", "cli", "models.loading", "checks.features", "reports.terminal", "reports.progress")


def context():
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["pytest", "filelock", *(f"vitcheck.{name}" for name in _WARM)])
    return forks


def start(function, *arguments):
    """Run `function` in a new process, with this one's environment and working directory."""
    process = context().Process(target=_enter, args=(dict(os.environ), function, arguments))
    process.start()
    return process


def finish(process):
    """Its exit status, which is minus the signal that killed it."""
    process.join(HANG)
    if process.is_alive():
        process.kill()
        pytest.fail("the process hangs")
    return process.exitcode


def command(log, *arguments):
    """The `vitcheck` command, with what it prints going to the file `log`."""
    from vitcheck.cli import invoke

    with Path(log).open("w", encoding="utf-8") as file:
        sys.stdout = sys.stderr = file
        try:
            invoke([str(argument) for argument in arguments])
        finally:
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


def _enter(environment, function, arguments):
    gc.freeze()  # or one collection copies all of the memory that it shares with the server
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)
