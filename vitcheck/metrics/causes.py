"""Why a model's answers are not its original's, where the answers alone show it.

A cause is named only if undoing it brings the answers back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from vitcheck.inference.predictions import (
    CONFIDENCE,
    ClassMap,
    Objects,
    Prediction,
    Probabilities,
)
from vitcheck.metrics.agreement import AgreementCounter, ClassNumbers
from vitcheck.metrics.object_pairs import pair
from vitcheck.text import counted, listed

_MOST_OBJECTS = 100
_Answers = Sequence[Prediction]


@dataclass(frozen=True)
class Original:
    """The answers that a copy should give on some photos, and how the two are compared."""

    answers: _Answers
    names: Mapping[int, str]
    confidence: float = CONFIDENCE

    def agreement(self, answers: _Answers, names: Mapping[int, str], threshold: float) -> float:
        counter = AgreementCounter(
            self.names, names, confidence=self.confidence, threshold=threshold
        )
        for number, both in enumerate(zip(self.answers, answers, strict=True)):
            counter.add(str(number), *both)
        return counter.result().score.value


def explains(before: float, after: float) -> bool:
    """Whether a trial won back most of the lost agreement, and left the answers much alike."""
    return after >= max(0.7, before + 0.03, (1 + before) / 2)


@dataclass(frozen=True)
class Explanation:
    sentences: tuple[str, ...] = ()
    """Each gives a cause with its cure."""
    reached: float = 0
    """The agreement with those causes undone; 0 if that could not be tried."""


def from_answers(
    original: Original, answers: _Answers, names: Mapping[int, str], threshold: float = 0
) -> Explanation:
    """`answers`, `names` and `threshold` are the other model's."""
    if all(isinstance(each, Objects) and not len(each) for each in answers):
        return Explanation()  # that it finds nothing is the verdict, and no cause
    if collapse := _collapse(original, answers, threshold):
        return Explanation((collapse,))
    before = original.agreement(answers, names, threshold)
    trials = [*_other_orders(original, answers, names), *_other_scales(original, answers)]
    scored = [(original.agreement(undone, names, threshold), text) for text, undone in trials]
    after, text = max(scored, default=(0, ""))
    return Explanation((text,), after) if explains(before, after) else Explanation()


def _confidences(answers: _Answers) -> NDArray[np.float32]:
    """Of the objects, or of each image's top class."""
    parts = [each.confidences for each in answers if isinstance(each, Objects)]
    parts += [each.values.max(keepdims=True) for each in answers if isinstance(each, Probabilities)]
    return np.concatenate([np.zeros(0, np.float32), *parts])


def _collapse(original: Original, answers: _Answers, threshold: float) -> str | None:
    wanted, given = _confidences(original.answers), _confidences(answers)
    if not np.isfinite(given).all():
        return "Its confidences are not finite. Look for an overflow, and keep that layer in fp32."
    wanted = wanted[wanted >= max(original.confidence, threshold)]
    values = len(np.unique(given))
    if 0 < 4 * values <= min(len(given), len(np.unique(wanted)), 32):
        return (
            f"Its confidences take only {counted(values, 'value')}. "
            "Keep the layers that compute them in float."
        )
    return None


def _confident(objects: Objects) -> Objects:
    return objects.take(np.arange(min(len(objects), _MOST_OBJECTS)))


def _same_things(
    original: Prediction, other: Prediction, confidence: float
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """The classes that each gives to the same objects, pixels or image."""
    if isinstance(original, Objects) and isinstance(other, Objects):
        original, other = original.take(original.confidences >= confidence), _confident(other)
        rows, columns = pair(original, other, any_class=True)
        return original.classes[rows], other.classes[columns]
    if isinstance(original, ClassMap) and isinstance(other, ClassMap):
        return original.classes[::4, ::4].ravel(), other.classes[::4, ::4].ravel()
    assert isinstance(original, Probabilities) and isinstance(other, Probabilities)
    # Some order fits any few answers among many classes, so the probabilities must match too.
    first, second = (np.sort(each.values)[-2:] for each in (original, other))
    count = int(np.abs(first - second).max() <= 0.1 * first[-1])
    return np.full(count, original.values.argmax()), np.full(count, other.values.argmax())


def _other_orders(
    original: Original, answers: _Answers, names: Mapping[int, str]
) -> Iterator[tuple[str, _Answers]]:
    from scipy.optimize import linear_sum_assignment

    both = zip(original.answers, answers, strict=True)
    wanted, given = np.hstack([_same_things(*each, original.confidence) for each in both])
    numbers = ClassNumbers(original.names, names)
    (rows, row_of), (columns, column_of) = (
        np.unique(each, return_inverse=True) for each in (given, wanted)
    )
    counts = np.zeros((len(rows), len(columns)))
    np.add.at(counts, (row_of, column_of), 1)
    meant = {
        int(rows[row]): int(columns[column])
        for row, column in zip(*linear_sum_assignment(counts, maximize=True), strict=True)
        if 2 * counts[row, column] > max(counts[row].sum(), counts[:, column].sum())
    }
    own = np.array(sorted({*names, *rows.tolist()}), np.int64)
    taken_for = dict(zip(own.tolist(), numbers.of(own).tolist(), strict=True))
    number_of = {theirs: its for its, theirs in taken_for.items()}
    wrong = {k: right for k, right in meant.items() if taken_for[k] != right and right in number_of}
    if not wrong:
        return

    def name(number: int) -> str:
        return numbers.name(number).partition(",")[0]  # ImageNet's list their synonyms

    mistakes = listed(f"{name(taken_for[k])} for {name(right)}" for k, right in wrong.items())
    moves = {k: number_of[right] for k, right in wrong.items()}
    yield (
        f"Its classes are in another order: it says {mistakes}. "
        "Give it the list of classes that it was trained with.",
        [_renumbered(answer, moves) for answer in answers],
    )


def _renumbered(answer: Prediction, moves: Mapping[int, int]) -> Prediction:
    if isinstance(answer, Probabilities):
        values = answer.values.copy()
        values[[*moves]] = values.min()
        values[[*moves.values()]] = answer.values[[*moves]]
        return Probabilities(values)
    classes = answer.classes.astype(np.int64)
    for old, new in moves.items():
        classes[answer.classes == old] = new
    return replace(answer, classes=classes)


def _other_scales(original: Original, answers: _Answers) -> Iterator[tuple[str, _Answers]]:
    from scipy.special import expit, logit

    found = [each for each in answers if isinstance(each, Objects)]
    wanted = [each for each in original.answers if isinstance(each, Objects)]
    if not found:
        return

    def undone(change: Callable[[NDArray[np.float32]], NDArray[np.float32]]) -> _Answers:
        return [replace(each, confidences=change(each.confidences)) for each in found]

    ratios: list[float] = []
    for first, second in zip(wanted, found, strict=True):
        first, second = first.take(first.confidences >= original.confidence), _confident(second)
        rows, columns = pair(first, second, any_class=True)
        ratios += (second.confidences[columns] / first.confidences[rows]).tolist()
    if not ratios:
        return
    if (ratio := float(np.median(ratios))) > 0 and not 0.9 < ratio < 1.1:
        yield (
            f"Its confidences are about {round(ratio, 2):g} times the original's. "
            f"Correct their scale, or set its threshold to {ratio * original.confidence:.3g}.",
            undone(lambda values: values / np.float32(ratio)),
        )
    given = _confidences(found)
    if given.min() >= 0.5 and given.max() <= expit(1.001):
        yield "Its confidences went through a sigmoid twice. Remove one.", undone(logit)
    if given.max() > 1:
        yield "Its confidences are logits. Put them through a sigmoid.", undone(expit)
