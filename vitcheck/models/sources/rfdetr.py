"""`rfdetr:<name>`: RF-DETR's DINOv2 encoder, which is the part that lightly-train trains."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from vitcheck.errors import ModelError, describe, suggest
from vitcheck.models.network import Network, Raw, downloading
from vitcheck.spec import ModelSpec, Recipe

_CONFIGS = {
    "rf-detr-nano": "RFDETRNanoConfig",
    "rf-detr-small": "RFDETRSmallConfig",
    "rf-detr-medium": "RFDETRMediumConfig",
    "rf-detr-base": "RFDETRBaseConfig",
    "rf-detr-base-2": "RFDETRBaseConfig",
    "rf-detr-base-o365": "RFDETRBaseConfig",
    "rf-detr-large": "RFDETRLargeConfig",
    "rf-detr-large-2026": "RFDETRLargeConfig",
    "rf-detr-seg-preview": "RFDETRSegPreviewConfig",
}
"""lightly-train's names, and what it builds for each."""


def names() -> list[str]:
    return list(_CONFIGS)


def labels(spec: ModelSpec) -> list[str]:
    """It is a backbone."""
    return []


def _config(spec: ModelSpec) -> Any:
    if spec.target not in _CONFIGS:
        raise ModelError(f"rfdetr has no {spec.target!r}. {suggest(spec.target, _CONFIGS)}")
    try:
        import rfdetr.config
    except ImportError as error:
        raise ModelError(
            f"rfdetr cannot be imported: {describe(error)}. It comes with "
            "`pip install 'vitcheck[rfdetr]'`."
        ) from error
    return getattr(rfdetr.config, _CONFIGS[spec.target])(**spec.args)


def checkpoint(spec: ModelSpec) -> Path:
    """The published weights, from rfdetr's own cache."""
    name = Path(_config(spec).pretrain_weights).name
    from rfdetr.assets import model_weights

    file = Path(model_weights.get_model_cache_dir(), name)
    file.parent.mkdir(parents=True, exist_ok=True)
    with downloading("rfdetr"):
        model_weights.download_pretrain_weights(str(file))
    return file


def load(spec: ModelSpec) -> Network:
    config = _config(spec)
    from rfdetr.models.backbone.dinov2 import DinoV2

    module = DinoV2(
        shape=(config.resolution, config.resolution),
        out_feature_indexes=config.out_feature_indexes,
        size=config.encoder.rpartition("_")[2],
        use_registers="registers" in config.encoder,
        load_dinov2_weights=False,
        patch_size=config.patch_size,
        num_windows=config.num_windows,
        positional_encoding_size=config.positional_encoding_size,
    )
    return Network(
        module,
        _forward,
        recipe=Recipe(config.resolution, "squash", crop_fraction=1.0, interpolation="bilinear"),
        patch_size=config.patch_size * config.num_windows,  # each window holds whole patches
        libraries=("rfdetr",),
        channels=3,
    )


def _forward(module: Any, images: torch.Tensor) -> Raw:
    return {"features": module(images)[-1]}
