"""Faults on the way from the file to the model. Most are hidden: the recipe says the same."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vitcheck.commands.audit.changes.base import Change, ModelMutator, need
from vitcheck.data import images
from vitcheck.data.images import Pixels, View
from vitcheck.models.model import Model
from vitcheck.spec import Recipe, Shape
from vitcheck.spec.recipe import IMAGENET_MEAN, IMAGENET_STD


def _declared(edit: Callable[[Recipe], Recipe], mutator: ModelMutator) -> Model:
    return replace(mutator.model, recipe=edit(mutator.model.recipe))


def _undeclared(edit: Callable[[Recipe], Recipe], mutator: ModelMutator) -> Model:
    def render(image: Image.Image, view: View) -> Pixels:
        return images.render(image, replace(view, recipe=edit(view.recipe)))

    return replace(mutator.model, render=render)


def _other_statistics(recipe: Recipe) -> Recipe:
    half = (0.5,) * recipe.channels
    if recipe.mean != half:
        return replace(recipe, mean=half, std=half)
    mean, std = ((values * len(half))[: len(half)] for values in (IMAGENET_MEAN, IMAGENET_STD))
    return replace(recipe, mean=mean, std=std)


def _other_filter(recipe: Recipe) -> Recipe:
    bicubic = recipe.interpolation == "bicubic"
    return replace(recipe, interpolation="bilinear" if bicubic else "bicubic")


def _other_crop(recipe: Recipe) -> Recipe:
    if recipe.fit == "crop":
        return replace(recipe, fit="squash", crop_fraction=1.0)
    return replace(recipe, fit="crop", crop_fraction=0.875)


def _tighter_crop(recipe: Recipe) -> Recipe:
    side = round(recipe.size / recipe.crop_fraction)
    return replace(recipe, crop_fraction=recipe.size / (side + 2))


def _statistics(model: Model) -> Tensor:
    """The mean and the std, each `(3, 1, 1)`."""
    values = [model.recipe.mean, model.recipe.std]
    return torch.tensor(values, dtype=torch.float32, device=model.device)[..., None, None]


def _before_normalising(alter: Callable[[Tensor], Tensor], mutator: ModelMutator) -> Model:
    """`alter` acts on the pixels in 0 to 1, just before they are normalised."""
    mean, std = _statistics(mutator.model)
    return mutator.with_input(lambda batch: (alter(batch * std + mean) - mean) / std)


def _normalised_twice(mutator: ModelMutator) -> Model:
    mean, std = _statistics(mutator.model)
    return mutator.with_input(lambda batch: (batch - mean) / std)


def _decoded(alter: Callable[[Image.Image], Image.Image], mutator: ModelMutator) -> Model:
    return replace(mutator.model, render=lambda image, view: images.render(alter(image), view))


def _saved_as_jpeg(image: Image.Image) -> Image.Image:
    return Image.open(io.BytesIO(images.encode(np.asarray(image), "JPEG", quality=75)))


def resized_by_torch(mutator: ModelMutator, *, antialias: bool) -> Model:
    need(mutator.model.recipe.interpolation in ("bilinear", "bicubic"), "filter that torch has too")

    def resize(image: Image.Image, shape: Shape, recipe: Recipe) -> Image.Image:
        batch = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()
        resized = torch.nn.functional.interpolate(
            batch, shape, mode=recipe.interpolation, antialias=antialias
        )
        levels = resized[0].permute(1, 2, 0).round().clamp(0, 255).byte()
        return Image.fromarray(levels.numpy())

    return replace(mutator.model, render=partial(images.render, resize=resize))


CHANGES = (
    Change(
        "mean-std",
        "scaling",
        "The mean and std are set to 0.5, or to ImageNet's where 0.5 is right",
        partial(_declared, _other_statistics),
    ),
    Change("normalised-twice", "scaling", "The model normalises again", _normalised_twice),
    Change(
        "scaled-by-256",
        "scaling",
        "The pixels are divided by 256 instead of 255",
        partial(_before_normalising, lambda pixels: pixels * (255 / 256)),
    ),
    Change(
        "scaled-twice",
        "scaling",
        "The pixels are divided by 255 twice",
        partial(_before_normalising, lambda pixels: pixels / 255),
    ),
    Change(
        "not-scaled",
        "scaling",
        "The pixels stay in 0 to 255",
        partial(_before_normalising, lambda pixels: pixels * 255),
    ),
    Change(
        "bgr-decoder",
        "pixels",
        "The decoder gives BGR instead of RGB",
        partial(_decoded, lambda image: Image.merge("RGB", image.split()[::-1])),
    ),
    Change(
        "bgr-model",
        "pixels",
        "The model reverses the channels",
        partial(_before_normalising, lambda pixels: pixels.flip(1)),
    ),
    Change(
        "jpeg-again",
        "pixels",
        "The image passes through JPEG at quality 75",
        partial(_decoded, _saved_as_jpeg),
    ),
    Change(
        "filter-declared",
        "resize",
        "The resize is set to bilinear instead of bicubic, or else to bicubic",
        partial(_declared, _other_filter),
    ),
    Change(
        "filter-hidden",
        "resize",
        "The same change of filter, with the preprocessing settings unchanged",
        partial(_undeclared, _other_filter),
    ),
    Change(
        "no-antialiasing",
        "resize",
        "torch resizes the image, without antialiasing",
        partial(resized_by_torch, antialias=False),
    ),
    Change(
        "crop-declared",
        "resize",
        "The preprocessing squashes where it should crop, or the reverse",
        partial(_declared, _other_crop),
    ),
    Change(
        "crop-hidden",
        "resize",
        "The crop is one pixel tighter on each side, with the preprocessing settings unchanged",
        partial(_undeclared, _tighter_crop),
    ),
)
