"""Suite files as people save them, and the limits on their size."""

import io
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from vitcheck import Suite, SuiteError, load_suite, make_suite

TEXT = """\
# Modèles
images:
  - {path: sample:chelsea, id: café}
checks:
  features:
    max_error: 1e-3
models:
  base:
    source: hf:a/b
"""
quick = settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def load(project):
    def read(content, name="suite.yaml"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_suite(name)

    return read


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="bom"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="crlf"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-16"), id="powershell"),
        pytest.param(f"\ufeff{TEXT}".encode("utf-16-be"), id="utf-16-be"),
        pytest.param(f"---\n{TEXT}...\n", id="document-marks"),
        pytest.param(TEXT.replace("\n", "  \n").rstrip(), id="trailing-spaces"),
        pytest.param(TEXT.replace("1e-3", "'0.001'"), id="quoted-number"),
        pytest.param(TEXT.replace("café", "cafe\u0301"), id="decomposed-accent"),
    ],
)
def test_a_suite_means_the_same_however_it_is_saved(load, content):
    [check] = load(content, "suite.yml").models["base"].checks
    assert (check.options.max_error, check.probes[0].id) == (0.001, "café")


def test_anchors_and_merge_keys_work_and_own_keys_win(load):
    suite = load(
        "images: sample:cat\nmodels:\n"
        "  a: &a {source: 'hf:a/b', size: 112, optional: true}\n"
        "  b: &b {source: 'hf:c/d', tolerance: reduced}\n"
        "  c:\n    size: 64\n    <<: [*a, *b]\n"
    )
    c = suite.models["c"]
    assert (c.source, c.size, c.optional, c.tolerance) == ("hf:a/b", 64, True, "reduced")


def test_text_that_looks_like_a_number_stays_text(load):
    suite = load(TEXT.replace("café", "007").replace("base", "1.10") + "    revision: 1234e56\n")
    model = suite.models["1.10"]
    assert (model.revision, model.checks[0].probes[0].id) == ("1234e56", "007")


def test_a_factorys_arguments_keep_their_types(load):
    text = TEXT + "    args: {eps: 1e-5, n: 3, on: true, s: '3', t: no, u: [1, ~], v: 0x_}\n"
    expected = {"eps": 1e-5, "n": 3, "on": True, "s": "3", "t": "no", "u": [1, None], "v": "0x_"}
    assert load(text).models["base"].args == expected


def test_spaces_accents_and_backslashes_in_paths_work(project):
    project.photos(2, "mes modèles/photos d'été")
    suite = project.root / "mes modèles" / "la suite.yml"
    suite.write_text(
        f"size: 32\nimages: .\\photos d'été\\*.png\nchecks: [features]\n"
        f"golden: résultats\\v 1\nmodels:\n  élève:\n    source: {project.tiny}\n",
        encoding="utf-16",
    )
    assert project.cli("record", suite).code == 0
    assert project.cli("run", suite).code == 0
    assert len(list(suite.parent.glob("résultats/v 1/*/manifest.json"))) == 1


@pytest.mark.parametrize(
    ("content", "start", "words"),
    [
        (TEXT.replace("    source", "\tsource"), ":9: ", "a tab"),
        (TEXT.replace("    max_error", "  \tmax_error"), ":6: ", "a tab"),
        (TEXT + "\tsize: 224\n", ":10: ", "a tab"),
        (TEXT + "  base:\n    source: hf:c/d\n", ":10: ", "'base', first given on line 8"),
        (TEXT + "checks: {}\n", ":10: ", "duplicate key 'checks'"),
        (TEXT.replace("café}", "café"), ":3: ", "not valid YAML"),
        (TEXT + "    images: *.jpg\n", ":10: ", "Quote a value that starts with *"),
        (TEXT + "    args: {a: ${B}}\n", ":10: ", "Quote a value"),
        (TEXT + '    checkpoint: "C:\\Users\\me"\n', ":10: ", "single quotes"),
        (TEXT.replace("hf:a", "hf: a"), ":9: ", "with no space"),
        (TEXT.replace("max_error: ", "max_error:\xa0") + "    size:\xa01\n", ":", "no-break"),
        (TEXT + "---\n" + TEXT, ":10: ", "single document"),
        (TEXT + "<<: 3\n", ":10: ", "merges mappings only"),
        (TEXT + "[a]: 3\n", ":10: ", "plain text"),
        (TEXT + 'name: "\\Uffffffff"\n', ":", "not valid YAML"),
        (TEXT.encode("cp1252"), ": ", "save it as UTF-8"),
        ("# nothing yet\n", ":1: ", "vitcheck init"),
        ("- a\n- b\n", ":1: ", "expected a mapping"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_file_that_cannot_be_read_says_where_and_why(load, content, start, words):
    with pytest.raises(SuiteError) as caught:
        load(content)
    assert str(caught.value).startswith(f"suite.yaml{start}")
    assert words in str(caught.value)


def multiplied(leaf, merge=False):
    """A few lines whose aliases stand for a billion copies of `leaf`."""
    lines = [f"      a0: &a0 {leaf}"]
    for level in range(1, 10):
        aliases = f"[{', '.join([f'*a{level - 1}'] * 10)}]"
        lines.append(f"      a{level}: &a{level} " + (f"{{<<: {aliases}}}" if merge else aliases))
    return TEXT + "    args:\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        pytest.param(TEXT + "#" * 2**20, "1 MiB", id="bytes"),
        pytest.param(multiplied("1"), "200,000 values", id="aliases"),
        pytest.param(multiplied("x" * 20_000), "200,000 values", id="aliases-of-long-text"),
        pytest.param(multiplied("{a: 1}", merge=True), "200,000 values", id="merges"),
        pytest.param(TEXT + "name: &a [*a]", "32 levels", id="alias-of-itself"),
        pytest.param(TEXT + "name: &a {<<: *a}", "32 levels", id="merge-of-itself"),
        pytest.param("- " * 5000 + "a", "limit of 32", id="nesting"),
    ],
)
def test_a_suite_past_a_limit_is_refused(load, content, limit):
    with pytest.raises(SuiteError, match=limit):
        load(content)


PIECES = st.sampled_from(
    [*"\n\t :-,[]{}#&*!|>'\"%@\\?~\0é", "<<: ", "${", "  ", "1e9", "null", "!!set ", "&a ", "*a"]
)


@quick
@given(st.lists(st.tuples(st.integers(0, len(TEXT)), st.integers(0, 6), PIECES), max_size=3))
def test_any_slip_of_the_hand_gives_a_suite_or_a_suite_error(load, edits):
    text = TEXT
    for place, cut, piece in edits:
        text = text[:place] + piece + text[place + cut :]
    try:
        assert isinstance(load(text), Suite)
    except SuiteError as error:
        assert str(error).startswith("suite.yaml")


KEYS = st.sampled_from(
    [
        *("images", "checks", "size", "preprocess", "args", "checkpoint", "golden_of", "optional"),
        *("path", "id", "mask", "mean", "pca", "teacher", "quality", "knn", "model", "folder"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 0.5, 64, "", "m", "sample:cat", "*", "x" * 300]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)


@quick
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_value_under_any_key_gives_a_suite_or_an_error_with_a_line(load, keys):
    data = {"images": "sample:cat", "models": {"m": {"source": "hf:a/b", **keys}}}
    try:
        assert list(load(json.dumps(data)).models) == ["m"]
    except SuiteError as error:
        assert str(error).startswith("suite.yaml:1: models.m")


# In flow style, ruamel writes a leading colon unquoted and cannot read it back.
NAMES = st.text("aB1 .:#-'\"é字/\\*", min_size=1, max_size=8).filter(lambda text: text[0] != ":")


@settings(quick, max_examples=40)
@given(NAMES, NAMES, st.floats(0, 1), st.integers(8, 4096), st.booleans())
def test_a_file_means_what_its_data_means(load, name, image, limit, size, flow):
    data = {
        "size": size,
        "images": [{"path": "sample:cat", "id": image}],
        "models": {name: {"source": "hf:a/b", "checks": {"pca": {"min_ssim": limit}}}},
    }
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = flow, 1000
    yaml.dump(data, text)
    assert load(text.getvalue()).models == make_suite(data).models
