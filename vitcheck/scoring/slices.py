"""A score for each value of an attribute, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vitcheck.results import Slice
from vitcheck.text import counted, listed

_SHOWN = 12


def sentences(slices: Sequence[Slice], title: str) -> Iterator[str]:
    def loss(each: Slice) -> float:
        return each.loss.value if each.loss else 1 - each.score.value

    # A few images can lose much by chance, so the worst is the one that surely loses most.
    def sure_loss(each: Slice) -> float:
        return (each.loss.low or 0) if each.loss else 1 - (each.score.high or 1)

    ordered = sorted(slices, key=lambda each: (max(sure_loss(each), 0), loss(each)), reverse=True)
    worst = ordered[0]
    told = (f"{each.value} {each.score} on {counted(each.images, 'image')}" for each in ordered)
    yield f"By {worst.column}, the {title} is: {listed(told, _SHOWN)}."
    name = f"{worst.column} {worst.value}"
    other, who = worst.teacher or worst.original, "teacher" if worst.teacher else "reference"
    if not (other and worst.loss):
        yield f"It is weakest on {name}."
    elif worst.loss.value <= 0:
        yield f"It is below the {who} for no {worst.column}."
    else:
        doubt = "" if sure_loss(worst) > 0 else ", which may be chance"
        yield (
            f"It loses most on {name}: {worst.score.value:.3f}, where the {who} scores "
            f"{other.value:.3f}{doubt}."
        )
