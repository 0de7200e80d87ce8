import shlex

import pytest
import report_samples as samples

from vitcheck.reports.advice import next_steps


def commands(*results, **fields):
    steps = next_steps(samples.report(*results, **fields))
    return [shlex.split(step.command)[1:] for step in steps]


def records(*results, **fields):
    return [command[2:] for command in commands(*results, **fields) if command[0] == "record"]


def test_a_changed_golden_can_be_seen_reviewed_or_recorded():
    assert commands(samples.failure(), samples.result("base")) == [
        ["run", "suites/demo.yaml", "--html", "report.html"],
        ["review", "suites/demo.yaml"],
        ["record", "suites/demo.yaml", "-k", "student"],
    ]


@pytest.mark.parametrize("status", ["missing", "stale"])
def test_recording_an_absent_golden_leaves_a_changed_model_alone(status):
    found = records(samples.result("fresh", status=status), samples.failure())
    assert found == [["-k", "fresh"], ["-k", "student"]]


@pytest.mark.parametrize(
    "flaw",
    [
        samples.result(check="health", image=None, status="fail", kind="absolute"),
        samples.result(image="dog", status="error"),
        samples.failure(image="dog", metrics={"error": float("nan")}),
    ],
    ids=["absolute", "error", "not finite"],
)
def test_an_unsound_model_is_never_to_be_recorded(flaw):
    assert records(flaw) == records(flaw, samples.failure()) == []


def test_a_lower_ratchet_needs_force():
    assert records(samples.failure(check="quality", kind="ratchet")) == [
        ["-k", "student", "--force"]
    ]


@pytest.mark.parametrize("name", ["my model", "a|b", "-x", "(a)"])
def test_a_name_that_is_no_identifier_gets_no_k(name):
    assert records(samples.failure(name)) == [[]]


@pytest.mark.parametrize(
    ("name", "other", "expression"),
    [
        ("vit", "ViT-large", "vit::"),
        ("cat", "base", "cat:: and not base::"),  # base has a check called cat
        ("small", "dino-small", "small:: and not dino-small::"),
        ("not", "base", "not::"),
    ],
)
def test_k_selects_no_other_model(name, other, expression):
    check = "cat" if name == "cat" else "features"
    found = records(samples.failure(name), samples.result(other, check))
    assert found == [["-k", expression]]


def test_the_flags_and_selection_of_the_run_are_kept():
    invocations = {"demo": ("s.yaml", "--checkpoint", "student=a b.pt", "-k", "cat or dog")}
    assert records(samples.failure(), invocations=invocations) == [
        ["--checkpoint", "student=a b.pt", "-k", "(cat or dog) and (student)"]
    ]


def test_after_recording_comes_a_run():
    assert commands(samples.result(change="new"), command="record") == [["run", "suites/demo.yaml"]]


def test_a_changed_shape_can_be_recorded_but_a_strict_skip_cannot():
    reshaped = samples.result(status="fail", causes=("The weights changed.",))
    skipped = samples.result(
        status="fail", reason="strict", causes=("With --strict, a skip is a failure.",)
    )
    assert records(reshaped) == [["-k", "student"]]
    assert records(skipped) == []


def test_a_lower_precision_is_kept_for_looking_but_not_for_recording():
    look, _, record = commands(samples.failure(), environment={"precision": "bf16"})
    assert "bf16" in look
    assert "bf16" not in record
