"""A user's project for the plugin's tests to run pytest in. It holds no test itself."""

import importlib
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from tiny_suites import AGREEMENT

GOLDEN_CHECKS = {"topk": {}, "pca": {}, "features": {}}  # untrained, so health would fail
FACTORY = """
import os
from pathlib import Path

import tiny
import torch


def log(*words):
    with Path(__file__).with_name("log.txt").open("a") as file:
        print(*words, os.environ.get("PYTEST_XDIST_WORKER"), torch.get_num_threads(), file=file)


def build(tag, **args):
    log("load", tag, 1)
    model = tiny.build(**args)
    model.register_forward_pre_hook(lambda _, inputs: log("pass", tag, len(inputs[0])))
    return model
"""


def model(tag, keys=None, **args):
    """A suite's entry for the tiny model, which logs its loads and passes under `tag`."""
    return {"source": "python:../logged.py:build", "args": {"tag": tag, **args}, **(keys or {})}


class User:
    def __init__(self, pytester):
        self.pytester, self.root = pytester, pytester.path
        shutil.copy(Path(__file__).parents[1] / "tiny.py", self.root)
        (self.root / "logged.py").write_text(FACTORY)
        pytester.makeini("[pytest]\npythonpath = .")

    def suite(self, path="suites/s.yaml", /, **keys):
        data = {
            "size": 32,
            "images": ["sample:chelsea", "sample:coffee"],
            "checks": GOLDEN_CHECKS,
            "models": {"one": model("one")},
        } | keys
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({k: v for k, v in data.items() if v is not None}, indent=1))
        return file

    def pytest(self, *arguments, subprocess=False):
        (self.root / "log.txt").write_text("")
        run = self.pytester.runpytest_subprocess if subprocess else self.pytester.runpytest
        # That plugin collects garbage five times at exit, which is slow with torch loaded.
        # pytest 8 warns that this process has imported the plugin already.
        quiet = "-p", "no:unraisableexception", "-Wignore::pytest.PytestAssertRewriteWarning"
        return run("-p", "vitcheck", *arguments, *quiet)

    def collected(self, *arguments):
        lines = self.pytest("--collect-only", "-q", *arguments).outlines
        return [line for line in lines if "::" in line]

    def log(self, event):
        """The last run's events, each as tag, count, worker and threads."""
        lines = [line.split() for line in (self.root / "log.txt").read_text().splitlines()]
        return [(tag, int(n), who, int(threads)) for e, tag, n, who, threads in lines if e == event]

    def count(self, event):
        totals = Counter()
        for tag, count, _, _ in self.log(event):
            totals[tag] += count
        return totals

    def json(self, path="r.json"):
        return json.loads((self.root / path).read_text())


@pytest.fixture(scope="session")
def imported(tmp_path_factory):
    """pytester forgets the modules that a run imports, and torch cannot be imported twice."""
    import vitcheck
    from vitcheck import reports

    for name in ("fixture", "nodes", "scheduling", "hooks", "session"):
        importlib.import_module(f"vitcheck.pytest_plugin.{name}")
    folder = tmp_path_factory.mktemp("imports")
    source = f"python:{(Path(__file__).parents[1] / 'tiny.py').as_posix()}:build"
    weights = folder / "weights.pt"
    importlib.import_module("torch").save(
        importlib.import_module("tiny").build().state_dict(), weights
    )
    models = {
        "one": {"source": source, "checkpoint": str(weights)},
        "two": {"source": source, "checks": {"teacher": {"model": "one", **AGREEMENT}}},
    }
    data = {"size": 32, "images": ["sample:chelsea", "sample:coffee"], "models": models}
    report = vitcheck.record(vitcheck.make_suite(data, base=folder), force=True, pictures=True)
    reports.write(report, **{kind: folder / kind for kind in ("html", "json", "markdown")})


@pytest.fixture
def user(imported, pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # so xdist is absent unless named
    return User(pytester)
