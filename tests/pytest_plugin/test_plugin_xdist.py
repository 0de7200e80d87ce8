"""The plugin under pytest-xdist."""

import re

import pytest
import torch
from test_plugin_support import imported, model, user  # noqa: F401
from tiny_suites import AGREEMENT

from vitcheck.pytest_plugin.workers import WorkerResources

# ruff: noqa: F811


def workers(run):
    """For each model of the suite, the workers that were given its items."""
    found = {}
    for worker, name in re.findall(r"\[(gw\d+)\].* suites/s.yaml::([^:]+)::", run.stdout.str()):
        found.setdefault(name, set()).add(worker)
    return found


def test_workers_take_whole_models_share_the_cores_and_give_one_report(user, monkeypatch):
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)
    models = {
        "copy": model("copy", {"golden_of": "two"}, seed=1),
        "one": model("one", {"checks": {"teacher": {"model": "two", **AGREEMENT}}}, seed=1),
        "two": model("two", seed=1),
        "three": model("three", seed=2),
    }
    user.suite(models=models)
    user.pytester.makeconftest("import torch\ntorch.set_num_threads(2)")
    user.pytester.makepyfile(
        test_own="""
        import tiny, torch

        def test_own(vitcheck):
            vitcheck(tiny.build(), size=32, images="sample:chelsea", checks=["pca"])
            assert torch.get_num_threads() == 2
        """
    )
    run = user.pytest(
        "-pxdist",
        "-n2",
        "-v",
        "--vitcheck-record",
        "--vitcheck-json=r.json",
        "--vitcheck-html=r.html",
    )
    run.assert_outcomes(passed=26)
    given = workers(run)
    assert given["copy"] == given["two"]
    assert given["one"] != given["two"]
    assert all(len(chosen) == 1 for chosen in given.values())
    given["two"] |= given["one"]  # as its teacher
    assert sorted(user.log("load")) == sorted(
        (name, 1, worker, 1) for name in models for worker in given[name]
    )
    run.stdout.fnmatch_lines(["Goldens: 19 new*"])
    report = user.json()
    assert report["summary"]["pass"] == 26
    assert [*dict.fromkeys(result["model"] for result in report["results"])] == [*models, "model"]
    assert {panel["model"] for panel in report["panels"]} == {*models, "model"}
    assert "three" in (user.root / "r.html").read_text()
    user.pytest().assert_outcomes(passed=26)


def test_loadscope_keeps_a_model_whole_and_skips_alone_are_not_a_success(user):
    user.suite(models={"one": model("one"), "two": model("two")})
    user.pytester.makeconftest(  # skipping spares the workers the import of torch
        "import pytest\ndef pytest_runtest_setup(): pytest.skip()"
    )
    run = user.pytest("-pxdist", "-n2", "-v", "--dist=loadscope")
    assert sorted(map(sorted, workers(run).values())) == [["gw0"], ["gw1"]]
    assert run.ret == 2


def test_a_wrong_name_is_a_usage_error_on_the_workers_too(user):
    user.suite()
    run = user.pytest("-pxdist", "-n1", "--vitcheck-require=onr")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert "Did you mean 'one'?" in run.stderr.str()


def test_the_workers_take_the_gpus_in_turn():
    assert [WorkerResources(index, 3).device("auto", 2) for index in range(3)] == [
        "cuda:0",
        "cuda:1",
        "cuda:0",
    ]
    assert WorkerResources(1, 2).device("cuda", 2) == "cuda:1"
    for asked, gpus in (("cuda:0", 2), ("cpu", 2), ("auto", 0), ("cuda", 0)):
        assert WorkerResources(1, 2).device(asked, gpus) == asked


def test_a_thread_count_that_the_user_set_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with WorkerResources(0, 2).cores():
            assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
