"""`show` as one page that works offline."""

from __future__ import annotations

from vitcheck.core.show_results import ShowReport
from vitcheck.reports import colours
from vitcheck.reports.gallery import Tile
from vitcheck.reports.pages import render_template
from vitcheck.reports.show import captions


def render(showing: ShowReport) -> bytes:
    found = zip(showing.sights, colours.maps(showing.panels), strict=True)
    tiles = [
        (sight, Tile(f"t{index}", sight.panel, rgb, captions.size(sight)))
        for index, (sight, rgb) in enumerate(found)
    ]
    page = render_template("show.html", showing=showing, tiles=tiles, captions=captions)
    return page.encode(errors="backslashreplace")
