"""What real runs say: each metric has a meaning, and the printed commands do what they promise."""

import shlex
from pathlib import Path

import box_data
import detector
import labelled_data as data
import pytest
import report_samples as samples
import tiny
from safetensors.torch import save_file
from test_report_terminal import printed

import vitcheck
from vitcheck.checks.base.check import describe_breach
from vitcheck.cli import app
from vitcheck.reports import glossary, terminal
from vitcheck.spec.registry import CHECKS


def test_every_metric_of_the_built_in_checks_has_a_meaning(project):
    data.classes(Path("val"), sizes=(16, 16, 16), spread=25)
    data.tags(Path("val"))
    data.scenes(Path("scenes"), 16)
    box_data.write(Path("boxes"), {"train": 6, "val": 16})
    ratchet = {"max_unseen_drop": 1}
    checks = {name: {} for name in ("topk", "pca", "features", "health", "expect")} | {
        "teacher": {"model": "big"},
        "quality": ratchet,
        "knn": {"folder": "../val", **ratchet},
        "linear": {"folder": "../val", **ratchet},
        "multilabel": {"folder": "../tags.csv", **ratchet},
        "accuracy": {"folder": "../val", **ratchet},
        "segmentation": {"folder": "../scenes", **ratchet},
        "detection": {"folder": "../boxes", "finetune": True, "finetune_steps": 1, **ratchet},
    }
    suite = project.write(
        size=32,
        checks=checks,
        images=["../val", {"path": "sample:chelsea", "expect": "kite"}],
        models={
            "big": {"source": project.tiny, "args": {"seed": 1}, "reference": True},
            "tiny": {"source": project.tiny, "args": {"width": 64}, "labels": data.LABELS},
            "detector": {"source": detector.SOURCE, "checks": detector.alone(checks)},
        },
    )
    vitcheck.record(suite, force=True)
    given = {(r.check, metric) for r in vitcheck.run(suite).results for metric in r.metrics}
    assert {check for check, _ in given} == set(CHECKS.built_in) - {"agreement"}  # of copies
    assert {("knn", "unseen_drop"), ("segmentation", "teacher_miou_low")} <= given
    assert [pair for pair in given if not glossary.meaning(*pair)] == []


@pytest.mark.parametrize("check", CHECKS.built_in)
def test_every_limit_that_a_suite_can_set_is_on_a_metric_with_a_meaning(check):
    limits = [n for n in CHECKS.load(check).Settings.model_fields if n[:4] in ("min_", "max_")]
    # One is a sample's size, and `accuracy` refuses the other.
    no_limits = ["max_images", "min_retention"] if check == "accuracy" else ["max_images"]
    limits = [name for name in limits if name not in no_limits]
    assert limits and all(glossary.meaning(check, name[4:]) for name in limits)


def test_another_packages_check_does_not_borrow_a_meaning():
    assert glossary.meaning("mine", "error") is glossary.meaning("mine", "error_low") is None


def test_a_failure_explains_the_metric_that_failed_once_and_no_other():
    metrics = {"error": 0.2, "cls_error": 0.0}
    failures = [samples.failure(model, metrics=metrics) for model in ("one", "two")]
    text = " ".join(printed(samples.report(*failures)).split())
    assert text.count(f"error: {glossary.meaning('features', 'error')}") == 1
    assert "same pixels, fp32 (the input is identical to the golden's; the model ran in" in text
    assert "cls_error" not in text
    assert glossary.meaning("features", "error") in terminal.plain(failures[0])
    verbose = " ".join(printed(samples.report(*failures), verbose=True).split())
    assert glossary.meaning("features", "cls_error") in verbose


def test_a_value_below_its_minimum_reads_as_a_true_statement():
    assert describe_breach("min_ssim", 0.967, 0.9999) == "ssim 0.967, below the minimum of 0.9999"


def test_help_lists_each_command_once_under_its_job(project):
    listed, job = {}, None
    for line in project.cli("--help").out.partition("exit.\n")[2].splitlines():
        if line.endswith(":"):
            listed[job := line] = []
        elif line[2:3].isalpha():
            listed[job].append(line.split()[0])
    assert listed["Judge a backbone, a release or an export:"] == ["grade", "compare"]
    assert {"record", "run"} <= set(listed["Gate CI on a suite:"])
    commands = [command.callback.__name__ for command in app.registered_commands]
    assert [name for names in listed.values() for name in names] == commands


def nothing_recorded(project):
    return [project.write()]


def changed_model(project):
    vitcheck.record(project.write())
    return [project.write({"args": {"fault": "nudge"}})]


def new_checkpoint(project):
    vitcheck.record(project.write())
    save_file(tiny.build(seed=1).state_dict(), "new weights.safetensors")
    return [project.suite, "--checkpoint", "tiny=new weights.safetensors"]


def one_changed_and_one_new_model(project):
    vitcheck.record(project.write())
    models = {
        "tiny": {"source": project.tiny, "args": {"seed": 1}},
        "tiny-2": {"source": project.tiny},
    }
    return [project.write(models=models)]


def lower_score(project):
    data.classes(Path("val"), spread=10)
    checks = {"knn": {"folder": "val"}}
    vitcheck.record(data.suite(project, checks))
    return [data.suite(project, checks, {"blind": 1.0})]


@pytest.mark.parametrize(
    "prepare",
    [nothing_recorded, changed_model, new_checkpoint, one_changed_and_one_new_model, lower_score],
)
def test_the_printed_record_command_turns_the_gate_green(project, prepare):
    arguments = prepare(project)
    red = project.cli("run", *arguments)
    commands = [line for line in red.out.splitlines() if line.startswith("  vitcheck record")]
    assert red.code == 1 and commands
    for command in commands:
        assert project.cli(*shlex.split(command)[1:]).code == 0
    green = project.cli("run", *arguments)
    assert green.code == 0 and "Passed: " in green.out
