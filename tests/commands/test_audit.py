import copy
import json
from collections import Counter

import pytest
import tiny
import torch
from PIL import Image
from ruamel.yaml import YAML
from tiny_suites import AGREEMENT

import vitcheck
from vitcheck.commands.audit.changes import CHANGES
from vitcheck.errors import UsageError

SLACK = {
    "topk": {"max_probability_error": 1, "max_order_gap": 100},
    "pca": {"min_ssim": 0},
    "features": dict.fromkeys(
        ("max_error", "max_patch_error", "max_cls_error", "max_canary_error"), 100
    ),
}
SOME = ["weight-noise-0.01", "gelu-quick", "patch-lost", "bgr-decoder", "bf16", "pixel-noise-0.5"]
SOME_FLAGS = [word for name in SOME for word in ("--change", name)]


@pytest.fixture
def write(project):
    """Small photos, since every change decodes them again."""
    project.photos(2)
    return lambda model=None, /, **keys: project.write(model, **{"images": "../photos", **keys})


def outcomes(audit, model=0):
    return {row.change: row.outcome for row in audit.models[model].rows}


def paste(suite, advice):
    """What the advice says to do: its `checks:` takes the place of each model's own."""
    data = json.loads(suite.read_text())
    for name, entry in YAML(typ="safe").load(advice).get("models").items():
        data["models"][name]["checks"] = entry["checks"]
    suite.write_text(json.dumps(data))


def test_default_limits_catch_every_clear_fault_and_pass_every_harmless_change(project, write):
    module = tiny.build()
    before = copy.deepcopy(module.state_dict())
    audit = vitcheck.audit(write(size=48), modules={"tiny": module})
    rows = audit.models[0].rows
    assert [row.change for row in rows] == [change.name for change in CHANGES]
    faults = [row for row in rows if row.kind != "harmless" and row.effect is not None]
    assert sum(row.outcome == "caught" for row in faults) >= 40
    assert [row.change for row in faults if row.effect > 2e-3 and row.outcome != "caught"] == []
    expected = {"passed": 11, "not applicable": 1}  # it has no detections to reorder
    assert Counter(row.outcome for row in rows if row.kind == "harmless") == expected
    assert audit.counts["error"] == 0
    assert outcomes(audit)["rotary-layout"] == "not applicable"
    assert outcomes(audit)["train-mode"] == "same output"
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not any(part._forward_hooks for part in module.modules())
    assert not project.golden.exists()


def test_slack_limits_miss_and_pasting_the_advice_mends_them(project, write):
    suite = write(checks=SLACK)
    ran = project.cli("audit", suite, *SOME_FLAGS, "--json", "audit.json")
    assert ran.code == 1
    for name in ("weight-noise-0.01", "gelu-quick", "patch-lost"):
        assert f"MISSED {name}:" in ran.text
    assert "MISSED bgr-decoder" not in ran.text  # changed pixels fail at any limit
    advice = json.loads((project.root / "audit.json").read_text())["advice"]
    assert advice["yaml"] in ran.out
    assert "max_canary_error: null" in advice["yaml"]
    paste(suite, advice["yaml"])
    assert project.cli("audit", suite, *SOME_FLAGS).code == 0


@pytest.mark.parametrize("limit", [1e-3, 0])
def test_a_stated_limit_that_ignores_the_conditions_raises_false_alarms(write, limit):
    suite = write({"checks": {"features": {"max_error": limit}, "topk": False}})
    audit = vitcheck.audit(suite, changes=SOME)
    assert audit.exit_code == 1
    if limit:
        assert audit.models[0].named("false alarm") == ["bf16", "pixel-noise-0.5"]
    else:
        assert audit.baselines("fail") == 1
    paste(suite, audit.advice.yaml)
    mended = vitcheck.audit(suite, changes=SOME)
    assert mended.ok
    assert [each.check for each in mended.models[0].baseline] == ["pca", "features"]


def test_a_fault_below_the_defaults_gets_a_tighter_number(write):
    suite, changes = write(), ["norm-eps-small", "attention-kernel", "bf16"]
    audit = vitcheck.audit(suite, changes=changes)
    assert audit.models[0].named("missed") == ["norm-eps-small"]
    (edit,) = audit.models[0].remedy.edits
    assert edit.threshold == "max_canary_error"
    assert 2e-5 < edit.value < 1e-3
    paste(suite, audit.advice.yaml)
    assert vitcheck.audit(suite, changes=changes).ok


def test_advice_adds_a_check_where_no_threshold_can_help(project, write):
    suite = write({"checks": {"pca": False, "features": False}})
    ran = project.cli("audit", suite, *SOME_FLAGS, "--json", "audit.json")
    assert ran.code == 1
    assert "so the advice adds features" in ran.text
    paste(suite, json.loads((project.root / "audit.json").read_text())["advice"]["yaml"])
    mended = vitcheck.audit(suite, changes=SOME)
    assert mended.ok
    assert [each.check for each in mended.models[0].baseline] == ["topk", "features"]


def test_it_says_when_no_threshold_can(project, write):
    ran = project.cli("audit", write(), "-k", "topk", "--change", "patch-lost")
    assert ran.code == 1
    assert "No threshold can fix patch-lost" in ran.text
    assert "models:" not in ran.text


def test_advice_keeps_variables_and_other_options(project, write, monkeypatch):
    monkeypatch.setenv("TOP", "3")
    suite = write({"checks": {"topk": {"k": "${TOP}"}}}, checks=SLACK)
    advice = vitcheck.audit(suite, changes=["head-temperature"]).advice
    assert YAML(typ="safe").load(advice.yaml)["models"]["tiny"]["checks"]["topk"]["k"] == "${TOP}"


def test_a_suite_that_has_no_file_gets_advice_too(project):
    keys = {"size": 64, "images": "sample:chelsea", "checks": {"features": {"max_error": 1e-9}}}
    suite = vitcheck.make_suite(keys | {"models": {"tiny": {"source": project.tiny}}})
    advice = YAML(typ="safe").load(vitcheck.audit(suite, changes=["bf16"]).advice.yaml)
    assert advice["models"]["tiny"]["checks"] == {"features": {"max_error": None}}


def test_margins_set_the_worst_harmless_value_beside_the_mildest_fault(write):
    audit = vitcheck.audit(write(), changes=["weight-noise-*", "attention-kernel", "bf16"])
    tight, wide = (m for m in audit.models[0].margins if m.threshold == "max_error")
    assert tight.worst_harmless.value < tight.limit < tight.mildest_fault.value
    assert tight.mildest_fault.change == "weight-noise-0.001"
    assert tight.room == pytest.approx(tight.mildest_fault.value / tight.worst_harmless.value)
    assert (tight.catches, tight.faults) == (3, 3)
    assert wide.worst_harmless.change == "bf16"
    assert wide.room < 1
    assert wide.catches < 3


def test_bgr_on_a_grey_image_is_neither_caught_nor_missed(project):
    Image.radial_gradient("L").save(project.root / "grey.png")
    audit = vitcheck.audit(project.write(images="../grey.png"), changes=["bgr-*"])
    assert outcomes(audit) == {"bgr-decoder": "same output", "bgr-model": "same output"}
    assert audit.exit_code == 2  # nothing was judged


def test_a_check_that_fails_unchanged_catches_nothing(project, write):
    suite = write(checks={"health": {}, "topk": {}})  # the tiny model is untrained
    ran = project.cli("audit", suite, "--change", "collapse-0.99")
    assert ran.code == 1
    assert "health fails on the unchanged model" in ran.text
    assert "MISSED collapse-0.99" in ran.text


def test_an_error_is_not_a_catch(write):
    class Strict(tiny.Tiny):
        def forward(self, images):
            if images.abs().max() > 10:
                raise ValueError("out of range")
            return super().forward(images)

    module = Strict(48, 8, True, True, 1e-6)
    audit = vitcheck.audit(write(), modules={"tiny": module}, changes=["not-scaled", "bgr-model"])
    assert outcomes(audit) == {"not-scaled": "error", "bgr-model": "caught"}
    assert "out of range" in audit.models[0].rows[0].reason
    assert audit.exit_code == 2


def test_goldens_are_neither_read_nor_written(project, write):
    assert vitcheck.record(write({"args": {"seed": 1}})).ok
    before = project.files()
    assert vitcheck.audit(write(), changes=["block-skipped", "threads"]).ok
    assert project.files() == before


@pytest.mark.parametrize("reference", [True, False])
def test_models_load_once_and_a_teacher_is_never_changed(project, write, reference):
    (project.root / "counted.py").write_text(
        "import pathlib, tiny\n"
        "def build(name):\n"
        "    with pathlib.Path('loads').open('a') as file:\n"
        "        print(name, file=file)\n"
        "    return tiny.build()\n"
    )
    models = {
        name: {"source": "python:../counted.py:build", "args": {"name": name}} for name in "st"
    }
    models["s"]["checks"] = {"teacher": {"model": "t", **AGREEMENT, "min_cka": 0.99}}
    models["t"]["reference"] = reference
    suite = write(models=models)
    audit = vitcheck.audit(suite, changes=["unloaded-all", "batch-size-1"])
    assert sorted((project.root / "loads").read_text().split()) == ["s", "t"]
    assert [row.checks["teacher"].outcome for row in audit.models[0].rows] == ["caught", "passed"]
    assert vitcheck.run(suite, k="teacher").ok  # so the cache holds no changed output


def test_a_ratchet_is_audited_against_the_unchanged_scores(project):
    project.photos(16)
    checks = {"quality": {"gate": ["rank_share"]}}
    suite = project.write(images="../photos", checks=checks)
    audit = vitcheck.audit(suite, changes=["collapse-rank", "image-order"])
    assert outcomes(audit) == {"collapse-rank": "caught", "image-order": "passed"}


def test_a_copy_is_held_to_the_original_under_its_tolerance(project, write):
    copy = {"source": project.tiny, "golden_of": "tiny", "tolerance": "quantized"}
    # Its predictions judge it, and two images cannot show that they differ.
    images = str(project.photos(24, "more"))
    suite = write(models={"copy": copy, "tiny": {"source": project.tiny}}, images=images)
    audit = vitcheck.audit(suite, k="copy", changes=["weights-int8", "gelu-quick", "unloaded-all"])
    assert [model.name for model in audit.models] == ["copy"]
    assert outcomes(audit) == {
        "unloaded-all": "caught",
        "weights-int8": "not applicable",
        "gelu-quick": "missed",
    }


def test_an_optional_model_skips_and_a_broken_one_does_not_stop_the_rest(project, write):
    absent = {"source": project.tiny, "checkpoint": "absent.pt", "optional": True}
    models = {"absent": absent, "tiny": {"source": project.tiny}}
    audit = vitcheck.audit(write(models=models), changes=["head-zero"])
    assert {each.status for each in audit.models[0].baseline} == {"skip"}
    assert audit.ok
    assert vitcheck.audit(project.suite, changes=["head-zero"], k="absent").exit_code == 2
    ran = project.cli("audit", project.suite, "--change", "head-zero", "--require", "absent")
    assert ran.code == 2
    assert "not there yet" in ran.text
    assert "1 fault caught" in ran.text


def test_a_named_checkpoint_is_loaded_and_left_as_it_was(project, write):
    module = tiny.build()
    torch.nn.init.zeros_(module.pos_embed)
    torch.save(module.state_dict(), "own.pt")
    before = (project.root / "own.pt").read_bytes()
    ran = project.cli("audit", write(), "--checkpoint", "tiny=own.pt", "--change", "position-lost")
    assert "position-lost same output" in ran.text
    assert (project.root / "own.pt").read_bytes() == before


def test_changes_are_chosen_by_name_glob_or_kind(project, write):
    audit = vitcheck.audit(
        write(), changes=["head", "bgr-*"], without=["head-[nsuwz]*", "*output*", "bgr-model"]
    )
    assert list(outcomes(audit)) == ["bgr-decoder", "head-temperature", "head-off-by-one"]
    with pytest.raises(UsageError, match="Did you mean 'gelu-tanh'"):
        vitcheck.audit(project.suite, changes=["gelu-tan"])
    assert project.cli("audit", project.suite, "--without", "*").code == 2
    assert project.cli("audit", project.suite, "-k", "nothing").code == 2


def test_reports_keep_names_as_text_and_fit_80_columns(project, write, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "<script>[red]:x: #1"
    suite = write(checks=SLACK, models={name: {"source": project.tiny}})
    flags = ["--change", "overflow", "--change", "bf16", "--json", "a.json", "--html", "a.html"]
    ran = project.cli("audit", suite, *flags)
    assert name in ran.out
    assert max(len(line) for line in ran.out.splitlines() if project.tiny not in line) <= 80
    page = (project.root / "a.html").read_text()
    assert "&lt;script&gt;[red]" in page
    assert name not in page
    report = json.loads((project.root / "a.json").read_text(), parse_constant=pytest.fail)
    assert (report["summary"]["missed"], report["summary"]["exit_code"]) == (1, 1)
    assert list(YAML(typ="safe").load(report["advice"]["yaml"])["models"]) == [name]
