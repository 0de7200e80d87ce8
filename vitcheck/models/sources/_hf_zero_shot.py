"""CLIP and SigLIP as classifiers over the labels that a suite names."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from vitcheck.errors import ModelError
from vitcheck.inference import devices
from vitcheck.models import anatomy
from vitcheck.models.network import Network, Raw
from vitcheck.spec import ModelSpec

FAMILIES = ("clip", "siglip", "siglip2")
VOCABULARIES = ("tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model")
TOKENIZER_FILES = (*VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json")
_PROMPTS_AT_ONCE = 64


class ZeroShotClassifier(torch.nn.Module):
    """The vision tower, with the prompts' embeddings as its head. The text tower runs once."""

    def __init__(self, towers: Any, tokens: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.vision_model = towers.vision_model
        self.visual_projection = getattr(towers, "visual_projection", torch.nn.Identity())
        self.logit_scale = towers.logit_scale
        self.logit_bias = getattr(towers, "logit_bias", 0.0)
        # The embeddings' last digits depend on the machine, so where the weights are hashed,
        # digests of what they were computed from stand for them.
        self.register_buffer("embeddings", _embed(towers, tokens), persistent=False)
        text = [towers.text_model, getattr(towers, "text_projection", torch.nn.Identity())]
        self.register_buffer("text_model", _digest([anatomy.weight_digests(each) for each in text]))
        self.register_buffer("prompts", _digest(tokens["input_ids"].tolist()))

    def logits(self, pooled: torch.Tensor) -> torch.Tensor:
        """`(B, D) -> (B, labels)`"""
        image = torch.nn.functional.normalize(self.visual_projection(pooled), dim=-1)
        cosines = image @ self.get_buffer("embeddings").T
        logits: torch.Tensor = cosines * self.logit_scale.exp() + self.logit_bias
        return logits


def _digest(value: object) -> torch.Tensor:
    return torch.tensor(list(hashlib.sha256(repr(value).encode()).digest()))


def _embed(towers: Any, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
    """`(labels, D)`, each of length 1."""
    parts = []
    with devices.exact():
        for rows in torch.arange(len(tokens["input_ids"])).split(_PROMPTS_AT_ONCE):
            batch = {name: value[rows].to(towers.device) for name, value in tokens.items()}
            parts.append(towers.get_text_features(**batch).pooler_output)
    return torch.nn.functional.normalize(torch.cat(parts), dim=-1)


def _tokenise(folder: Path, config: Any, spec: ModelSpec) -> dict[str, torch.Tensor]:
    # With no vocabulary, transformers makes an empty tokenizer and says nothing.
    if not any((folder / name).is_file() for name in VOCABULARIES):
        raise ModelError(f"`labels` needs the model's tokenizer, and {folder} has none")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    prompts = [spec.prompt.replace("{}", label) for label in spec.labels]
    most = config.text_config.max_position_embeddings
    seen: dict[tuple[int, ...], str] = {}
    for label, ids in zip(spec.labels, tokenizer(prompts)["input_ids"], strict=True):
        if len(ids) > most:
            raise ModelError(
                f"the prompt for {label[:80]!r} has {len(ids)} tokens, and the model reads {most}"
            )
        if (twin := seen.setdefault(tuple(ids), label)) != label:
            raise ModelError(f"its tokenizer cannot tell the labels {twin!r} and {label!r} apart")
    # SigLIP pools the last position, so it needs the padding that it was trained with.
    full = {"padding": "max_length", "max_length": most}
    padding = {"padding": True} if config.model_type == "clip" else full
    return dict(tokenizer(prompts, return_tensors="pt", **padding))


def _forward(
    vision: Callable[[Any, torch.Tensor], Raw], module: ZeroShotClassifier, images: torch.Tensor
) -> Raw:
    raw = vision(module.vision_model, images)
    return {**raw, "logits": module.logits(raw["cls_token"])}


def network(towers: Any, vision: Network, folder: Path, spec: ModelSpec) -> Network:
    """Both towers, for a checkpoint to fill; `vision` is the vision tower's own network."""
    tokens = _tokenise(folder, towers.config, spec)
    return replace(
        vision,
        module=towers,
        finish=lambda filled: ZeroShotClassifier(filled, tokens),
        forward=functools.partial(_forward, vision.forward),
        labels=spec.labels,
        predictor=None,
        sigmoid=towers.config.model_type != "clip",
    )
