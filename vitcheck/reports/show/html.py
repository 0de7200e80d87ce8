"""`show` as one page that works offline."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.reports import colours
from vitcheck.reports.gallery import Tile
from vitcheck.reports.pages import render_template
from vitcheck.reports.show import captions, sections
from vitcheck.results.show import ModelInspection, ShowReport


def render(showing: Sequence[ShowReport]) -> bytes:
    found = [(each, _tiles(each, number)) for number, each in enumerate(sections(showing))]
    page = render_template("show.html", sections=found, captions=captions)
    return page.encode(errors="backslashreplace")


def _tiles(showing: ShowReport, number: int) -> list[tuple[ModelInspection, Tile]]:
    found = zip(showing.sights, colours.maps(showing.panels), strict=True)
    return [
        (sight, Tile(f"t{number}-{index}", sight.panel, rgb, captions.size(sight)))
        for index, (sight, rgb) in enumerate(found)
    ]
