"""Faults in what comes out: collapsed or misread features, and a broken head."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from vitcheck.commands.audit.changes.base import Change, ModelMutator, need
from vitcheck.models.model import Model

_WORDS = {"features": "patch grid", "logits": "classifier head"}


def _altered(name: str, alter: Callable[[Tensor], Tensor], mutator: ModelMutator) -> Model:
    need(name in mutator.forward_pass.outputs, _WORDS[name])
    return mutator.with_outputs(lambda raw: {name: alter(raw[name])})


def _low_rank(features: Tensor) -> Tensor:
    left, values, right = torch.linalg.svd(features.flatten(2).cpu(), full_matrices=False)
    values[:, max(1, values.shape[1] // 4) :] = 0
    kept: Tensor = (left * values[:, None]) @ right
    return kept.reshape(features.shape).to(features.device)


def _towards_mean(share: float, features: Tensor) -> Tensor:
    return features.lerp(features.mean((2, 3), keepdim=True), share)


def _one_patch_lost(features: Tensor) -> Tensor:
    features = features.clone()
    features[..., -1, -1] = 0
    return features


def _constant(mutator: ModelMutator) -> Model:
    canary = mutator.model.canary_input(mutator.model.recipe)
    return mutator.with_input(lambda batch: canary.repeat(len(batch), 1, 1, 1))


def _mean_for_cls(mutator: ModelMutator) -> Model:
    outputs = mutator.forward_pass.outputs
    width = need(outputs.get("features"), "patch grid")[1]
    need(need(outputs.get("cls_token"), "CLS token")[1] == width, "CLS token as wide as a patch")
    return mutator.with_outputs(lambda raw: {"cls_token": raw["features"].mean((2, 3))})


CHANGES = (
    Change(
        "collapse-rank",
        "collapse",
        "The features keep a quarter of their rank",
        partial(_altered, "features", _low_rank),
    ),
    *(
        Change(
            f"collapse-{share}",
            "collapse",
            f"Each patch moves {share:.0%} of the way to its image's mean",
            partial(_altered, "features", partial(_towards_mean, share)),
        )
        for share in (0.1, 0.99)
    ),
    Change("collapse-constant", "collapse", "Every image gets the same output", _constant),
    Change(
        "grid-transposed",
        "tokens",
        "The patch grid is read column by column",
        partial(_altered, "features", lambda features: features.mT),
    ),
    Change(
        "patch-lost",
        "tokens",
        "The last patch is zero",
        partial(_altered, "features", _one_patch_lost),
    ),
    Change("mean-for-cls", "tokens", "The mean patch stands in for the CLS token", _mean_for_cls),
    Change(
        "head-zero", "head", "The head is all zero", partial(_altered, "logits", torch.zeros_like)
    ),
    Change(
        "head-temperature",
        "head",
        "The logits are 2% too large",
        partial(_altered, "logits", lambda logits: logits * 1.02),
    ),
    Change(
        "head-softmax",
        "head",
        "The head gives probabilities instead of logits",
        partial(_altered, "logits", lambda logits: logits.softmax(1)),
    ),
    Change(
        "head-off-by-one",
        "head",
        "The classes are shifted by one",
        partial(_altered, "logits", lambda logits: logits.roll(1, 1)),
    ),
)
