"""Several labels an image: a linear probe for each, and its mean average precision."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from vitcheck.metrics import task_scores
from vitcheck.metrics.classifiers import FOLDS
from vitcheck.metrics.task_scores import Classes, TaskScore, Values

Truth: TypeAlias = NDArray[np.bool_]
PENALTIES = (1.0, 10.0, 100.0, 1000.0, 10_000.0)


def predictions(train: Values, truth: Truth, queries: Values) -> Values:
    """Ridge regression on standardised features: `(M, D), (M, K), (Q, D) -> (Q, K)`.

    The penalty has the lowest leave-one-out error. The intercept is left off: it is lowest in the
    fold that holds out most of a label's images, which would count against those.
    """
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import StandardScaler

    if len(train) < 2:
        return np.zeros((len(queries), truth.shape[1]))
    scaler = StandardScaler().fit(train)
    probe = RidgeCV(PENALTIES).fit(scaler.transform(train), truth.astype(float))
    scores: Values = scaler.transform(queries) @ np.atleast_2d(probe.coef_).T
    return scores


def cross_validated(features: Values, truth: Truth, groups: Classes) -> Values:
    """Each fold from the others. Whole groups are dealt out in turn, sorted by their labels."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    rarest_last = truth[first].T[np.argsort(-truth.sum(0), kind="stable")]
    fold = (np.lexsort(rarest_last).argsort() % FOLDS)[group_of]
    scores = np.zeros(truth.shape)
    for held in fold == np.unique(fold)[:, None]:
        scores[held] = predictions(features[~held], truth[~held], features[held])
    return scores


def mean_average_precision(truth: Truth, scores: Values) -> TaskScore:
    """scikit-learn's, over the labels that occur. An image's value is its jackknife pseudo-value.

    Chance is the labels' mean frequency, which one score for every image gets.
    """
    present, count = truth.any(0), len(truth)
    found = [_precisions(truth[:, label], scores[:, label]) for label in np.flatnonzero(present)]
    per_class = np.full(truth.shape[1], np.nan)
    per_class[present] = [whole for whole, _ in found]
    without = np.mean([each for _, each in found], 0)
    per_image = per_class[present].mean() + (count - 1) * (without.mean() - without)
    overall = task_scores.mean({str(i): v for i, v in enumerate(per_image.tolist())}, hits=False)
    confusion = np.zeros((truth.shape[1], truth.shape[1]), np.int64)
    return TaskScore(overall, per_image, per_class, confusion, float(truth[:, present].mean()))


def _precisions(truth: Truth, scores: Values) -> tuple[float, Values]:
    """One label's average precision, and what it would be without each image in turn."""
    _, level = np.unique(-scores, return_inverse=True)  # tied images are taken together
    gained = np.bincount(level, truth)
    hits, taken = gained.cumsum(), np.bincount(level).cumsum()
    terms, fewer, total = gained * hits / taken, np.maximum(taken - 1, 1), hits[-1]
    whole = float(terms.sum() / total)

    def from_here(values: Values) -> Values:
        return values[::-1].cumsum()[::-1]

    above = terms.cumsum() - terms
    no_miss = (above + from_here(gained * hits / fewer)) / total
    if total == 1:
        return whole, np.where(truth, whole, no_miss[level])
    no_hit = (above + from_here(gained * (hits - 1) / fewer) - (hits - 1) / fewer) / (total - 1)
    return whole, np.where(truth, no_hit[level], no_miss[level])
