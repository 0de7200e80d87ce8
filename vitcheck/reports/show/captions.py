"""What `show` says of a model, worded alike in the terminal, the picture and the page."""

from __future__ import annotations

import math

from vitcheck.reports import words
from vitcheck.results.show import ArchitectureSummary, ModelInspection, ShowReport, TopK
from vitcheck.spec import size_text

CONFIDENT, LEANING = 0.8, 0.5
"""The top probability from which each word applies."""


def heading(showing: ShowReport) -> str:
    return f"{showing.image}, {showing.width} x {showing.height} px"


def size(sight: ModelInspection) -> str:
    count = sight.model.parameters
    counted = [] if count is None else [f"{words.parameters(count)} parameters"]
    return ", ".join([*counted, f"{size_text(sight.model.size, sight.model.width)} px"])


def input_title(sight: ModelInspection) -> str:
    route = sight.route
    if route.grid is None:
        return "input"
    patches = route.stem is not None and route.stem.cuts_patches
    return f"input, {_by(route.grid)} {'patches' if patches else 'output cells'}"


def map_title(sight: ModelInspection) -> str:
    title = f"PCA map, {sight.panel.rows} x {sight.panel.columns}"
    if sight.outliers is None:
        return title
    return f"{title}, {words.counted(len(sight.outliers), 'outlier')}"


def steps(sight: ModelInspection) -> list[tuple[str, str]]:
    """The way from pixels to outputs, as pairs of a stage and what happens there."""
    height, width = sight.panel.region
    whole = math.isclose(height * width, 1)
    part = "all of the image" if whole else f"the middle {width:.0%} x {height:.0%} of the image"
    found = [("input", f"{sight.recipe}; {part}"), *([] if sight.repeat else _inside(sight.route))]
    if sight.outliers is not None:
        places = words.listed(f"({row},{column})" for row, column in sight.outliers)
        said = f"{len(sight.outliers)} of high norm, at (row,column) {places}"
        found.append(("outliers", said if places else "none"))
    return found


def notes(sight: ModelInspection) -> list[str]:
    if not sight.repeat:
        return list(sight.model.notes)
    return [note.text for note in sight.model.note_details if note.reason == "image"]


def _inside(route: ArchitectureSummary) -> list[tuple[str, str]]:
    found = []
    stem = route.stem
    if stem and stem.cuts_patches:
        values = 3 * math.prod(stem.kernel)
        cut = f"{_by(stem.grid)} = {math.prod(stem.grid):,} patches of {values:,} values"
        projection = f"{stem.parameters:,} parameters in the patch projection"
        found += [
            ("patches", f"{cut} ({_by(stem.kernel)} px x 3)"),
            ("project", f"{values:,} values to {stem.width:,} features; {projection}"),
        ]
    elif stem:
        layer = f"a {_by(stem.kernel)} convolution with stride {stem.stride[0]}"
        gives = f"{_by(stem.grid)} places of {stem.width:,} features"
        found.append(
            ("stem", f"no patches: {layer} ({stem.parameters:,} parameters) gives {gives}")
        )
    if route.tokens:
        kinds = [k if k == "CLS" else words.counted(n, k) for k, n in route.special.items()]
        special = f" with {' and '.join(kinds)}" if kinds else ""
        found.append(("tokens", f"{route.tokens:,}{special}"))
    if route.blocks:
        found.append(("blocks", str(route.blocks)))
    outputs = []
    if route.features:
        outputs.append(f"{_by(route.features[:2])} grid of {route.features[2]:,} features")
    if route.classes:
        outputs.append(words.counted(route.classes, "class"))
    return [*found, ("output", "; ".join(outputs))]


def _by(sides: tuple[int, int]) -> str:
    return f"{sides[0]} x {sides[1]}"


def confidence(guesses: TopK) -> str:
    first = guesses.top[0].probability
    if guesses.sigmoid:
        return "Each label has its own probability (a sigmoid), so they need not add up to 100%."
    if first >= CONFIDENT:
        return f"Confident: one class holds {first:.1%}."
    rest = f"it takes {guesses.spread:,} classes to reach 90%"
    if first >= LEANING:
        return f"Leans to one class, at {first:.1%}; {rest}."
    return f"Spreads its guess: the first class holds only {first:.1%}, and {rest}."


def colour_note(showing: ShowReport) -> str | None:
    if sum(bool(sight.panel.rows) for sight in showing.sights) < 2:
        return None
    return (
        "The first map sets the colours. Each other is fitted to it where the two crops overlap, "
        "so a pale map shares little of its structure."
    )
