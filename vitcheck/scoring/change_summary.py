"""What changed between two models, or what one gets wrong, in at most three sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from vitcheck.results import Answer, ClassScore, Flips
from vitcheck.results.changes import Changes, Fate, ObjectCounts, ScoreChange
from vitcheck.text import counted, joined, listed

_FATES: dict[Fate, str] = {
    "missed": "missed",
    "misnamed": "misnamed",
    "misplaced": "badly placed",
    "unsure": "with a confidence under {:g}",
}
_MOST_NAMED = 3
_NOTABLE = 0.1
"""A smaller share of a class, or a lower AP, is not worth a place in the summary."""
_LEAST_FALL = 0.01


def sentences(changes: Changes) -> list[str]:
    """Objects, then confused classes, then scores. Each is left out if it has nothing to say."""
    objects = _objects(changes.objects, changes.basis) if changes.objects else ""
    return [sentence for sentence in (objects, _mixups(changes), _scores(changes)) if sentence]


def of_classifier(classes: Sequence[ClassScore], flips: Flips | None) -> list[str]:
    """Beside a reference: the images that flipped, what they are taken for, and the classes."""
    if flips is None or not flips.broken:
        return []
    found = [f"It lost {counted(len(flips.broken), 'image')} and gained {len(flips.fixed):,}."]
    falls = [(x.value - x.reference, x) for x in classes if x.value is not None and x.reference]
    parts = [
        f"{_named(each.name)} ({each.value:.2f}, from {each.reference:.2f})"
        for change, each in sorted(falls, key=lambda fall: fall[0])[:_MOST_NAMED]
        if change <= -_LEAST_FALL
    ]
    found += [f"Its recall fell most for {joined(parts)}."] if parts else []
    return [*found, taken_for(flips.broken)]


def taken_for(answers: Sequence[Answer]) -> str:
    pairs = Counter((each.label, each.said) for each in answers).most_common(_MOST_NAMED)
    parts = [f"{_named(true)} for {_named(said)} ({count:,})" for (true, said), count in pairs]
    return f"It now takes {joined(parts)}."


def fell(row: ScoreChange) -> bool:
    """Two copies that are nearly alike can differ clearly, and yet by too little to show."""
    return row.clearly_lower and row.change is not None and row.change.value <= -_LEAST_FALL


def _named(name: str) -> str:
    return f"class {name}" if name.isdigit() else name


def _objects(counts: ObjectCounts, basis: str) -> str:
    whole, alone = counted(counts.found_by_reference, "object"), basis == "alone"
    line = counts.confidence / 2 if basis == "unlabelled" else counts.confidence
    if alone:
        text = f"It finds {counts.found_by_reference - counts.lost:,} of {whole}"
    elif counts.found_by_reference:
        text = f"It lost {counts.lost:,} of {whole}"
    else:
        text = "It had no object to lose"
    fates = [f"{n:,} {_FATES[fate].format(line)}" for fate, n in counts.fates.items()]
    if len(fates) == 1 and counts.lost > 1 and not alone:
        fates = [f"all {_FATES[fate].format(line)}" for fate in counts.fates]
    text += f" ({joined(fates)})" if fates else ""
    more = "" if alone else " more"
    others = (
        (counts.gained, f"gained {counts.gained:,}"),
        (counts.invented, f"invents {counts.invented:,}{more}"),
        (counts.repeated, f"finds {counts.repeated:,}{more} twice"),
    )
    return joined([text, *(words for count, words in others if count > 0)]) + "."


def _mixups(changes: Changes) -> str:
    notable = [each for each in changes.mixups if each.share >= _NOTABLE and each.count > 1]
    mostly = {(each.true, each.predicted) for each in notable if each.share >= 0.5}
    pairs = [(each.true, each.predicted) for each in notable]
    swapped = [sorted(pair) for pair in pairs if {pair, pair[::-1]} <= mostly]
    if swapped:
        names = listed((" and ".join(pair) for pair in swapped), _MOST_NAMED)
        return f"The classes {names} are swapped."
    unit = "objects" if changes.kind == "boxes" else "pixels"
    more = "" if changes.basis == "alone" else "now "
    parts = [
        f"{x.share:.0%} of the {_named(x.true)} {unit} for {_named(x.predicted)}" for x in notable
    ]
    return f"It {more}takes {joined(parts[:_MOST_NAMED])}." if parts else ""


def _scores(changes: Changes) -> str:
    metric = "AP" if changes.kind == "boxes" else "IoU"
    if changes.basis == "unlabelled" and changes.objects:
        most = sorted((x for x in changes.classes if x.lost), key=lambda x: -x.lost)
        parts = [f"{_named(each.name)} ({each.lost:,})" for each in most[:_MOST_NAMED]]
        return (
            f"The objects lost most often are {joined(parts)}."
            if parts and len(changes.classes) > 1
            else ""
        )
    if changes.basis != "both":
        weak = [
            f"{_named(x.name)} ({x.new.value:.2f})" for x in changes.classes if x.new.value < 0.995
        ]
        against = "" if changes.basis == "alone" else " with the reference"
        several = weak and len(changes.classes) > 1
        return (
            f"Its {metric}{against} is lowest for {joined(weak[:_MOST_NAMED])}." if several else ""
        )
    parts = [_fall(each.name, each) for each in changes.classes if fell(each)]
    rest = len(parts) - _MOST_NAMED
    parts = parts[:_MOST_NAMED] + [counted(rest, "more class")] * (rest > 0)
    sizes = [each for each in changes.sizes if fell(each)]
    kept = [x for x in changes.sizes if not fell(x) and x.new.value >= _NOTABLE]
    if kept:  # a loss at every size that it could find says nothing of size
        parts += [_fall(f"{each.name} objects", each) for each in sizes]
    return f"Its {metric} clearly fell for {joined(parts)}." if parts else ""


def _fall(name: str, row: ScoreChange) -> str:
    assert row.reference
    return f"{_named(name)} ({row.new.value:.2f}, from {row.reference.value:.2f})"
