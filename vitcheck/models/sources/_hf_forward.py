"""Which of a transformers model's tensors are its features, CLS token and logits."""

from __future__ import annotations

from typing import Any

import torch

from vitcheck.errors import ModelError
from vitcheck.models.network import Raw, grid_of, tapped, tokens_to_grid


def classifies(module: Any) -> bool:
    return "ForImageClassification" in type(module).__name__


def backbone(module: Any) -> Any:
    """The part that gives the features, final norm included."""
    if hasattr(module, "vision_model"):
        return module.vision_model
    if _base_is_encoder(module):
        return module
    base = module.base_model
    return getattr(module, "encoder", base) if base is module and classifies(module) else base


def vision_config(module: Any) -> Any:
    return getattr(module.config, "vision_config", module.config)


def _base_is_encoder(module: Any) -> bool:
    """DINOv3's `base_model` is its blocks alone, without the embedding and the final norm."""
    return type(module.base_model).__name__.endswith("Encoder") and not classifies(module)


def _pools_with_weights(module: Any) -> bool:
    """Some weights, such as CLIP's final norm, act on `pooler_output` and on nothing else."""
    inner = backbone(module)
    kind = module.config.model_type
    if kind in ("convnext", "convnextv2"):
        return hasattr(inner, "layernorm") and not classifies(module)
    if kind == "aimv2_vision_model" or hasattr(inner, "post_layernorm"):
        return bool(getattr(inner, "use_head", True))
    return False


def _is_masked_beit(module: Any) -> bool:
    return type(module).__name__ == "BeitForMaskedImageModeling"


def forward(module: Any, images: torch.Tensor, *, bgr: bool = False) -> Raw:
    inner, config = backbone(module), vision_config(module)
    with tapped(inner) as seen:
        output = module(**_inputs(config, images.flip(1) if bgr else images))
    found = seen[1] if seen else output
    if config.model_type == "hiera":  # its tokens are in the order of its pooling windows
        hidden = found.reshaped_hidden_states[-1].permute(0, 3, 1, 2)
    elif "last_hidden_state" in found:
        hidden = found.last_hidden_state
    elif "feature_maps" in found:
        hidden = found.feature_maps[-1]
    else:
        raise ModelError(f"{type(inner).__name__} gives no last_hidden_state")
    if _is_masked_beit(module):  # its final norm lies outside the base model
        hidden = module.layernorm(hidden)
    if hidden.ndim == 4:
        raw = {"features": hidden}
    else:
        patch = getattr(config, "patch_size", None)
        raw = tokens_to_grid(hidden, *grid_of(hidden.shape[1], images, patch))
    if _pools_with_weights(module):
        raw["cls_token"] = found.pooler_output
    # PP-LCNet calls its logits `last_hidden_state`, and a decoder's `logits` are not classes.
    logits = output.get("logits", output[0] if classifies(module) else None)
    return raw | {"logits": logits} if logits is not None and logits.ndim == 2 else raw


def _inputs(config: Any, images: torch.Tensor) -> dict[str, Any]:
    if config.model_type == "hiera":
        return {"pixel_values": images, "output_hidden_states": True}
    if config.model_type not in ("vit_mae", "siglip2_vision_model"):
        return {"pixel_values": images}
    patch = config.patch_size
    rows, columns = (side // patch for side in images.shape[2:])
    order = torch.arange(rows * columns, device=images.device).expand(len(images), -1)
    if config.model_type == "vit_mae":  # it sorts its patches by the noise
        return {"pixel_values": images, "noise": order}
    patches = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    return {
        "pixel_values": patches.flatten(3).flatten(1, 2),
        "pixel_attention_mask": torch.ones_like(order),
        "spatial_shapes": torch.tensor([[rows, columns]] * len(images)),
    }
