"""The gallery of images by models, as `templates/gallery.html` draws it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vitcheck.reports import colours, words
from vitcheck.results import Card, ModelInfo, Panel


@dataclass(frozen=True)
class Tile:
    """One model's view of one image."""

    id: str
    panel: Panel
    rgb: colours.Rgb | None
    size: str
    """Such as `22.1M parameters`; empty where it is not known."""
    card: Card | None = None
    """Its model's row of the scorecard, if there is one."""

    @property
    def scales(self) -> str:
        return " ".join(f"{s:.3g}" if math.isfinite(s) else "0" for s in self.panel.scales)


def build(
    panels: Iterable[Panel],
    models: Sequence[ModelInfo],
    *,
    lead: str | None = None,
    cards: Sequence[Card] = (),
) -> list[list[Tile]]:
    """A row of tiles for each image of each suite, in the colours of `lead` or the first."""
    sizes = {
        (model.suite, model.name): f"{words.parameters(model.parameters)} parameters"
        for model in models
        if model.parameters is not None
    }
    scored = {card.model: card for card in cards}
    rows: dict[tuple[str, str], list[Panel]] = {}
    for panel in panels:
        rows.setdefault((panel.suite, panel.image), []).append(panel)
    return [
        [
            Tile(
                f"t{y}-{x}",
                panel,
                rgb,
                sizes.get((panel.suite, panel.model), ""),
                scored.get(panel.model),
            )
            for x, (panel, rgb) in enumerate(zip(row, colours.maps(row, lead=lead), strict=True))
        ]
        for y, row in enumerate(rows.values())
    ]
