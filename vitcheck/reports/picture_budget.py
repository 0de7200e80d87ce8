"""How many pictures each result may show, so that a page stays small however many there are."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from vitcheck.results import Answer, Result
from vitcheck.results.changes import ComparedImage

BUDGET = 7_000_000
"""In bytes of the page. The rest of it then fits in 10 MB."""
MOST_OF_A_PASS, MOST_ANSWERS = 6, 120
_MARKUP, _BOX = 1000, 50


def _bytes(picture: ComparedImage | Answer) -> int:
    if isinstance(picture, Answer):
        return _MARKUP + len(picture.picture or b"") * 4 // 3
    files = len(picture.photo) + sum(len(m.classes) + len(m.wrong) for m in picture.masks.values())
    boxes = (*picture.objects, *(box for own in picture.detections.values() for box in own))
    return _MARKUP + files * 4 // 3 + sum(_BOX + len(box.label) for box in boxes)


def _pictures(result: Result) -> Sequence[ComparedImage | Answer]:
    if (evidence := result.evidence) is None:
        return ()
    if evidence.changes:
        return evidence.changes.pictures[: MOST_OF_A_PASS if result.ok else None]
    flipped = (*evidence.flips.broken, *evidence.flips.fixed) if evidence.flips else ()
    return (flipped or evidence.reclassified)[:MOST_ANSWERS]


def allot(results: Sequence[Result]) -> dict[tuple[str, str], int]:
    """By suite and id. The results take turns, and failures go first."""
    ordered = sorted(results, key=lambda result: result.ok)
    counts, room = {(result.suite, result.id): 0 for result in results}, BUDGET
    for turn in zip_longest(*map(_pictures, ordered)):
        for result, picture in zip(ordered, turn, strict=True):
            if picture is not None:
                if (room := room - _bytes(picture)) < 0:
                    return counts
                counts[result.suite, result.id] += 1
    return counts
