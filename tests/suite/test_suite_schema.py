"""`vitcheck schema`, judged by a JSON Schema validator."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from vitcheck import load_suite
from vitcheck.suite import json_schema

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "docs/suites.md").read_text("utf-8").split("```yaml\n")[1].split("```")[0]


@pytest.fixture(scope="module")
def accepts():
    validator = Draft202012Validator(json_schema())
    return lambda text: validator.is_valid(YAML(typ="safe", pure=True).load(text))


def test_the_command_prints_a_valid_schema_that_describes_keys(project):
    schema = json.loads(project.cli("schema").out)
    Draft202012Validator.check_schema(schema)
    assert "patch size" in schema["properties"]["size"]["description"]


def test_the_documented_example_fits_the_schema_and_loads(accepts, project, monkeypatch):
    assert accepts(EXAMPLE)
    for photo, name in zip(project.photos(2).iterdir(), ("probes/a.jpg", "dog.jpg"), strict=True):
        Path(name).parent.mkdir(exist_ok=True)
        photo.rename(name)
    Path("example.yaml").write_text(EXAMPLE, "utf-8")
    monkeypatch.setenv("STUDENT", "last.ckpt")
    checks = load_suite("example.yaml").models["student"].checks
    assert [check.name for check in checks] == ["pca", "health", "expect", "teacher"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("suites/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_suites_fit_the_schema(accepts, path):
    assert accepts(path.read_text("utf-8"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("size: 448", "size: ${SIZE:-448}"),
        ("id: dog", "id: 7"),
        ("{model: base}", "{min_cka: 0.5}"),
        ("health: {}", "health:"),
        ("checkpoint: ${STUDENT}", "preprocess: {mean: 0.5, std: [0.5, 0.5, 0.5]}"),
        ("checkpoint: ${STUDENT}", "preprocess:"),
    ],
)
def test_the_schema_accepts_the_forms_that_the_reader_does(accepts, old, new):
    assert old in EXAMPLE
    assert accepts(EXAMPLE.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("size:", "sise:"),
        ("size: 448", "size: large"),
        ("revision:", "revison:"),
        ("expect:", "expcet:"),
        ("health:", "helth:"),
        ("min_ssim: 0.99", "min_sim: 0.99"),
        ("min_ssim: 0.99", "min_ssim: 99"),
        ("{model: base}", "{modle: base}"),
        ("revision:", "checks: [pac]\n    revision:"),
    ],
)
def test_the_schema_rejects_a_typo(accepts, old, new):
    assert old in EXAMPLE
    assert not accepts(EXAMPLE.replace(old, new))
