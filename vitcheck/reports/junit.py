"""JUnit XML: a test suite for each suite, and a test case for each result."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from vitcheck.reports import summary, words
from vitcheck.reports.terminal import plain
from vitcheck.results import Report, Result

_TAGS = {
    "fail": "failure",
    "missing": "failure",
    "stale": "failure",
    "error": "error",
    "skip": "skipped",
}


def render(report: Report) -> str:
    root = Element("testsuites", name="vitcheck", time=f"{report.seconds:.3f}")
    headline = summary.headline(report)
    for section in summary.sections(report):
        suite = SubElement(root, "testsuite", name=words.printable(section.name))
        _properties(suite, report.environment)
        for result in section.results:
            _case(suite, result, counts=result.model not in report.earlier)
        SubElement(suite, "system-out").text = headline
    # Where no result shows that the run failed or has caveats, a CI page would be all green.
    failed = report.interrupted or not (report.ok or any(not r.ok for r in report.results))
    if failed or (summary.status(report) == "stale" and not report.counts["skip"]):
        suite = SubElement(root, "testsuite", name="vitcheck")
        case = SubElement(suite, "testcase", classname="vitcheck", name=report.command)
        SubElement(case, "error" if failed else "skipped", message=headline)
    for element in (root, *root):
        for count, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(count, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(suite: Element, result: Result, *, counts: bool) -> None:
    names = {"classname": result.suite, "name": result.id}
    case = SubElement(suite, "testcase", {k: words.printable(v) for k, v in names.items()})
    figures = {**result.metrics, **result.thresholds}
    _properties(case, {name: "null" if v is None else repr(v) for name, v in figures.items()})
    if tag := _TAGS.get(result.status):
        message = " ".join(words.lines(result.finding or result.message))
        said = SubElement(case, tag if counts else "skipped", type=result.status, message=message)
        said.text = plain(result)


def _properties(parent: Element, values: dict[str, str]) -> None:
    if values:
        holder = SubElement(parent, "properties")
        for name, value in values.items():
            SubElement(holder, "property", name=words.printable(name), value=words.printable(value))
