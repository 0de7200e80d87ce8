"""The one rule for a change from one model to another, on the same images.

It holds a model to its start, to a stored baseline, to an earlier release and to its original.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vitcheck.results import Reason
from vitcheck.scoring.finding import Finding
from vitcheck.scoring.metric import Metric
from vitcheck.scoring.paired import Mean

MAX_DROP, MAX_UNSEEN_DROP = 0.02, 0.2
FALSE_ALARMS = 0.005
"""The share of equal models that may fail, divided among the scores that are tested."""
MIN_IMAGES = 16
"""On fewer, two models can give the same answers by luck, and so leave no doubt."""


@dataclass(frozen=True)
class Change:
    """One score, before and after."""

    metric: Metric
    before: float
    lead: Mean
    """How much better it is now."""
    max_drop: float = MAX_DROP
    max_unseen_drop: float = MAX_UNSEEN_DROP

    def __str__(self) -> str:
        moved = self.metric.sign * self.lead.value
        return (
            f"{self.metric.title or self.metric.name} {self.before + moved:.3f}, from "
            f"{self.before:.3f} ({moved:+z.3f} ±{self.lead.half_width():.3f})"
        )


def judge(changes: Sequence[Change], whose: str, reason: Reason) -> Finding:
    """`whose` names the model before, and `reason` is that of a failure."""
    confidence = 1 - FALSE_ALARMS / len(changes)
    doubt = {each: each.lead.half_width(confidence) for each in changes}
    drop = {each: -each.lead.value for each in changes}
    open_drop = {each: drop[each] + doubt[each] for each in changes}
    clear = [each for each in changes if drop[each] > doubt[each]]
    figures = {
        "drop": max((drop[each] for each in clear), default=0),
        "unseen_drop": max(0, *open_drop.values()),
        "detectable_drop": max(max(each.max_drop, doubt[each]) for each in changes),
    }
    figures |= {f"{each.metric.name}_unseen_drop": max(0, open_drop[each]) for each in changes}
    images = min(each.lead.images for each in changes)

    if images < MIN_IMAGES:
        return too_few(images)
    if worse := [each for each in clear if drop[each] > each.max_drop]:
        return Finding("fail", reason, f"it is worse than {whose}: {_told(worse)}", figures=figures)
    if unsure := [each for each in changes if open_drop[each] > each.max_unseen_drop]:
        why = (
            f"these {images:,} images cannot rule out a drop of {open_drop[unsure[0]]:.2f} from "
            f"{whose}, and max_unseen_drop allows {unsure[0].max_unseen_drop:g}: "
            f"{_told(unsure)}; give more images"
        )
        return Finding("error", "too_few_images", why, figures=figures)

    lower = [each for each in changes if drop[each] > each.max_drop]
    if lower:
        word = "lower, but within chance of"
    elif clear:
        word = "lower, but within the margin of"
    else:
        word = "better than" if any(each.lead.exceeds() for each in changes) else "no worse than"
    text = (
        f"it is {word} {whose}: {_told(changes)}; the images leave open a drop of "
        f"{figures['unseen_drop']:.3f}"
    )
    caveat = f"it may be worse than {whose}: {_told(lower)}" if lower else None
    return Finding(text=text, caveat=caveat, figures=figures)


def too_few(images: int) -> Finding:
    why = (
        f"{images} images (copies count once) are too few to tell a worse model from chance; give "
        f"at least {MIN_IMAGES}, and 48 or more to see small drops"
    )
    return Finding("error", "too_few_images", why)


def _told(changes: Iterable[Change]) -> str:
    return "; ".join(map(str, changes))
