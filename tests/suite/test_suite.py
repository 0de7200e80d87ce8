"""What a suite's keys mean, and what its mistakes are told."""

import subprocess
import sys
from pathlib import Path

import pytest

from vitcheck import SuiteError, load_suite, make_suite

HEAD = "images: sample:chelsea\nmodels:\n  base:\n    source: hf:a/b\n"


@pytest.fixture
def load(project):
    def read(text, name="suite.yaml", **options):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        return load_suite(name, **options)

    return read


def options(suite, model="base"):
    return {check.name: check.options for check in suite.models[model].checks}


def problems(load, text):
    with pytest.raises(SuiteError) as caught:
        load(text)
    return str(caught.value).splitlines()


@pytest.mark.parametrize(
    ("added", "place", "words"),
    [
        ("sise: 224", "5: sise", "unknown key. Did you mean 'size'?"),
        ("    chekpoint: a.pt", "5: models.base.chekpoint", "Did you mean 'checkpoint'"),
        ("    preprocess:\n      men: 0.5", "6: models.base.preprocess.men", "'mean'"),
        ("    preprocess: {fit: squish}", "5: models.base.preprocess.fit", "mean 'squash'?"),
        ("    preprocess: {std: [1, 0, 1]}", "5: models.base.preprocess.std[1]", "greater than 0"),
        ("    preprocess:\n      mean: (1, 2, 3)", "6: models.base.preprocess.mean", "brackets"),
        ("    tolerance: quantised", "5: models.base.tolerance", "Did you mean 'quantized'?"),
        ("    optional: perhaps", "5: models.base.optional", "valid boolean"),
        ("    weights: a.pt", "5: models.base.weights", "did you mean checkpoint?"),
        ("    checkpoint:", "5: models.base.checkpoint", "needs a path"),
        ('    checkpoint: "C:\\temp\\new.pt"', "5: models.base.checkpoint", "single quotes"),
        ("    checkpoint: ${NOT_SET}", "5: models.base.checkpoint", "--checkpoint base=PATH"),
        ("size: ${NOT_SET}", "5: size", "the variable NOT_SET is not set"),
        ("size: ${oops", "5: size", "${NAME:-default}"),
        ("size: 100000", "5: size", "to 4096, not 100000"),
        ("size: 0", "5: size", "from 8 to 4096, not 0"),
        ("    golden_of: bsae", "5: models.base.golden_of", "Did you mean 'base'?"),
        ("    golden_of: base", "5: models.base.golden_of", "compared with itself"),
        ("    reference: true", "2: models", "nothing would be checked"),
        ("    images: photos/*.jpg", "5: models.base.images[0]", "matches no image"),
        ("    images: []", "5: models.base.images", "at least one"),
        ("    images:\n    - sample:cat\n    - sample:cofe", "7: models.base.images[1]", "coffee"),
        ("    images:\n      - sample: cat", "5: models.base.images", "write sample:cat"),
        ("    images: {path: a.jpg, exepct: x}", "5: models.base.images[0].exepct", "'expect'"),
        ("  other: hf:a/b", "5: models.other", "expected a mapping"),
        ("  other: {size: 224}", "5: models.other.source", "required"),
        ("  other: {source: dinov2}", "5: models.other.source", "a prefix and a name"),
        ("  other: {source: 'tim:vit'}", "5: models.other.source", "Did you mean 'timm'?"),
        ("  other: {source: 'python:a.py'}", "5: models.other.source", "<factory>"),
        ("  BASE: {source: 'hf:a/b'}", "5: models.BASE", "only in case"),
        ("checks:\n  feature: {}", "6: checks.feature", "Did you mean 'features'?"),
        ("checks:\n  pca:\n    min_sim: 0.9", "7: checks.pca.min_sim", "Did you mean 'min_ssim'?"),
        ("checks:\n  pca:\n    min_ssim: 99", "7: checks.pca.min_ssim", "equal to 1 (got '99')"),
        ("checks:\n  pca:\n    min_ssim: 0,9", "7: checks.pca.min_ssim", "valid number"),
        ("checks:\n  features:\n    max_error: -1", "7: checks.features.max_error", "equal to 0"),
        ("checks:\n  features:\n    max_error: nan", "7: checks.features.max_error", "finite"),
        ("checks:\n  pca: 0.99", "6: checks.pca", "as a mapping, or false"),
        ("checks:\n  pca: none", "6: checks.pca", "as a mapping, or false"),
        ("checks:\n  teacher: {}", "6: checks.teacher.model", "required"),
        ("checks:\n  teacher: {model: bass}", "6: checks.teacher", "Did you mean 'base'?"),
        ("checks:\n  expect: {}", "6: checks.expect", "no image names a label"),
        ("checks: {}", "3: models.base", "no check applies"),
        ("name: !include a.yaml", "5: name", "not supported"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_once_with_file_line_and_key(load, added, place, words):
    [problem] = problems(load, HEAD + added)
    assert problem.startswith(f"suite.yaml:{place}: ")
    assert words in problem


def test_every_unknown_key_of_a_mapping_is_named_in_line_order(load):
    found = problems(load, HEAD + "    sise: 1\n    optinal: true\n")
    assert [problem.split(": ")[0] for problem in found] == ["suite.yaml:5", "suite.yaml:6"]


def test_a_long_list_of_mistakes_is_cut_short(load):
    found = problems(load, HEAD + "".join(f"key{n}: 1\n" for n in range(30)))
    assert (len(found), found[-1]) == (21, "and 10 more")


def test_a_merged_option_is_blamed_on_the_line_that_gave_it(load):
    text = HEAD + "    checks:\n      topk: {max_order_gap: -1}\nchecks:\n  topk: {k: 0}\n"
    assert [problem.split(": ")[:2] for problem in problems(load, text)] == [
        ["suite.yaml:6", "models.base.checks.topk.max_order_gap"],
        ["suite.yaml:8", "checks.topk.k"],
    ]


def test_a_typo_counts_even_where_every_model_removes_the_check(load):
    text = HEAD + "    checks: {pca: false}\nchecks: {pca: {min_sim: 1}, health: {}}"
    assert "checks.pca.min_sim" in problems(load, text)[0]


def test_a_model_needs_images(load):
    assert "it has no images" in problems(load, HEAD.partition("\n")[2])[0]


def test_models_may_not_teach_each_other(load):
    text = HEAD + "    checks: {teacher: {model: b}}\n"
    text += "  b: {source: 'hf:a/b', checks: {teacher: {model: base}}}"
    assert "in a circle" in problems(load, text)[0]


def test_golden_of_must_name_a_model_with_goldens(load):
    text = HEAD + "    golden_of: b\n  b: {source: 'hf:a/b', reference: true}"
    assert "'b' has no goldens of its own" in problems(load, text)[0]


def test_with_no_checks_a_model_gets_health_and_the_golden_checks(load):
    checks = load(HEAD).models["base"].checks
    assert [check.name for check in checks] == ["topk", "pca", "features", "outputs", "health"]
    assert all(check.implied for check in checks)


def test_a_models_checks_go_over_the_suites_option_by_option(load):
    suite = load(
        HEAD + "    checks: {topk: {k: 3}, pca: false, health: }\n"
        "  other: {source: 'hf:a/b'}\n"
        "checks: {topk: {k: 7, max_order_gap: 0.5}, pca: true}\n"
    )
    own, other = options(suite), options(suite, "other")
    assert (list(own), list(other)) == (["topk", "health"], ["topk", "pca"])
    assert (own["topk"].k, own["topk"].max_order_gap, other["topk"].k) == (3, 0.5, 7)


def test_checks_may_be_a_list_of_names(load):
    assert list(options(load(HEAD + "checks: [health, pca]"))) == ["pca", "health"]


def test_an_expected_label_brings_its_check_for_that_image(load):
    suite = load(HEAD + "    images: [sample:cat, {path: 'sample:coffee', expect: espresso}]")
    expect = suite.models["base"].checks[-1]
    assert (expect.name, [probe.id for probe in expect.probes]) == ("expect", ["coffee"])


def test_a_model_may_have_its_own_size(load):
    suite = load(HEAD + "    size: 112\n  other: {source: 'hf:a/b'}\nsize: 448")
    assert [model.size for model in suite.models.values()] == [112, 448]


def test_a_mapping_with_its_lines_commented_out_is_empty(load):
    model = load(HEAD + "    preprocess:\n      # mean: 0.5\n    args:\n").models["base"]
    assert (model.preprocess, model.args) == ({}, {})


def test_one_mean_serves_three_channels(load):
    model = load(HEAD + "    preprocess: {mean: 0.5}").models["base"]
    assert model.preprocess == {"mean": (0.5, 0.5, 0.5)}


@pytest.mark.parametrize(
    ("file", "added", "folder"),
    [
        ("suites/a.yaml", "", "golden/a"),
        ("checks/a.yml", "", "checks/golden/a"),
        ("suites/a.yaml", "name: b", "golden/b"),
        ("suites/a.yaml", "golden: ../kept", "kept"),
    ],
)
def test_the_golden_folder_follows_the_suite(load, project, file, added, folder):
    assert load(HEAD + added, file).golden == project.root / folder


def test_an_accent_in_the_files_name_gives_one_golden_folder_on_every_system(load):
    assert load(HEAD, "cafe\u0301.yaml").golden == load(HEAD, "caf\u00e9.yaml").golden


def test_paths_start_from_the_suite_but_on_the_command_line_from_here(load, project):
    text = HEAD + "    checkpoint: a.pt\n  other:\n    source: hf:a/b\n    checkpoint: ${NOT_SET}"
    models = load(text, "suites/a.yaml", checkpoints={"other": "b.pt"}).models
    assert models["base"].checkpoint == project.root / "suites" / "a.pt"
    assert models["other"].checkpoint == project.root / "b.pt"
    assert [model.required for model in models.values()] == [False, True]


def test_variables_are_read_from_the_environment(load, project, monkeypatch):
    monkeypatch.setenv("RUN", "a: b #1")
    monkeypatch.setenv("EMPTY", "")
    text = HEAD + "    checkpoint: out/${RUN}/${NOT_SET:-last}.pt\nsize: ${EMPTY:-96}"
    model = load(text).models["base"]
    assert (model.checkpoint, model.size) == (project.root / "out/a: b #1/last.pt", 96)
    assert "EMPTY is empty" in problems(load, HEAD + "name: ${EMPTY}")[0]


def test_an_optional_models_images_may_arrive_later(load, project):
    suite = load(HEAD + "    optional: true\n    images: later/")
    assert all("suite.yaml:6" in check.problem for check in suite.models["base"].checks)
    ran = project.cli("validate", "suite.yaml")
    assert ran.code == 0
    assert "no such file or folder" in ran.out


def test_a_suite_made_from_data_names_the_key():
    with pytest.raises(SuiteError, match=r"^suite: models\.m\.sise: unknown key"):
        make_suite({"models": {"m": {"source": "hf:a/b", "sise": 1}}})


def test_validate_goes_through_every_file(project):
    Path("bad.yaml").write_text(HEAD + "sise: 1")
    ran = project.cli("validate", "bad.yaml", "absent.yaml", project.write())
    assert ran.code == 2
    assert "bad.yaml:5: sise" in ran.err
    assert "absent.yaml: cannot read the suite" in ran.err
    assert "valid (models: 1; images: 2; checks: topk, pca, features)" in ran.out


def test_validate_refuses_a_checkpoint_for_an_unknown_model(project):
    ran = project.cli("validate", project.write(), "--checkpoint", "tinny=a.pt")
    assert ran.code == 2
    assert "Did you mean 'tiny'?" in ran.err


def test_commands_that_load_no_model_import_neither_torch_nor_the_users_code(project):
    Path("net.py").write_text("raise SystemExit('imported')")
    suite = project.write({"source": "python:../net.py:build"}, checks=None)
    script = f"""
import sys
from vitcheck.cli import invoke
for words in (["--help"], ["run", "--help"], ["validate", {str(suite)!r}], ["schema"], ["init"]):
    try:
        invoke(words)
    except SystemExit as stop:
        assert stop.code == 0, words
assert not {{"torch", "transformers", "lightly_train", "timm", "skimage"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
