"""`show` as one page that works offline."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.reports import colours
from vitcheck.reports.gallery import Tile
from vitcheck.reports.pages import render_template
from vitcheck.reports.show import captions, sections
from vitcheck.results.show import ModelInspection, ShowReport


def render(reports: Sequence[ShowReport]) -> bytes:
    found = [(each, _tiles(each, number)) for number, each in enumerate(sections(reports))]
    page = render_template("show.html", sections=found, captions=captions)
    return page.encode(errors="backslashreplace")


def _tiles(report: ShowReport, number: int) -> list[tuple[ModelInspection, Tile]]:
    found = zip(report.inspections, colours.maps(report.panels), strict=True)
    return [
        (inspected, Tile(f"t{number}-{index}", inspected.panel, rgb, captions.size(inspected)))
        for index, (inspected, rgb) in enumerate(found)
    ]
