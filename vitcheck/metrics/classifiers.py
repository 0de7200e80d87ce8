"""Classifiers on frozen image embeddings: weighted k-NN and a linear probe."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vitcheck.lazy import torch
from vitcheck.metrics.basics import unit

Features: TypeAlias = NDArray[np.float64]
Classes: TypeAlias = NDArray[np.int64]

FOLDS = 5
C_VALUES = (0.001, 0.01, 0.1, 1.0, 10.0)
"""The inverse strengths of the L2 penalty that the probe chooses from."""
_QUERIES_AT_ONCE = 256


def knn_predictions(
    known: torch.Tensor, classes: torch.Tensor, k: int, queries: torch.Tensor | None = None
) -> torch.Tensor:
    """The class that each query's k nearest known rows vote for: `(M, D), (M,), (Q, D) -> (Q,)`.

    Without queries, each known row is one, and is left out of its own vote. Votes are weighted by
    `exp(cosine / 0.07)`, as in DINO (Caron et al., arXiv 2104.14294).
    """
    bank, count = unit(known), int(classes.max()) + 1
    asked = bank if queries is None else unit(queries)
    predicted = classes.new_empty(len(asked))
    for rows in torch.arange(len(asked), device=bank.device).split(_QUERIES_AT_ONCE):
        cosines = asked[rows] @ bank.T
        if queries is None:
            cosines.scatter_(1, rows[:, None], -2)
        cosines, nearest = cosines.topk(min(k, len(bank) - (queries is None)))
        votes = bank.new_zeros(len(rows), count)
        predicted[rows] = votes.scatter_add(1, classes[nearest], (cosines / 0.07).exp()).argmax(1)
    return predicted


def linear_predictions(
    known: Features, classes: Classes, queries: Features | None = None
) -> tuple[Classes, list[float]]:
    """Logistic regression on standardised features: each query's class, and the `C` of each fit.

    `C` has the lowest cross-validated log loss on the known rows. Without queries, each fold of
    the known rows is predicted from the others, which alone choose its `C`.
    """
    if queries is None:
        predicted, chosen = np.empty_like(classes), []
        for held in _folds(classes):
            predicted[held], used = linear_predictions(known[~held], classes[~held], known[held])
            chosen += used
        return predicted, chosen
    losses, folds = np.zeros(len(C_VALUES)), list(_folds(classes))
    for held in folds:
        for index, probe in enumerate(_fits(known[~held], classes[~held], C_VALUES)):
            right = probe.predict_proba(known[held])[np.arange(held.sum()), classes[held]]
            losses[index] -= np.log(right.clip(1e-12)).sum()
    best = C_VALUES[int(losses.argmin())] if folds else 1.0
    (probe,) = _fits(known, classes, [best])
    return probe.predict(queries), [best]


def _folds(classes: Classes) -> Iterator[NDArray[np.bool_]]:
    """The rows that each fold holds out. Each class is dealt out in turn; a lone row never is."""
    fold = classes.argsort(kind="stable").argsort() % FOLDS
    fold[np.bincount(classes)[classes] == 1] = -1
    return (fold == index for index in range(FOLDS) if index in fold)


def _fits(features: Features, classes: Classes, values: Sequence[float]) -> Iterator[Any]:
    """A fitted scikit-learn pipeline for each `C`, each starting from the one before."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    regression = LogisticRegression(max_iter=1000, warm_start=True)
    probe = make_pipeline(StandardScaler(), regression)
    for value in values:
        regression.C = value
        with warnings.catch_warnings():
            # Of few images in a class, or slow convergence: the accuracy shows any harm.
            warnings.simplefilter("ignore", UserWarning)
            probe.fit(features, classes)
        yield probe
