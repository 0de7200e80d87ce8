"""What one detector or segmenter gets wrong that another gets right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from vitcheck.metrics import average_precision
from vitcheck.metrics.average_precision import MIN_IOU, Flags
from vitcheck.metrics.box_scores import BoxScorer, MatchedImage
from vitcheck.metrics.jackknife import Estimate
from vitcheck.metrics.mask_scores import MaskScorer
from vitcheck.results.changes import (
    Changes,
    ComparedImage,
    Fate,
    Mixup,
    ObjectCounts,
    ScoreChange,
)

Scorer = TypeVar("Scorer", BoxScorer, MaskScorer)
Draw = Callable[[str, Scorer, Scorer | None], ComparedImage]
"""From an image's id, the new model and the reference."""

MOST_IMAGES, MOST_MIXUPS = 24, 20
NEAR_IOU = 0.1
"""A detection that overlaps an object this much was meant for it, as in TIDE (Bolya et al.)."""
LEAST_MIXUP = 0.01
"""A smaller share of a class's pixels is only a border that moved."""


def of_boxes(
    new: BoxScorer,
    reference: BoxScorer | None = None,
    *,
    labelled: bool = True,
    draw: Draw[BoxScorer] | None = None,
) -> Changes:
    """Over the images that both have. Both must have been given the same classes and confidence.

    Without labels, an object is lost only if nothing finds it at half the confidence: one that
    slips just under the line is no loss.
    """
    images = _shared(new, reference)
    if reference and not labelled:
        new, reference = new.against(reference), None
    found_from = new.confidence if labelled else new.confidence / 2
    fates, mixups = Counter[Fate](), Counter[tuple[int, int]]()
    had, lost, harm = Counter[int](), Counter[int](), dict[str, tuple[int, int]]()
    gained = invented = repeated = 0
    for image in images:
        own = _Mistakes.of(new.images[image], new.confidence, found_from)
        classes = new.images[image].truth.classes
        before = _Mistakes(~new.images[image].truth.ignored, {}, {}, 0, 0)
        if reference:
            before = _Mistakes.of(reference.images[image], new.confidence, found_from)
        gone = np.flatnonzero(before.found & ~own.found).tolist()
        had.update(classes[before.found].tolist())
        lost.update(classes[gone].tolist())
        fates.update(own.fates[box] for box in gone)
        mixups.update((int(classes[box]), own.named[box]) for box in gone if box in own.named)
        won = int((own.found & ~before.found).sum())
        more = own.invented - before.invented, own.repeated - before.repeated
        gained, invented, repeated = gained + won, invented + more[0], repeated + more[1]
        harm[image] = len(gone) + max(0, sum(more)), -won
    counts = ObjectCounts(
        confidence=new.confidence,
        found_by_reference=had.total(),
        lost=lost.total(),
        gained=gained,
        fates=dict(fates.most_common()),
        invented=invented,
        repeated=repeated,
    )
    worst = sorted((i for i in images if harm[i][0]), key=harm.__getitem__, reverse=True)
    lost_by_name = {new.names[number]: count for number, count in lost.items()}
    old_sizes = reference.by_size(images).items() if reference else None
    return Changes(
        kind="boxes",
        basis=_basis(reference, labelled),
        scores=_overall(new, reference, images) if labelled else (),
        classes=_by_class(new, reference, images, lost_by_name),
        sizes=tuple(_paired(new.by_size(images).items(), old_sizes)) if labelled else (),
        objects=counts,
        mixups=_mixups(mixups, had, new.names),
        worst_images=tuple(worst[:MOST_IMAGES]),
        pictures=_pictures(draw, worst, new, reference),
    )


def of_masks(
    new: MaskScorer,
    reference: MaskScorer | None = None,
    *,
    labelled: bool = True,
    draw: Draw[MaskScorer] | None = None,
) -> Changes:
    """Over the images that both have. Both must have been given the same classes."""
    images = _shared(new, reference)
    if reference and not labelled:
        new, reference = new.against(reference), None
    after = new.confusion(images)
    before = reference.confusion(images) if reference else np.diag(after.sum(1))
    rise, right = after - before, before.diagonal()
    np.fill_diagonal(rise, 0)
    # Pixels that only went from one wrong class to another were not lost.
    rise = np.minimum(rise, (right - after.diagonal())[:, None])
    mixups = Counter(
        {(a, b): int(rise[a, b]) for a, b in np.argwhere(rise > LEAST_MIXUP * right[:, None])}
    )
    harm = {
        i: new.images[i].wrong - (reference.images[i].wrong if reference else 0) for i in images
    }
    worst = sorted((i for i in images if harm[i] > 0), key=harm.__getitem__, reverse=True)
    return Changes(
        kind="masks",
        basis=_basis(reference, labelled),
        scores=_overall(new, reference, images) if labelled else (),
        classes=_by_class(new, reference, images, {}),
        mixups=_mixups(mixups, dict(enumerate(right.tolist())), new.names),
        worst_images=tuple(worst[:MOST_IMAGES]),
        pictures=_pictures(draw, worst, new, reference),
    )


def lost_and_gained(new: Mapping[str, str], old: Mapping[str, str]) -> tuple[int, int]:
    """From two of `BoxScorer.found_objects`, on the images with as many objects in both."""
    pairs = Counter(
        pair
        for image, found in new.items()
        if len(old.get(image, "")) == len(found)
        for pair in zip(old.get(image, ""), found, strict=True)
    )
    return pairs["1", "0"], pairs["0", "1"]


@dataclass(frozen=True)
class _Mistakes:
    """One model's, in one image."""

    found: Flags
    fates: dict[int, Fate]
    """Of each true box that is not found."""
    named: dict[int, int]
    """The class that each misnamed one is given."""
    invented: int
    repeated: int

    @classmethod
    def of(cls, image: MatchedImage, confidence: float, found_from: float) -> _Mistakes:
        sure, truth, found = image.detections(confidence), image.truth, image.found(found_from)
        wrong = image.mistakes[: len(sure.classes)]
        overlaps = average_precision.overlaps_of(sure, truth)[wrong] * ~truth.crowd
        classes = sure.classes[wrong]
        same = classes[:, None] == truth.classes
        repeats = ((overlaps >= MIN_IOU) & same & found).any(1)
        open_boxes = ~found & ~truth.ignored
        misnamed = (overlaps >= MIN_IOU) & ~same & open_boxes
        misplaced = (overlaps >= NEAR_IOU) & same & open_boxes & ~repeats[:, None]
        misplaced &= ~misnamed.any(1, keepdims=True)
        fates, named = dict[int, Fate](), dict[int, int]()
        for box in np.flatnonzero(open_boxes).tolist():
            if misnamed[:, box].any():
                fates[box], named[box] = "misnamed", int(classes[misnamed[:, box].argmax()])
            elif misplaced[:, box].any():
                fates[box] = "misplaced"
            else:
                fates[box] = "unsure" if image.outcomes.found_with[box] >= 0 else "missed"
        spare = repeats | ~((overlaps >= NEAR_IOU) & open_boxes).any(1)
        on_found = ((overlaps >= MIN_IOU) & found).any(1)
        return cls(
            found, fates, named, int((spare & ~on_found).sum()), int((spare & on_found).sum())
        )


def _shared(new: Scorer, reference: Scorer | None) -> list[str]:
    assert not reference or new.names == reference.names
    return [image for image in new.images if not reference or image in reference.images]


def _basis(reference: object, labelled: bool) -> Literal["both", "alone", "unlabelled"]:
    return "unlabelled" if not labelled else "both" if reference else "alone"


def _paired(
    new: Iterable[tuple[str, Estimate]],
    reference: Iterable[tuple[str, Estimate]] | None = None,
    lost: Mapping[str, int] | None = None,
) -> Iterator[ScoreChange]:
    """The truth alone decides what has a score, so both name the same ones in the same order."""
    olds = iter(reference or ())
    for name, own in new:
        _, old = next(olds, (name, None))
        yield ScoreChange(
            name=name,
            new=own.score(),
            reference=old.score() if old else None,
            change=(own - old).score(lowest=-1) if old else None,
            lost=(lost or {}).get(name, 0),
        )


def _overall(new: Scorer, reference: Scorer | None, images: list[str]) -> tuple[ScoreChange, ...]:
    olds = reference.estimates(images).items() if reference else None
    return tuple(_paired(new.estimates(images).items(), olds))


def _by_class(
    new: Scorer, reference: Scorer | None, images: list[str], lost: Mapping[str, int]
) -> tuple[ScoreChange, ...]:
    rows = _paired(new.by_class(images), reference.by_class(images) if reference else None, lost)
    return tuple(sorted(rows, key=lambda x: (not x.clearly_lower, (x.change or x.new).value)))


def _mixups(
    counts: Counter[tuple[int, int]], right: Mapping[int, int], names: Sequence[str]
) -> tuple[Mixup, ...]:
    return tuple(
        Mixup(true=names[true], predicted=names[said], count=count, share=count / right[true])
        for (true, said), count in counts.most_common(MOST_MIXUPS)
    )


def _pictures(
    draw: Draw[Scorer] | None, worst: Sequence[str], new: Scorer, reference: Scorer | None
) -> tuple[ComparedImage, ...]:
    return tuple(draw(image, new, reference) for image in worst[:MOST_IMAGES]) if draw else ()
