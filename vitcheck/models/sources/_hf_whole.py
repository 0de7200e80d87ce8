"""transformers' detectors, segmenters and depth models: all their outputs, and their backbone's."""

from __future__ import annotations

import re
from contextlib import ExitStack, suppress
from typing import Any

import torch
import transformers

from vitcheck.errors import ModelError
from vitcheck.models import anatomy
from vitcheck.models.network import Raw, grid_of, named_outputs, tapped, tokens_to_grid

_WHOLE = re.compile(
    r"For(ObjectDetection|\w*Segmentation|DepthEstimation)$|VisionModelWithProjection$"
)
_BACKBONES = (
    "backbone",
    "model.backbone.conv_encoder",
    "model.backbone",
    "detr.model.backbone",
    "model.pixel_level_module.encoder",
    "vision_model",
)
_INNER = re.compile(r"hidden_state|attention|intermediate|^enc_|reference|auxiliary|denoising|loss")
"""What the library returns for training or for inspection, beside the model's answer."""


def is_whole(class_name: str) -> bool:
    return _WHOLE.search(class_name) is not None


def architecture(config: Any) -> Any:
    """The class that a config names, if it is such a model and needs only an image."""
    names = () if hasattr(config, "text_config") else config.architectures or ()
    return next((getattr(transformers, name, None) for name in names if is_whole(name)), None)


def backbone_name(module: Any) -> str | None:
    """None where one stack of blocks is backbone and decoder alike, as in EoMT."""
    names = {name for name, _ in module.named_modules()}
    return next(
        (name for name in (*_BACKBONES, module.base_model_prefix) if name and name in names), None
    )


def forward(module: Any, images: torch.Tensor, *, bgr: bool = False) -> Raw:
    name = backbone_name(module)
    with ExitStack() as hooks:
        seen = hooks.enter_context(tapped(module.get_submodule(name))) if name else []
        output = module(pixel_values=images.flip(1) if bgr else images)
    own = {key: value for key, value in output.items() if not _INNER.search(key)}
    return (_features(module, seen[1], images) if seen else {}) | named_outputs(own, len(images))


def _features(module: Any, found: Any, images: torch.Tensor) -> dict[str, torch.Tensor]:
    """The backbone's last map, if it forms a grid."""
    last = getattr(found, "last_hidden_state", None)
    maps = anatomy.feature_maps(getattr(found, "feature_maps", found) if last is None else last)
    if not maps:
        return {}
    if (hidden := maps[-1]).ndim == 4:
        return {"features": hidden}
    config = getattr(module.config, "backbone_config", None) or module.config
    hidden = hidden[:, : hidden.shape[1] - getattr(config, "num_detection_tokens", 0)]  # YOLOS
    with suppress(ModelError):
        grid = grid_of(hidden.shape[1], images, getattr(config, "patch_size", None))
        raw = tokens_to_grid(hidden, *grid)
        return raw | {"cls_token": found.pooler_output} if hasattr(module, "vision_model") else raw
    return {}
