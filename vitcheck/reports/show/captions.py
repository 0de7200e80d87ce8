"""What `show` says of a model, worded alike in the terminal, the picture and the page."""

from __future__ import annotations

import math

from vitcheck.reports import words
from vitcheck.results.show import ArchitectureSummary, ModelInspection, ShowReport, TopK
from vitcheck.spec.recipe import size_text

CONFIDENT, LEANING = 0.8, 0.5
"""The top probability from which each word applies."""


def heading(report: ShowReport) -> str:
    return f"{report.image}, {report.width} x {report.height} px"


def size(inspected: ModelInspection) -> str:
    count = inspected.model.parameters
    counted = [] if count is None else [f"{words.parameters(count)} parameters"]
    return ", ".join([*counted, f"{size_text(inspected.model.size, inspected.model.width)} px"])


def input_title(inspected: ModelInspection) -> str:
    architecture = inspected.architecture
    if architecture.grid is None:
        return "input"
    patches = architecture.stem is not None and architecture.stem.cuts_patches
    return f"input, {_dimensions(architecture.grid)} {'patches' if patches else 'output cells'}"


def map_title(inspected: ModelInspection) -> str:
    title = f"PCA map, {inspected.panel.rows} x {inspected.panel.columns}"
    if inspected.outliers is None:
        return title
    return f"{title}, {words.counted(len(inspected.outliers), 'outlier')}"


def steps(inspected: ModelInspection) -> list[tuple[str, str]]:
    """The way from pixels to outputs, as pairs of a stage and what happens there."""
    height, width = inspected.panel.region
    whole = math.isclose(height * width, 1)
    part = "all of the image" if whole else f"the middle {width:.0%} x {height:.0%} of the image"
    found = [
        ("input", f"{inspected.recipe}; {part}"),
        *([] if inspected.repeat else _layer_steps(inspected.architecture)),
    ]
    if inspected.outliers is not None:
        places = words.listed(f"({row},{column})" for row, column in inspected.outliers)
        said = f"{len(inspected.outliers)} of high norm, at (row,column) {places}"
        found.append(("outliers", said if places else "none"))
    return found


def notes(inspected: ModelInspection) -> list[str]:
    if not inspected.repeat:
        return list(inspected.model.notes)
    return [note.text for note in inspected.model.note_details if note.reason == "image"]


def _layer_steps(architecture: ArchitectureSummary) -> list[tuple[str, str]]:
    found = []
    stem = architecture.stem
    if stem and stem.cuts_patches:
        values = 3 * math.prod(stem.kernel)
        cut = f"{_dimensions(stem.grid)} = {math.prod(stem.grid):,} patches of {values:,} values"
        projection = f"{stem.parameters:,} parameters in the patch projection"
        found += [
            ("patches", f"{cut} ({_dimensions(stem.kernel)} px x 3)"),
            ("project", f"{values:,} values to {stem.width:,} features; {projection}"),
        ]
    elif stem:
        layer = f"a {_dimensions(stem.kernel)} convolution with stride {stem.stride[0]}"
        gives = f"{_dimensions(stem.grid)} places of {stem.width:,} features"
        found.append(
            ("stem", f"no patches: {layer} ({stem.parameters:,} parameters) gives {gives}")
        )
    if architecture.tokens:
        kinds = [k if k == "CLS" else words.counted(n, k) for k, n in architecture.special.items()]
        special = f" with {' and '.join(kinds)}" if kinds else ""
        found.append(("tokens", f"{architecture.tokens:,}{special}"))
    if architecture.blocks:
        found.append(("blocks", str(architecture.blocks)))
    outputs = []
    if architecture.features:
        rows, columns, width = architecture.features
        outputs.append(f"{rows} x {columns} grid of {width:,} features")
    if architecture.classes:
        outputs.append(words.counted(architecture.classes, "class"))
    return [*found, ("output", "; ".join(outputs))]


def _dimensions(sides: tuple[int, int]) -> str:
    return f"{sides[0]} x {sides[1]}"


def confidence(top_k: TopK) -> str:
    first = top_k.top[0].probability
    if top_k.sigmoid:
        return "Each label has its own probability (a sigmoid), so they need not add up to 100%."
    if first >= CONFIDENT:
        return f"Confident: one class holds {first:.1%}."
    rest = f"it takes {top_k.spread:,} classes to reach 90%"
    if first >= LEANING:
        return f"Leans to one class, at {first:.1%}; {rest}."
    return f"Spreads its guess: the first class holds only {first:.1%}, and {rest}."


def colour_note(report: ShowReport) -> str | None:
    if sum(bool(inspected.panel.rows) for inspected in report.inspections) < 2:
        return None
    return (
        "The first map sets the colours. Each other is fitted to it where the two crops overlap, "
        "so a pale map shares little of its structure."
    )
