"""What users stored with a release opens whole. If a test fails, mend the code: keep the files."""

import json
import re
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest
from released_files import HERE, lay_out

import vitcheck

FIRST, SECOND = RELEASES = ("a5d2f9c", "806ab32")
RANKINGS = [
    *(f"{release}/{command}.json" for release in RELEASES for command in ("sweep", "compare")),
    f"{SECOND}/grade.json",
]
REPORTS = [*(f"{release}/run.json" for release in RELEASES), *RANKINGS]
GOLDEN_CHECKS = {("student", check) for check in ("topk", "pca", "features")}
RATCHETS = {
    FIRST: {("student", "quality"), ("student", "knn")},
    SECOND: {
        *(("student", check) for check in ("quality", "knn", "linear", "segmentation")),
        ("second", "knn"),
        ("second", "pca"),
    },
}
BLIND_MODEL = """
def blind():
    model = build()
    pattern = torch.arange(3 * 24 * 24.0).square().sin().view(3, 24, 24)
    model.register_forward_pre_hook(lambda _, inputs: pattern.expand_as(inputs[0]))
    return model
"""


def load(path):
    return json.loads(Path(path).read_bytes())


def load_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def leaves(value, path=()):
    """Each plain value of a JSON document, by its path."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {p: leaf for key, item in items for p, leaf in leaves(item, (*path, key)).items()}
    return {path: value}


def assert_holds(new, stored):
    """`new` may have more keys."""
    found, expected = leaves(new), leaves(stored)
    assert {path: found[path] for path in expected if path in found} == expected


def statuses(report):
    return {(result.model, result.check): result.status for result in report.results}


def stored_files():
    paths = (path for folder in ("goldens", "baselines") for path in Path(folder).rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def text_of(page):
    return unescape(re.sub(r"(?s)<(script|style)\b.*?</\1>|<[^>]*>", " ", page))


def shows(text, value):
    """To two or three decimals, or as a percentage."""
    return bool({f"{value:.2f}", f"{value:.3f}", f"{value:.0%}"} & {*re.findall(r"[\d.]+%?", text)})


@pytest.fixture
def drawn(project, monkeypatch):
    """Gives the text of a stored report in one of the formats that people read."""

    def draw(name, form):
        if form == "terminal":
            monkeypatch.setenv("COLUMNS", "200")
            ran = project.cli("merge", HERE / name, "--verbose")
            assert ran.code == load(HERE / name)["summary"]["exit_code"], ran.text
            return ran.text
        vitcheck.reports.write(vitcheck.reports.json.read(HERE / name), **{form: Path("report")})
        text = Path("report").read_text("utf-8")
        return text_of(text) if form == "html" else text

    return draw


@pytest.mark.parametrize("release", RELEASES)
def test_goldens_and_baselines_pass_the_model_that_they_were_recorded_from(project, release):
    lay_out(release, project.root)
    report = vitcheck.run(["goldens.yaml", "baselines.yaml"], strict=True)
    assert statuses(report) == dict.fromkeys(GOLDEN_CHECKS | RATCHETS[release], "pass")
    assert {r.conditions for r in report.results if r.kind == "golden"} == {"same pixels, fp32"}
    for result in report.results:
        if result.kind == "ratchet" and result.check != "pca":
            changes = [value for name, value in result.metrics.items() if name.endswith("_change")]
            # The release also scored a near-copy of a training image, which is one of 42.
            assert max(map(abs, changes)) < (0.05 if result.check == "linear" else 0.005), result.id


@pytest.mark.parametrize("release", RELEASES)
def test_goldens_and_baselines_fail_a_worse_model(project, release):
    lay_out(release, project.root)
    Path("model.py").write_text(Path("model.py").read_text() + BLIND_MODEL)
    for suite in map(Path, ("goldens.yaml", "baselines.yaml")):
        teacher, student, rest = suite.read_text().partition("  student:")
        suite.write_text(teacher + student + rest.replace(":build", ":blind"))
    report = vitcheck.run(["goldens.yaml", "baselines.yaml"])
    assert statuses(report) == dict.fromkeys(GOLDEN_CHECKS | RATCHETS[release], "fail")
    assert {result.reason for result in report.results} == {"limit"}


def test_record_leaves_passing_files_as_they_are(project):
    lay_out(SECOND, project.root)
    before = stored_files()
    report = vitcheck.record(["goldens.yaml", "baselines.yaml"])
    assert {(result.status, result.change) for result in report.results} == {("pass", "unchanged")}
    assert stored_files() == before


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_written_again_keeps_every_value(tmp_path, name):
    vitcheck.reports.write(vitcheck.reports.json.read(HERE / name), json=tmp_path / "again.json")
    assert_holds(load(tmp_path / "again.json"), load(HERE / name))


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_gives_a_junit_case_for_each_result_with_its_metrics(drawn, name):
    root = ElementTree.fromstring(drawn(name, "junit"))
    cases = {case.get("name"): case for case in root.iter("testcase")}
    for result in load(HERE / name)["results"]:
        case = cases["::".join(filter(None, (result["model"], result["check"], result["image"])))]
        properties = {p.get("name"): json.loads(p.get("value")) for p in case.iter("property")}
        assert_holds(properties, result["metrics"])
        problems = [child.tag for child in case if child.tag in ("failure", "error")]
        assert problems == {"pass": [], "fail": ["failure"], "error": ["error"]}[result["status"]]


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_report_of_a_run_shows_its_failures(drawn, release, form):
    text = " ".join(drawn(f"{release}/run.json", form).split())
    results = {r["check"]: r for r in load(HERE / release / "run.json")["results"]}
    assert "The weights changed, in embed.weight." in text
    assert shows(text, results["topk"]["metrics"]["probability_error"])
    assert shows(text, results["quality"]["metrics"]["content_cka"])


@pytest.mark.parametrize("form", ["terminal", "markdown", "html"])
@pytest.mark.parametrize("name", RANKINGS)
def test_a_ranking_shows_each_model_with_its_scores(drawn, name, form):
    stored = load(HERE / name)
    if "scorecard" in stored:
        rows = {
            row["model"]: [score["value"] for score in row["scores"].values()]
            for row in stored["scorecard"]
        }
    else:
        rows = {row["name"]: row["scores"].values() for row in stored["ranking"]}
    assert len(rows) >= 2
    # A model's row runs from its name to the next name.
    _, *parts = re.split(f"({'|'.join(map(re.escape, rows))})", drawn(name, form))
    for model, scores in rows.items():
        texts = [text for who, text in zip(parts[::2], parts[1::2], strict=True) if who == model]
        assert any(all(shows(text, score) for score in scores) for text in texts), (model, texts)


def test_a_history_keeps_every_value():
    path = HERE / SECOND / "history.jsonl"
    entries = [entry.model_dump(mode="json") for entry in vitcheck.reports.history.read(path)]
    assert [entry["suite"] for entry in entries] == ["baselines"] * 2 + ["grade"] + ["training"] * 3
    assert_holds(entries, load_lines(path))


def test_a_history_takes_a_new_line_and_is_drawn_with_it(project):
    lay_out(SECOND, project.root)
    path = Path("history.jsonl")
    before, stored = path.read_bytes(), load_lines(path)
    checkpoint = ("--checkpoints", "student=step-3.safetensors")
    suite = Path("training.yaml")  # its teacher is untrained, so today's default has no verdict
    suite.write_text(
        suite.read_text().replace("{model: teacher", "{report_only: true, model: teacher")
    )
    ran = project.cli(
        "sweep", "training.yaml", *checkpoint, "--history", path, "--html", "page.html"
    )
    assert ran.code == 0, ran.text
    assert path.read_bytes().startswith(before)
    assert len(vitcheck.reports.history.read(path)) == len(stored) + 1

    # The same checkpoint as the last stored line, so that its trends go on unbroken.
    last, new = load_lines(path)[-2:]
    for key in ("model", "verdict", "step", "checkpoint_sha256", "images_sha256", "teacher_sha256"):
        assert new[key] == last[key]
    for name, score in last["scores"].items():
        # One of the 42 images is a near-copy for one release and not for the other.
        assert new["scores"][name]["value"] == pytest.approx(score["value"], abs=1 / 42), name

    page = Path("page.html").read_text("utf-8")
    charts = [
        re.findall(r"<title>(.*?)</title>", svg) for svg in re.findall(r"(?s)<svg.*?</svg>", page)
    ]
    lines = [line for line in load_lines(path) if line["suite"] == "training"]
    for name in last["scores"].keys() - {"knn_retention"}:  # which has no chart
        values = [line["scores"][name]["value"] for line in lines]
        assert any(len(c) == len(values) and all(map(shows, c, values)) for c in charts), name


def test_a_saved_suite_gives_the_scores_of_its_grade(project):
    lay_out(SECOND, project.root)
    graded = load("grade.json")
    [student] = [row["model"] for row in graded["scorecard"] if row["role"] == "student"]
    expected = {r["check"]: r for r in graded["results"] if r["model"] == student}
    ran = project.cli("run", "saved.yaml", "--json", "new.json")
    assert (ran.code, "the teacher (teacher) cannot be a standard" in ran.text) == (2, True)
    found = {r["check"]: r for r in load("new.json")["results"] if r["model"] == "student"}
    assert found.keys() == expected.keys() == {"health", "teacher", "knn", "linear"}
    for check, result in expected.items():
        scores = {k: v for k, v in result["metrics"].items() if k != "distinct_images"}
        # One of the 42 images is a near-copy for one release and not for the other.
        margin = 0.005 if check == "health" else 1 / 42
        assert {k: found[check]["metrics"][k] for k in scores} == pytest.approx(scores, abs=margin)
