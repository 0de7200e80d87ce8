"""Suite files as pytest items."""

import shlex
from xml.etree import ElementTree

import pytest
import shapes
import tiny
import torch
from test_plugin_support import imported, model, user  # noqa: F401

import vitcheck

# ruff: noqa: F811

TWO = {"one": model("one"), "two": model("two", seed=1)}
ABSENT = model("late", {"optional": True, "checkpoint": "../late.pt"})


def hinted(run, when):
    """The arguments of the command that a failure advises."""
    line = next(line for line in run.outlines if line.startswith(when))
    return shlex.split(line.partition(": pytest ")[2])


def test_there_is_an_item_for_each_model_check_and_image(user):
    user.suite(checks=["pca", "health"], models=TWO | {"ref": model("ref", {"reference": True})})
    assert user.collected("suites/") == [
        f"suites/s.yaml::{item.id}"
        for item in vitcheck.runner.plan(vitcheck.load_suite("suites/s.yaml"))
    ]
    assert user.collected("suites/s.yaml::two::pca::coffee") == ["suites/s.yaml::two::pca::coffee"]
    assert len(user.collected("-k", "one::pca")) == 2


def test_suites_are_chosen_by_path(user):
    def files(*arguments):
        return {line.partition("::")[0] for line in user.collected(*arguments)}

    for path in ("suites/a.yaml", "suites/b.yml", "gates/c.yaml", "gates/deep/er/d.yaml"):
        user.suite(path)
    for path in ("compose.yaml", "suites/data/labels.yaml", "suites/._a.yaml", "suites/notes.txt"):
        (user.root / path).parent.mkdir(exist_ok=True)
        (user.root / path).write_text("not: [a suite")
    assert files() == {"suites/a.yaml", "suites/b.yml"}
    assert files("gates/c.yaml") == {"gates/c.yaml"}
    assert files("-o", "vitcheck_suites=gates/**/*.yaml") == {
        "gates/c.yaml",
        "gates/deep/er/d.yaml",
    }


def test_a_bad_suite_is_a_collection_error_with_no_traceback(user):
    user.suite(sise=64)
    run = user.pytest("--vitcheck-require=one", "--vitcheck-json=r.json")
    assert run.ret == 2
    run.stdout.fnmatch_lines(["*ERROR collecting suites/s.yaml*", "*s.yaml:*Did you mean 'size'?"])
    run.stdout.no_fnmatch_line("*.py:*")
    assert not user.json()["summary"]["ok"]


def test_two_suites_may_not_share_a_name(user):
    user.suite("suites/s.yaml"), user.suite("suites/s.yml")
    user.pytest().stdout.fnmatch_lines(["*are both called 's'*"])


def test_odd_names_can_be_selected_and_run_again(user):
    ids = ["a[1]", "a%5B1%5D", "x::y", "end:", "café au lait.v2", "me@home"]
    images = [{"path": "sample:chelsea", "id": name} for name in ids]
    user.suite(images=images, checks=["topk"], models={"vit [b]/16::x": model("one")})
    nodes = user.collected()
    assert len(set(nodes)) == len(ids)
    user.pytest(*nodes).assert_outcomes(failed=len(ids))
    user.pytest(nodes[0], "--vitcheck-record").assert_outcomes(passed=1)
    run = user.pytest("--lf")
    run.assert_outcomes(failed=len(ids) - 1)
    user.pytest(*hinted(run, "To record")).assert_outcomes(passed=len(ids))


def test_the_life_cycle_of_a_golden(user):
    user.suite()
    run = user.pytest()
    run.assert_outcomes(failed=6)
    assert not (user.root / "golden").exists()
    run = user.pytest(*hinted(run, "To record"))
    run.assert_outcomes(passed=6)
    run.stdout.fnmatch_lines(["Goldens: 6 new"])
    assert user.pytest().ret == 0

    user.suite(models={"one": model("one", fault="nudge")})
    run = user.pytest("-k", "features")
    run.assert_outcomes(failed=2, deselected=4)
    run.stdout.fnmatch_lines(["*_ one / features / chelsea _*", "*limit*", "*block 2*"])
    run.stdout.no_fnmatch_line("*.py:*")
    assert user.pytest(*hinted(run, "If the change is intended")).ret == 0
    assert user.pytest().ret == 0


def test_a_model_held_to_anothers_goldens_is_told_to_record_those(user):
    user.suite(models={"one": model("one"), "copy": model("copy", {"golden_of": "one"})})
    assert user.pytest(*hinted(user.pytest("-k", "copy"), "To record")).ret == 0
    user.pytest("-k", "copy").assert_outcomes(passed=6, deselected=6)


def test_the_verdicts_are_those_of_the_command_line(user):
    models = TWO | {"late": ABSENT}
    vitcheck.record(user.suite(models=models))
    images = ["sample:chelsea", {"path": "sample:rocket", "id": "coffee"}, "sample:camera"]
    models |= {"two": model("two", seed=2), "broken": model("broken", typo=1)}
    expected = vitcheck.run(user.suite(models=models, images=images))
    assert all(expected.counts.values())  # every status is there

    run = user.pytest("--vitcheck-json=r.json")
    assert {test.nodeid: test.outcome for test in calls(run)} == {
        f"suites/s.yaml::{r.id}": {"pass": "passed", "skip": "skipped"}.get(r.status, "failed")
        for r in expected.results
    }
    assert [(r["status"], r["metrics"]) for r in user.json()["results"]] == [
        (r.status, r.metrics) for r in expected.results
    ]


def calls(run):
    return [r for r in run.reprec.getreports("pytest_runtest_logreport") if r.when == "call"]


def test_warnings_as_errors_do_not_change_a_verdict(user):
    (user.root / "noisy.py").write_text(
        "import tiny, warnings\ndef build():\n    warnings.warn('old')\n    return tiny.build()"
    )
    user.suite(models={"one": {"source": "python:../noisy.py:build"}})
    user.pytest("--vitcheck-record", "-W", "error").assert_outcomes(passed=6, warnings=1)


def test_only_selected_items_cost_a_pass_and_each_model_loads_once(user):
    vitcheck.record(user.suite(models=TWO))
    user.pytest("suites/s.yaml::one::pca", "suites/s.yaml::two", "suites/s.yaml::one::topk")
    assert user.count("load") == {"one": 1, "two": 1}
    user.pytest("-k", "two and coffee and not features").assert_outcomes(passed=2, deselected=10)
    assert (user.count("load"), user.count("pass")) == ({"two": 1}, {"two": 1})


def test_exit_first_and_last_failed(user):
    vitcheck.record(user.suite(models=TWO))
    user.suite(models=TWO | {"one": model("one", seed=5)})
    user.pytest("-x").assert_outcomes(failed=1)
    assert user.count("load") == {"one": 1}
    user.pytest("--lf").assert_outcomes(failed=1, deselected=11)
    assert user.count("load") == {"one": 1}


def test_a_model_may_be_named_in_a_suite_that_last_failed_passes_over(user):
    user.suite(models={"late": ABSENT})
    user.pytester.makepyfile(test_own="def test_own(): assert False")
    user.pytest().assert_outcomes(failed=1, skipped=6)
    run = user.pytest("--lf", "--vitcheck-require=late")
    run.stdout.fnmatch_lines(["*rerun previous 1 failure (skipped 1 file)"])
    run.assert_outcomes(failed=1)


def test_a_report_of_a_run_that_stopped_early_does_not_pass(user):
    vitcheck.record(user.suite(models=TWO))
    user.pytester.makepyfile(test_own="def test_own(): assert False")
    user.pytest(
        "-x", "suites/s.yaml::one", "test_own.py", "suites/s.yaml::two", "--vitcheck-json=r.json"
    )
    assert user.json()["summary"]["pass"] == 6
    assert not user.json()["summary"]["ok"]


def test_skips_alone_are_not_a_success(user):
    user.suite(models={"late": ABSENT})
    run = user.pytest("-rs")
    assert run.ret == 2
    run.stdout.fnmatch_lines(
        ["Nothing ran*", "SKIPPED*suites/s.yaml*not there yet*--vitcheck-checkpoint late=PATH*"]
    )
    user.pytest("--vitcheck-strict").assert_outcomes(failed=6)
    user.pytest("--vitcheck-require", "late").assert_outcomes(failed=6)
    user.pytester.makepyfile(test_own="def test_own(): pass")
    assert user.pytest().ret == 0


def test_a_default_check_that_cannot_apply_skips_even_when_strict(user):
    user.suite(checks=None, models={"one": model("one", {"checks": {"health": False}}, head=False)})
    run = user.pytest("--vitcheck-record", "--vitcheck-strict", "-rs")
    run.assert_outcomes(passed=4, skipped=4)
    run.stdout.fnmatch_lines(["*topk is not applicable to one"])
    assert run.ret == 0


def test_recording_an_unsound_model_takes_force(user):
    user.suite(checks=["pca", "health"])
    run = user.pytest("--vitcheck-record", "-k", "pca")
    run.stdout.fnmatch_lines(["*does not pass health; --vitcheck-force overrides that*"])
    assert not (user.root / "golden").exists()
    assert user.pytest("--vitcheck-record", "--vitcheck-force", "-k", "pca").ret == 0
    assert user.pytest("-k", "pca").ret == 0


def test_a_checkpoint_is_loaded_and_repeated_in_the_hint(user):
    vitcheck.record(user.suite())
    torch.save(tiny.build(seed=3).state_dict(), user.root / "epoch=3.pt")
    run = user.pytest("--vitcheck-checkpoint", "one=epoch=3.pt")
    run.assert_outcomes(failed=6)
    assert "--vitcheck-checkpoint=one=epoch=3.pt" in hinted(run, "If the change")


def test_device_precision_and_batch_size_reach_the_runner(user):
    vitcheck.record(user.suite())
    flags = "--vitcheck-device cpu --vitcheck-precision bf16 --vitcheck-batch-size 1"
    user.pytest(*flags.split(), "--vitcheck-json=r.json")
    assert {count for _, count, _, _ in user.log("pass")} == {1}
    assert user.json()["environment"].items() >= {"device": "cpu", "precision": "bf16"}.items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--vitcheck-checkpoint=onr=x.pt", "unknown model 'onr'. Did you mean 'one'?"),
        ("suites/s.yaml --vitcheck-require=other", "unknown model 'other'"),
        ("--vitcheck-checkpoint=x.pt", "NAME=PATH"),
        ("--vitcheck-checkpoint=one=a --vitcheck-checkpoint=one=b", "names 'one' twice"),
        ("--vitcheck-device=tpu", "unknown device 'tpu'"),
        ("--vitcheck-device=cuda:99", "cuda:99 is not available"),
        ("--vitcheck-batch-size=0", "at least 1"),
        ("--vitcheck-prune", "needs --vitcheck-record"),
    ],
)
def test_a_wrong_option_is_a_usage_error(user, arguments, message):
    user.suite(), user.suite("suites/t.yaml", models={"other": model("other")})
    run = user.pytest(*arguments.split())
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert message in run.stderr.str()
    assert not user.log("load")


def test_unused_goldens_are_reported_and_pruned_whatever_ran(user):
    vitcheck.record(user.suite(models=TWO))
    user.suite()
    run = user.pytest("-k", "pca")
    run.stdout.fnmatch_lines(["s has 6 unused goldens of two*--vitcheck-record --vitcheck-prune*"])
    user.pytest("--vitcheck-record", "--vitcheck-prune", "--collect-only")
    assert (user.root / "golden/s/two").exists()
    run = user.pytest("--vitcheck-record", "--vitcheck-prune", "-k", "pca and coffee")
    run.stdout.fnmatch_lines(["Removed 6 unused goldens of two*"])
    assert not (user.root / "golden/s/two").exists()
    user.pytest().assert_outcomes(passed=6)


def test_junit_holds_the_metrics(user):
    vitcheck.record(user.suite())
    user.pytest("--junitxml=junit.xml", "suites/s.yaml::one::pca::coffee")
    (case,) = ElementTree.parse(user.root / "junit.xml").iter("testcase")
    found = {each.get("name"): float(each.get("value")) for each in case.iter("property")}
    assert found["ssim"] > found["min_ssim"] > 0.9


@pytest.mark.parametrize("joiner", [" ", "="])
def test_reports_are_written_and_overwritten(user, joiner):
    vitcheck.record(user.suite())
    flags = [f"--vitcheck-{kind}{joiner}out/r.{kind}" for kind in ("html", "json", "markdown")]
    for selection, count in (("pca", 2), ("coffee", 3)):  # the second time, the paths exist
        run = user.pytest(*" ".join(flags).split(), "-k", selection)
        assert run.ret == 0
        assert {test.nodeid.partition("::")[0] for test in calls(run)} == {"suites/s.yaml"}
        assert user.json("out/r.json")["summary"]["pass"] == count
        assert f"{count} passed" in (user.root / "out/r.markdown").read_text()
    assert user.json("out/r.json")["panels"]
    assert "coffee" in (user.root / "out/r.html").read_text()


def test_an_existing_report_elsewhere_never_costs_the_config_file(user, tmp_path):
    vitcheck.record(user.suite())
    report = tmp_path / "r.json"
    report.touch()
    assert user.pytest("suites", "--vitcheck-json", report).ret == 0
    assert user.pytest(f"--vitcheck-json={report}").ret == 0
    run = user.pytest("--vitcheck-json", report)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert f"--vitcheck-json={report}" in run.stderr.str()


def test_a_report_that_cannot_be_written_fails_the_run(user):
    vitcheck.record(user.suite())
    run = user.pytest("--vitcheck-json=tiny.py/r.json")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stdout.fnmatch_lines(["Cannot write the JSON report*"])


LIST_IMPORTS = """
import sys

def pytest_unconfigure():
    heavy = {"numpy", "pydantic", "rich", "torch"} & sys.modules.keys()
    print("imported:", *sorted(heavy))
"""


def test_nothing_heavy_is_imported_without_a_suite(user):
    user.pytester.makeconftest(LIST_IMPORTS)
    user.pytester.makepyfile(test_own="def test_own(): pass")
    (user.root / "compose.yaml").write_text("services: {}")
    run = user.pytest("--vitcheck-device=cpu", subprocess=True)
    assert (run.ret, run.outlines[-1]) == (0, "imported:")


def test_collecting_a_suite_does_not_import_torch(user):
    user.pytester.makeconftest(LIST_IMPORTS)
    vitcheck.record(user.suite(checks=None), force=True)
    run = user.pytest("--collect-only", "--vitcheck-device=cuda", subprocess=True)
    assert run.ret == 0
    assert "pydantic" in run.outlines[-1] and "torch" not in run.outlines[-1]


def test_the_summary_says_what_was_left_out(user):
    vitcheck.record(user.suite(models={"one": model("one"), "late": ABSENT}))
    run = user.pytest("suites/", "-k", "pca or featurs")
    (headline,) = (line for line in run.outlines if line.startswith("Passed with caveats"))
    assert run.ret == 0
    assert headline.endswith(
        "1 of 2 models was checked; 8 deselected; 'featurs' in -k matches nothing"
    )


def test_a_golden_that_is_no_longer_checked_fails_a_strict_session(user):
    vitcheck.record(user.suite(models=TWO))
    user.suite()
    assert [user.pytest("suites/", *flag).ret for flag in ((), ("--vitcheck-strict",))] == [0, 1]


def test_a_session_that_stops_leaves_no_earlier_report(user):
    user.suite()
    user.pytest("suites/", "--vitcheck-json=r.json")
    assert user.json()
    assert user.pytest("suites/", "--vitcheck-json=r.json", "--vitcheck-require=none").ret == 4
    assert not (user.root / "r.json").exists()


def test_one_cause_is_explained_once_and_the_other_failures_get_a_line_each(user):
    user.suite(models={"one": model("one")})
    user.pytest("--vitcheck-record")
    user.suite(models={"one": model("one", fault="nudge")})
    run = user.pytest("--junitxml=junit.xml")
    failed = run.parseoutcomes()["failed"]
    assert failed > 3 and sum(line.startswith("FAILED") for line in run.outlines) == failed
    assert sum(line.startswith("___") for line in run.outlines) == 1
    assert (user.pytester.path / "junit.xml").read_text().count("<failure") == failed


def test_a_copy_is_judged_by_its_predictions_and_its_tensors_are_skipped(user):
    shapes.write(user.root)
    copy = {"golden_of": "one", "tolerance": "quantized", "args": shapes.WEIGHTS["dim"]}
    models = {"one": {"source": shapes.DETECTOR}, "copy": {"source": shapes.DETECTOR, **copy}}
    checks = {"outputs": {}, "accuracy": {"folder": "../data.yaml"}}
    recorded = vitcheck.record(user.suite(models=models, checks=checks, size=64))
    assert [result.id for result in recorded.results if not result.ok] == ["copy::accuracy"]
    ran = user.pytest()
    ran.assert_outcomes(passed=3, failed=1, skipped=3)
    ran.stdout.fnmatch_lines(["FAILED*copy::accuracy*"])
    user.pytest("-k", "copy::outputs").assert_outcomes(failed=2, deselected=5)
