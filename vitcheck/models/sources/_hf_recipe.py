"""A transformers image processor as a `Recipe`, checked against the processor itself."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from PIL import Image

from vitcheck.errors import describe
from vitcheck.models.sources import _recipes
from vitcheck.spec import Recipe, Shape
from vitcheck.spec.recipe import Interpolation, size_text

OWN_FILE, SHARED_FILE = "preprocessor_config.json", "processor_config.json"


@dataclass(frozen=True)
class Preprocessing:
    recipe: Recipe | None = None
    bgr: bool = False
    """The model takes the normalised channels in reverse order."""
    notes: tuple[str, ...] = ()
    processor: Any = None


def read(folder: Path, fixed: Shape | None, channels: int) -> Preprocessing:
    """The preprocessing that a model's folder states, if any."""
    shared = (folder / SHARED_FILE).is_file() and "image_processor" in json.loads(
        (folder / SHARED_FILE).read_bytes()
    )
    if not shared and not (folder / OWN_FILE).is_file():
        return Preprocessing()
    # The processor itself is asked, because old configs rely on its class's defaults.
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    recipe = _normalise(_resize(processor), processor, channels)
    bgr, found = _compare(recipe, processor) if channels == 3 else (False, None)
    if fixed and fixed != recipe.shape:
        found = f"it gives {size_text(*recipe.shape)} px, and the model takes {size_text(*fixed)}"
        recipe = recipe.with_shape(*fixed)
    notes = _recipes.note(type(processor).__name__, found, _unsupported(processor))
    return Preprocessing(recipe, bgr, notes, processor)


def _is(processor: Any, family: str) -> bool:
    return type(processor).__name__.startswith(f"{family}ImageProcessor")


def _resize(processor: Any) -> Recipe:
    found = processor.to_dict()
    interpolation = cast(Interpolation, Image.Resampling(found["resample"]).name.lower())
    if patches := found.get("max_num_patches"):  # NaFlex, as it treats a square picture
        size = math.isqrt(patches) * found["patch_size"]
        return Recipe(size, "squash", 1.0, interpolation=interpolation)
    target = found.get("size") or {}
    if found.get("resize_short"):  # PP-LCNet
        target = {"shortest_edge": found["resize_short"]}
    side = target.get("shortest_edge") or target.get("height") or Recipe.size
    crops = "shortest_edge" in target
    size = found["crop_size"]["height"] if found.get("do_center_crop") else side
    if _is(processor, "Levit") and crops:
        side = int(256 / 224 * side)
    elif _is(processor, "PoolFormer") and found.get("crop_pct"):
        side, crops = int(side / found["crop_pct"]), True
    elif found.get("crop_pct") and crops:  # ConvNeXt's rule, which ResNets use too
        crops = side < 384
        side = int(side / found["crop_pct"]) if crops else side
    fraction = min(1.0, size / side)
    recipe = Recipe(size, "crop" if crops else "squash", fraction, interpolation=interpolation)
    given = found["crop_size"] if found.get("do_center_crop") else target
    return recipe.with_shape(size, given.get("width") or size)


def _normalise(recipe: Recipe, processor: Any, channels: int) -> Recipe:
    """A recipe's mean and std apply to pixels in 0 to 1, so every other scaling is folded in."""
    found = processor.to_dict()
    rescales, normalises = found.get("do_rescale", True), found.get("do_normalize", True)
    if normalises and _is(processor, "MobileViT"):  # it has a mean and std, and never uses them
        normalises = False
    mean, std = (
        torch.tensor(value, dtype=torch.float64)
        for value in ((found["image_mean"], found["image_std"]) if normalises else (0, 1))
    )
    if rescales and found.get("rescale_offset"):
        mean = mean + 1
    if found.get("include_top"):  # EfficientNet divides by the std a second time
        std = std * torch.tensor(found["image_std"], dtype=torch.float64)
    scale = round(255 * (found.get("rescale_factor", 1 / 255) if rescales else 1), 9)
    means, stds = (
        tuple(((each.expand(channels) if each.numel() == 1 else each) / scale).tolist())
        for each in (mean, std)
    )
    return replace(recipe, mean=means, std=stds)


def _compare(recipe: Recipe, processor: Any) -> tuple[bool, str | None]:
    """Whether the processor reverses the channels, and how else it differs from the recipe."""
    if getattr(processor, "max_num_patches", None):
        return False, None
    try:
        theirs = processor(_recipes.picture(), return_tensors="pt")["pixel_values"][0]
    except (ValueError, RuntimeError, TypeError, KeyError) as error:
        return False, f"it fails on a test picture ({describe(error)})"
    # Some processors reverse the channels with no setting that says so.
    red = processor(Image.new("RGB", _recipes.picture().size, "red"), return_tensors="pt")
    black = processor(Image.new("RGB", _recipes.picture().size), return_tensors="pt")
    lit = (red["pixel_values"][0] - black["pixel_values"][0]).abs()
    bgr = lit.ndim == 3 and len(lit) == 3 and bool(lit[2].sum() > lit[0].sum())
    return bgr, _recipes.difference(recipe, theirs.flip(0) if bgr else theirs)


def _unsupported(processor: Any) -> list[str]:
    found = processor.to_dict()
    size = found.get("size") or {}
    crop = found["crop_size"] if found.get("do_center_crop") else {}
    side = size.get("shortest_edge") or size.get("height") or math.inf
    enlarged = found.get("crop_pct") or found.get("resize_short") or _is(processor, "Levit")
    settings = {
        "do_resize: false": found.get("do_resize") is False,
        "do_pad": found.get("do_pad"),
        "keep_aspect_ratio": found.get("keep_aspect_ratio"),
        "max_num_patches, which keeps the aspect ratio,": found.get("max_num_patches"),
        "size.longest_edge": size.get("longest_edge"),
        "size.max_height": size.get("max_height"),
        "a crop_size that is not square": crop.get("height") != crop.get("width"),
        "a crop from a size that is not square": crop and size.get("height") != size.get("width"),
        "a crop_size above the size, which pads,": crop.get("height", 0) > side and not enlarged,
    }
    return [setting for setting, present in settings.items() if present]
