"""`timm:<name>`: PyTorch Image Models."""

from __future__ import annotations

import math
from typing import Any

import timm
import timm.data
import torch

from vitcheck.errors import ModelError, suggest
from vitcheck.labels import unnamed
from vitcheck.models.hub import Snapshot
from vitcheck.models.network import Network, Raw, downloading, tokens_to_grid
from vitcheck.spec import ModelSpec, Recipe


def names() -> list[str]:
    return list(timm.list_pretrained())


def labels(spec: ModelSpec) -> list[str]:
    """The classes' names, with no download. A backbone has none."""
    published = timm.get_pretrained_cfg(_name(spec))
    return _imagenet(published.to_dict()) or list(map(unnamed, range(published.num_classes)))


def _imagenet(module_or_config: Any) -> list[str] | None:
    subset = timm.data.infer_imagenet_subset(module_or_config)
    if not subset:
        return None
    info = timm.data.ImageNetInfo(subset)
    return [info.index_to_description(index, detailed=False) for index in range(info.num_classes())]


def _name(spec: ModelSpec) -> str:
    name = spec.target.removeprefix("timm/")
    tagged = "." in name and name not in names()
    if tagged or not timm.is_model(name):
        raise ModelError(
            f"timm has no {name!r}. {suggest(name, names() if '.' in name else timm.list_models())}"
        )
    return name


def load(spec: ModelSpec) -> Network:
    name = _name(spec)
    if spec.checkpoint:
        return _network(timm.create_model(name, **spec.args), assumed="." not in name)
    published = timm.get_pretrained_cfg(name)
    if published is None or not published.has_weights:
        raise ModelError(f"timm publishes no weights for {name}; name yours with `checkpoint:`")
    if spec.args.get("num_classes", 0) not in (0, published.num_classes):
        raise ModelError(
            "with another num_classes the head would be random; name your `checkpoint:`"
        )
    overlay = {}
    if published.hf_hub_id and not published.hf_hub_filename:
        overlay = {
            "file": str(Snapshot.open(published.hf_hub_id, spec.revision).weights()),
            "custom_load": False,
        }
    with downloading("timm"):
        module = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, **spec.args
        )
    return _network(module, assumed=False)


def adopt(module: Any, spec: ModelSpec) -> Network:
    return _network(module, assumed=not hasattr(module, "pretrained_cfg"))


def _network(module: Any, *, assumed: bool) -> Network:
    config = timm.data.resolve_model_data_config(module)
    embed = getattr(module, "patch_embed", None)
    size = (getattr(embed, "img_size", None) or config["input_size"])[-1]
    patch = getattr(embed, "patch_size", None)
    return Network(
        module,
        _forward,
        recipe=Recipe(
            size=size,
            fit="squash" if config["crop_mode"] == "squash" else "crop",
            crop_fraction=min(1.0, size / math.floor(size / config["crop_pct"])),
            rounding="round",
            interpolation=config["interpolation"],
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
        ),
        recipe_assumed=assumed,
        patch_size=patch[0] if isinstance(patch, tuple) else None,
        fixed_size=bool(getattr(module, "pretrained_cfg", {}).get("fixed_input_size"))
        and not getattr(module, "dynamic_img_size", False),
        labels=_imagenet(module),
        libraries=("timm",),
    )


def _forward(module: Any, images: torch.Tensor) -> Raw:
    hidden = module.forward_features(images)
    if hidden.ndim == 3:
        side = math.isqrt(hidden.shape[1] - getattr(module, "num_prefix_tokens", 0))
        raw = tokens_to_grid(hidden, side, side)
    else:
        channels_last = getattr(module, "output_fmt", None) == "NHWC"
        raw = {"features": hidden.permute(0, 3, 1, 2) if channels_last else hidden}
    return raw | {"logits": module.forward_head(hidden)} if module.num_classes else raw
