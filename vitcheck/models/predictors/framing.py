"""A photo as a model's input, and the way from that input's pixels back to the photo's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn.functional import interpolate

from vitcheck.data import images
from vitcheck.errors import ModelError
from vitcheck.inference.predictions import ClassMap, Photo
from vitcheck.spec import Recipe, Shape

if TYPE_CHECKING:
    from vitcheck.models.model import Model


@dataclass(frozen=True)
class Framed:
    pixels: NDArray[np.uint8 | np.float32]
    """`(H, W, channels)`, from 0 to 255, before normalisation."""
    photo_shape: Shape
    scale: tuple[float, float]
    """Across and down: a point of the photo lies at `point * scale + offset` in `pixels`."""
    offset: tuple[float, float] = (0, 0)

    def to_photo(self, points: torch.Tensor) -> torch.Tensor:
        """`(..., 2)`: x and y, kept inside the photo."""
        moved = (points - points.new_tensor(self.offset)) / points.new_tensor(self.scale)
        return moved.clamp(min=0).minimum(points.new_tensor(self.photo_shape[::-1]))

    def from_photo(self, points: torch.Tensor) -> torch.Tensor:
        return points * points.new_tensor(self.scale) + points.new_tensor(self.offset)

    def class_map(self, output: torch.Tensor) -> ClassMap:
        """From `(C, h, w)` logits or `(h, w)` classes over `pixels`, with any padding cut off."""
        if min(self.offset) < -0.5:
            raise ModelError("a segmenter must see all of a photo; state no crop in `preprocess`")
        mode = "bilinear" if output.ndim == 3 else "nearest"
        whole = interpolate(
            output.float().reshape(1, -1, *output.shape[-2:]), self.pixels.shape[:2], mode=mode
        )
        corners = self.from_photo(torch.tensor([[0.0, 0.0], self.photo_shape[::-1]]))
        (left, top), (right, bottom) = corners.round().int().tolist()
        own = interpolate(whole[..., top:bottom, left:right], self.photo_shape, mode=mode)[0]
        if output.ndim == 3:
            own = own.max(0, keepdim=True).indices if len(own) > 1 else own > 0
        return ClassMap(own[0].to(torch.int16).cpu().numpy())


def bands_of(pixels: NDArray[np.uint8], recipe: Recipe) -> NDArray[np.uint8]:
    """The channels that `preprocess: {bands: ...}` names, in its order."""
    if max(recipe.bands or [0]) >= pixels.shape[2]:
        raise ModelError("a model's own predictions are read from red, green and blue bands only")
    return pixels.take(recipe.bands, 2) if recipe.bands else pixels


def by_recipe(photo: Photo, recipe: Recipe) -> Framed:
    """The pixels that the tensor checks would show the model."""
    height, width = photo.pixels.shape[:2]
    across, down = (
        round(side / recipe.crop_fraction) / own
        for side, own in zip(recipe.shape[::-1], (width, height), strict=True)
    )
    if recipe.fit == "crop":
        across = down = max(across, down)
    offset = (recipe.shape[1] - width * across) / 2, (recipe.shape[0] - height * down) / 2
    pixels = images.render(Image.fromarray(photo.pixels), images.View(recipe))
    return Framed(
        bands_of(np.asarray(pixels, np.uint8), recipe), (height, width), (across, down), offset
    )


def batch_of(prepared: Sequence[Framed], model: Model) -> torch.Tensor:
    """`(B, C, H, W)`, normalised, on the model's device."""
    pixels = torch.from_numpy(np.stack([each.pixels for each in prepared]))
    return model.normalise(pixels, model.recipe)
