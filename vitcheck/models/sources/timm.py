"""`timm:<name>`: PyTorch Image Models."""

from __future__ import annotations

import functools
import math
from typing import Any

import timm
import timm.data
import torch

from vitcheck.data.labels import unnamed
from vitcheck.errors import ModelError, suggest
from vitcheck.models.hub import HubRevision
from vitcheck.models.network import (
    Network,
    Raw,
    downloading,
    grid_of,
    random_weights,
    tapped,
    tokens_to_grid,
)
from vitcheck.models.sources import _recipes
from vitcheck.spec import ModelSpec, Recipe
from vitcheck.text import listed

_POOLING_LAYERS = ("head", "fc_norm", "attn_pool", "pre_logits", "head_norm", "norm_head")
_SEVERAL_BRANCHES = ("crossvit", "coat", "efficientvim")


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
        return network(timm.create_model(name, **spec.args), assumed="." not in name)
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
            "file": str(HubRevision.open(published.hf_hub_id, spec.revision).weights()),
            "custom_load": False,
        }
    build = functools.partial(
        timm.create_model, name, pretrained=True, pretrained_cfg_overlay=overlay, **spec.args
    )
    with downloading("timm"):
        module = build()
    # Once timm drops the head or adapts the first layer, it accepts any missing weight.
    lenient = len(spec.args) > 1 or "in_chans" in spec.args
    if lenient and (unfilled := random_weights(module, build())):
        raise ModelError(
            f"with these `args:`, {len(unfilled)} weights would be random: "
            f"{listed(sorted(unfilled), 5)}. Name your `checkpoint:`."
        )
    return network(module, assumed=False)


def adopt(module: Any, spec: ModelSpec) -> Network:
    return network(module, assumed=not hasattr(module, "pretrained_cfg"))


def network(module: Any, *, assumed: bool, config: dict[str, Any] | None = None) -> Network:
    """`config` stands in for the module's own `pretrained_cfg`."""
    data = timm.data.resolve_model_data_config(module, pretrained_cfg=config)
    embed = getattr(module, "patch_embed", None)
    size, width = (getattr(embed, "img_size", None) or data["input_size"])[-2:]
    patch = getattr(embed, "patch_size", None)
    recipe = Recipe(
        fit="squash" if data["crop_mode"] == "squash" else "crop",
        crop_fraction=min(1.0, size / math.floor(size / data["crop_pct"])),
        rounding="round",
        interpolation=data["interpolation"],
        mean=tuple(data["mean"]),
        std=tuple(data["std"]),
    ).with_shape(size, width)
    return Network(
        module,
        _forward,
        recipe=recipe,
        recipe_assumed=assumed,
        patch_size=patch[0] if isinstance(patch, tuple) else None,
        fixed_size=bool(getattr(module, "pretrained_cfg", {}).get("fixed_input_size"))
        and not getattr(module, "dynamic_img_size", False),
        labels=_imagenet(module),
        libraries=("timm",),
        channels=getattr(module, "in_chans", None),
        notes=_differences(recipe, data),
    )


def _differences(recipe: Recipe, data: dict[str, Any]) -> tuple[str, ...]:
    if len(recipe.mean) != 3:
        return ()
    transform = timm.data.create_transform(**data | {"input_size": (3, *recipe.shape)})
    settings = {
        "crop_mode: border": data["crop_mode"] == "border",
        "a crop_pct above 1": data["crop_pct"] > 1,
    }
    return _recipes.note(
        "timm's transform",
        _recipes.difference(recipe, transform(_recipes.picture())),
        [setting for setting, present in settings.items() if present],
    )


def _family(module: Any) -> str:
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    return owner.__module__.rpartition(".")[2]


def _has_only_registers(module: Any) -> bool:
    registers = getattr(module, "reg_token", None)
    return registers is not None and registers.shape[1] == getattr(module, "num_prefix_tokens", 0)


def _pools_with_weights(module: Any) -> bool:
    """A backbone's output passes through weights that lie after its features."""
    if module.num_classes:
        return False
    layers = [getattr(module, name, None) for name in _POOLING_LAYERS]
    return (
        _family(module) in _SEVERAL_BRANCHES
        or getattr(module, "head_hidden_size", module.num_features) != module.num_features
        or any(isinstance(each, torch.nn.Module) and list(each.parameters()) for each in layers)
    )


def _forward(module: Any, images: torch.Tensor) -> Raw:
    if _family(module) == "pit":  # its forward_features keeps the class tokens alone
        with tapped(module.transformers) as seen:
            hidden = module.forward_features(images)
        raw = {"features": seen[1][0], "cls_token": hidden[:, 0]}
    else:
        hidden = module.forward_features(images)
        raw = _features(module, hidden, images)
    if module.num_classes:
        raw["logits"] = module.forward_head(hidden)
    elif _pools_with_weights(module) and (pooled := module.forward_head(hidden)).ndim == 2:
        raw["cls_token"] = pooled
    return raw


def _features(module: Any, hidden: Any, images: torch.Tensor) -> dict[str, torch.Tensor]:
    family = _family(module)
    if isinstance(hidden, list):  # CrossViT's finest branch, or the last stage of the others
        hidden = hidden[0 if family == "crossvit" else -1]
        hidden = hidden.mT if family == "efficientvim" else hidden
    if hidden.ndim == 4:
        channels_last = getattr(module, "output_fmt", None) == "NHWC"
        return {"features": hidden.permute(0, 3, 1, 2) if channels_last else hidden}
    patches = hidden.shape[1] - getattr(module, "num_prefix_tokens", 0)
    raw = tokens_to_grid(hidden, *grid_of(patches, images))
    return {"features": raw["features"]} if _has_only_registers(module) else raw
