"""Many logistic regressions at once, with scikit-learn's objective, on the features' device."""

from __future__ import annotations

from collections import deque

from vitcheck.lazy import torch
from vitcheck.metrics.basics import solvable

TOLERANCE = 1e-4
"""On the gradient of the mean loss, as in scikit-learn."""
MAX_STEPS = 300
_MEMORY = 6
_MOST_WEIGHTS = 1 << 20
"""Fitted together. More would only cost memory."""


def log_probabilities(
    train: torch.Tensor,
    classes: torch.Tensor,
    used: torch.Tensor,
    c: torch.Tensor,
    queries: torch.Tensor,
) -> torch.Tensor:
    """Fit each subset of rows `used` `(F, M)` at each of its `c` `(F, G)`, for the `queries`.

    `(M, D), (M,), ..., (Q, D) -> (F, G, Q, K)`. Each subset standardises the features for itself.
    """
    count = int(classes.max()) + 1
    at_once = max(1, _MOST_WEIGHTS // (c.shape[1] * min(train.shape) * count))
    parts = []
    for rows, values in zip(used.float().split(at_once), c.split(at_once), strict=True):
        x, asked, variances = _on_principal_axes(train, rows, queries)
        truth = torch.nn.functional.one_hot(classes, count) * rows[..., None]
        present = truth.any(1)
        # For two classes scikit-learn fits one row of weights, which doubles their penalty.
        penalty = (1 + (present.sum(1, keepdim=True) == 2)) / values
        absent = -1e4 * (~present)[:, None, :, None]
        weights = _minimise(x, truth.mT[:, None], absent, penalty, variances)
        parts.append((_logits(weights, asked) + absent).log_softmax(2).mT)
    return torch.cat(parts)


def _on_principal_axes(
    train: torch.Tensor, rows: torch.Tensor, queries: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Standardised and rotated, with a last column of ones: `(F, M, R), (F, Q, R), (F, R)`.

    A rotation leaves the penalty as it is, and makes the loss's curvature nearly diagonal.
    """
    share = (rows / rows.sum(1, keepdim=True))[:, None]
    mean = share @ train
    spread = (share @ (train - mean).square()).sqrt()
    spread = spread.where(spread > 1e-6 * mean.abs(), 1)  # a constant feature
    x, asked = (train - mean) / spread * rows[..., None], (queries - mean) / spread
    if x.shape[1] < x.shape[2]:
        values, left = _eigen(x @ x.mT)
        real = values > 1e-6 * values[:, -1:]
        axes = x.mT @ (left * (real / values.clamp_min(1e-12).sqrt())[:, None])
    else:
        values, axes = _eigen(x.mT @ x)
    pad = torch.nn.functional.pad
    variances = torch.cat([values.clamp_min(0), rows.sum(1, keepdim=True)], 1)
    return pad(x @ axes, (0, 1), value=1), pad(asked @ axes, (0, 1), value=1), variances


def _eigen(matrices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, vectors = torch.linalg.eigh(solvable(matrices))
    return values.to(matrices.device), vectors.to(matrices.device)


def _logits(weights: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """`(F, G, K, R), (F, M, R) -> (F, G, K, M)`."""
    return (weights.flatten(1, 2) @ x.mT).view(*weights.shape[:3], -1)


def _dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * b).sum((2, 3), keepdim=True)


def _minimise(
    x: torch.Tensor,
    truth: torch.Tensor,
    absent: torch.Tensor,
    penalty: torch.Tensor,
    variances: torch.Tensor,
) -> torch.Tensor:
    """L-BFGS with a step and a history for each problem. torch's own has one for all."""
    rows = truth.sum(2, keepdim=True)
    penalty = penalty[..., None, None].repeat(1, 1, 1, x.shape[2])
    scaling = 1 / (variances[:, None, None] * 0.1 / truth.shape[2] + penalty)
    penalty[..., -1] = 0  # the intercept

    def evaluate(weights: torch.Tensor, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Far smaller probabilities would be denormal, which a CPU is very slow at.
        logs = logits.log_softmax(2)
        return _dot(weights, weights * penalty) / 2 - _dot(logs, truth), logs.clamp_min(-40)

    def gradient(weights: torch.Tensor, logs: torch.Tensor) -> torch.Tensor:
        errors = logs.exp() * rows - truth
        return (errors.flatten(1, 2) @ x).view_as(weights) + weights * penalty

    weights = x.new_zeros(*penalty.shape[:2], truth.shape[2], x.shape[2])
    logits = _logits(weights, x) + absent
    loss, logs = evaluate(weights, logits)
    slope, limit = gradient(weights, logs), TOLERANCE * rows.sum(3, keepdim=True)
    history: deque[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = deque(maxlen=_MEMORY)
    active, scale = torch.ones_like(loss, dtype=torch.bool), torch.ones_like(loss) / truth.shape[2]
    for _ in range(MAX_STEPS):
        active &= slope.abs().amax((2, 3), keepdim=True) > limit
        if not active.any():
            break
        direction, shares = -slope, []
        for moved, turned, inverse in reversed(history):
            shares.append(inverse * _dot(moved, direction))
            direction.addcmul_(shares[-1], turned, value=-1)
        direction *= scale * scaling
        for (moved, turned, inverse), share in zip(history, reversed(shares), strict=True):
            direction.addcmul_(share - inverse * _dot(turned, direction), moved)
        change, promise, step = _logits(direction, x), 1e-4 * _dot(slope, direction), active.float()
        for attempt in range(13):
            new_weights, new_logits = weights + step * direction, logits + step * change
            new_loss, logs = evaluate(new_weights, new_logits)
            if not (worse := (step > 0) & ~(new_loss <= loss + step * promise)).any():
                break
            step = step.where(~worse, step / 3 if attempt < 11 else 0)
        active &= new_loss < loss  # else rounding has ended its progress
        new_slope = gradient(new_weights, logs)
        moved, turned = new_weights - weights, new_slope - slope
        curved = (curvature := _dot(moved, turned)) > 1e-12
        history.append((moved, turned, (1 / curvature).where(curved, 0)))
        scale = (curvature / _dot(turned, turned * scaling)).where(curved, scale)
        weights, logits, loss, slope = new_weights, new_logits, new_loss, new_slope
    return weights
