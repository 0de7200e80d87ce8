"""The JSON, JUnit and Markdown reports, and writing them."""

import json
import math
from xml.etree import ElementTree

import pytest
import report_samples as samples
from markdown_it import MarkdownIt

from vitcheck import reports
from vitcheck.errors import UsageError
from vitcheck.reports import json as json_report
from vitcheck.reports import junit, markdown
from vitcheck.results import Evidence, PatchDeviation, Prediction, Shard


def through_json(report, folder):
    reports.write(report, json=folder / "report.json")
    return json_report.read(folder / "report.json")


def markdown_tokens(text):
    blocks = MarkdownIt().enable("table").parse(text)
    return [token for block in blocks for token in (block, *(block.children or ()))]


def test_json_follows_the_contract():
    document = json.loads(json_report.render(samples.mixed()))
    assert document["schema"] == 1
    assert document["environment"]["device"] == "cpu"
    assert {"fail": 4, "total": 21, "exit_code": 2}.items() <= document["summary"].items()
    keys = {"suite", "model", "image", "check", "status", "metrics", "thresholds", "message"}
    assert all(keys <= result.keys() for result in document["results"])
    [predicted] = [result for result in document["results"] if "predictions" in result]
    assert predicted["predictions"][0].keys() == {"index", "label", "probability"}


@pytest.mark.parametrize(
    "report",
    [
        samples.mixed(),
        samples.report(shard=Shard(index=1, count=2, plan="abc"), interrupted=True),
        samples.named("".join(samples.AWKWARD) + samples.CONTROLS + "猫"),
    ],
    ids=["mixed", "shard", "names"],
)
def test_json_round_trips(report, tmp_path):
    assert through_json(report, tmp_path) == report


def test_values_that_are_not_finite_fit_every_report(tmp_path):
    failure = samples.failure(
        error=math.nan,
        thresholds={"max_error": math.inf, "min_ssim": -math.inf},
        predictions=(Prediction(index=0, label="cat", probability=math.nan),),
        evidence=Evidence(worst_patches=(PatchDeviation(row=0, column=0, error=math.inf),)),
    )
    paths = {name: tmp_path / name for name in ("json", "junit", "markdown", "html")}
    reports.write(samples.report(failure), **paths)
    json.loads(paths["json"].read_text(encoding="utf-8"), parse_constant=pytest.fail)
    [back] = json_report.read(paths["json"]).results
    assert (back.metrics, back.thresholds) == ({"error": None}, failure.thresholds)
    assert math.isnan(back.predictions[0].probability)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "Cannot read"),
        (b"", "not JSON"),
        (b"\x89PNG\xff", "not JSON"),
        (b"[1]", "not a report"),
        (b'{"schema": 1}', "not a report"),
        (b'{"schema": 2, "results": []}', "Upgrade"),
        (b'{"schema": 1, "results": [{"model": "a"}]}', "damaged report: results.0.suite"),
    ],
)
def test_reading_something_else_is_a_usage_error(content, complaint, tmp_path):
    if content is not None:
        (tmp_path / "x.json").write_bytes(content)
    with pytest.raises(UsageError, match=complaint):
        json_report.read(tmp_path / "x.json")


def test_one_unwritable_path_does_not_cost_the_other_reports(tmp_path):
    later = tmp_path / "new" / "folder" / "report.md"
    with pytest.raises(UsageError, match="Cannot write the JSON report"):
        reports.write(samples.mixed(), json=tmp_path, markdown=later)
    assert "vitcheck run" in later.read_text(encoding="utf-8")


def test_junit_counts_missing_and_stale_as_failures():
    root = ElementTree.fromstring(junit.render(samples.mixed()))
    counts = {"tests": "21", "failures": "8", "errors": "3", "skipped": "6"}
    assert counts.items() <= root.attrib.items()
    assert counts.items() <= root.find("testsuite").attrib.items()
    failure = root.find(".//testcase[@name='student::features::cat']/failure")
    assert samples.CAUSES[0] in failure.text


@pytest.mark.parametrize(
    "report",
    [
        samples.report(),
        samples.report(samples.result(status="skip")),
        samples.report(samples.result(), interrupted=True),
    ],
    ids=["empty", "skipped", "interrupted"],
)
def test_junit_is_not_green_when_the_run_is_not(report):
    assert ElementTree.fromstring(junit.render(report)).get("errors") == "1"


NAMES = [*((name, name) for name in samples.AWKWARD), (samples.CONTROLS, samples.CONTROLS_SPELLED)]


@pytest.mark.parametrize(("name", "shown"), NAMES)
def test_names_appear_as_typed_in_junit(name, shown):
    case = ElementTree.fromstring(junit.render(samples.named(name))).find(".//testcase")
    assert case.attrib == {"classname": shown, "name": f"{shown}::features::{shown}"}


@pytest.mark.parametrize(("name", "shown"), [*NAMES, ("```", "```"), ("a\\|b", "a\\|b")])
def test_names_appear_as_typed_in_markdown_and_only_as_code(name, shown):
    tokens = markdown_tokens(markdown.render(samples.named(name)))
    spans = [token.content for token in tokens if token.type == "code_inline"]
    assert spans[0].startswith(f"{shown} fails features")
    assert spans[1:5] == [shown, "features", "topk", shown]
    assert any(f"{shown} / {shown} / features" in t.content for t in tokens if t.type == "fence")
    prose = [t.content for t in tokens if t.type in ("text", "html_inline", "html_block")]
    assert not any(shown in text for text in prose)


def test_markdown_of_a_huge_run_fits_a_comment_and_keeps_its_ends():
    failures = [
        samples.failure(f"model{m}x", f"photo{i}", causes=(f"Cause {i}. " * 20,))
        for m in range(80)
        for i in range(5)
    ]
    text = markdown.render(samples.report(*failures))
    assert len(text.encode()) < 65_000
    assert "400 failed" in text
    assert "left out" in text
    assert markdown_tokens(text)[-1].content.startswith("vitcheck record")
