"""Classifiers on frozen image embeddings: weighted k-NN and a linear probe."""

from __future__ import annotations

import math

import numpy as np

from vitcheck.lazy import torch
from vitcheck.metrics import logistic
from vitcheck.metrics.basics import unit

FOLDS = 5
C_VALUES = (0.001, 0.01, 0.1, 1.0, 10.0)
"""The inverse strengths of the L2 penalty that the probe chooses from."""
_QUERIES_AT_ONCE = 256


def knn_predictions(
    known: torch.Tensor,
    classes: torch.Tensor,
    k: int,
    queries: torch.Tensor | None = None,
    groups: torch.Tensor | None = None,
) -> torch.Tensor:
    """The class that each query's k nearest known rows vote for: `(M, D), (M,), (Q, D) -> (Q,)`.

    Without queries, each known row is one, and the rows with its number in `groups` `(M,)` do not
    vote on it. Votes are weighted by `exp(cosine / 0.07)`, as in DINO (arXiv 2104.14294).
    """
    bank, count = unit(known), int(classes.max()) + 1
    asked = bank if queries is None else unit(queries)
    groups = torch.arange(len(bank), device=bank.device) if groups is None else groups
    predicted = classes.new_empty(len(asked))
    for rows in torch.arange(len(asked), device=bank.device).split(_QUERIES_AT_ONCE):
        cosines = asked[rows] @ bank.T
        if queries is None:
            cosines.masked_fill_(groups[rows, None] == groups, -torch.inf)
        cosines, nearest = cosines.topk(min(k, len(bank)))
        votes = bank.new_zeros(len(rows), count)
        predicted[rows] = votes.scatter_add(1, classes[nearest], (cosines / 0.07).exp()).argmax(1)
    return predicted


def linear_predictions(
    train: torch.Tensor,
    classes: torch.Tensor,
    queries: torch.Tensor | None = None,
    groups: torch.Tensor | None = None,
) -> tuple[torch.Tensor, list[float]]:
    """Logistic regression on standardised features: each query's class, and the `C` of each fit.

    `C` has the lowest cross-validated log loss on the training rows. Without queries, each fold of
    those is predicted from the others, which alone choose its `C`. Rows with one number in
    `groups` `(M,)` stay in one fold.
    """
    groups = torch.arange(len(train), device=train.device) if groups is None else groups
    if queries is not None:
        best = _best_c(train, classes, groups)
        everything, c = train.new_ones(1, len(train)), train.new_tensor([[best]])
        logs = logistic.log_probabilities(train, classes, everything, c, queries)
        return logs[0, 0].argmax(1), [best]
    held = folds(classes, groups)
    chosen = [_best_c(train[~rows], classes[~rows], groups[~rows]) for rows in held]
    c = train.new_tensor(chosen)[:, None]
    guesses = logistic.log_probabilities(train, classes, ~held, c, train)[:, 0].argmax(2)
    return (guesses * held).sum(0).where(held.any(0), -1), chosen


def _best_c(train: torch.Tensor, classes: torch.Tensor, groups: torch.Tensor) -> float:
    held = folds(classes, groups)
    if not len(held):
        return 1.0
    c = train.new_tensor(C_VALUES).expand(len(held), -1)
    logs = logistic.log_probabilities(train, classes, ~held, c, train)
    right = logs.take_along_dim(classes[None, None, :, None], 3)[..., 0].clamp_min(math.log(1e-12))
    return C_VALUES[int((right * held[:, None]).sum((0, 2)).argmax())]


def folds(classes: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
    """`(F, M)`: the rows that each fold holds out.

    Each class's groups are dealt out in turn, but a class's only group never is. A group of
    several classes goes by that of its first row.
    """
    _, first, group_of = np.unique(groups.cpu().numpy(), return_index=True, return_inverse=True)
    own = classes.cpu().numpy()[first]
    fold = own.argsort(kind="stable").argsort() % FOLDS
    labels, holders = np.unique(np.stack([classes.cpu().numpy(), group_of]), axis=1)
    fold[holders[np.bincount(labels)[labels] == 1]] = -1
    held = fold[group_of] == np.unique(fold[fold >= 0])[:, None]
    return torch.from_numpy(held).to(classes.device)
