"""How an image becomes a model's input."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

ResizeMode = Literal["crop", "squash"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
PerChannel = tuple[float, ...]
Shape = tuple[int, int]
"""Height and width."""

IMAGENET_MEAN: PerChannel = (0.485, 0.456, 0.406)
IMAGENET_STD: PerChannel = (0.229, 0.224, 0.225)
MIN_SIZE, MAX_SIZE = 8, 4096


def parse_size(value: object) -> Shape:
    """`224`, `"224"`, `[252, 336]` or `"252x336"` as height and width, or a `ValueError`."""
    sides = value if isinstance(value, list | tuple) else re.split("[xX\u00d7]", str(value))
    found = [re.fullmatch(r"\s*([+-]?\d{1,9})(\.0*)?\s*", str(side)) for side in sides]
    numbers = [int(match[1]) for match in found if match]
    if len(numbers) != len(sides) or len(numbers) not in (1, 2):
        raise ValueError(
            "the size must be a whole number of pixels, such as 224, or a height and a width, "
            f"such as 252x336 (got {str(value)[:80]!r})"
        )
    for side in numbers:
        if not MIN_SIZE <= side <= MAX_SIZE:
            raise ValueError(f"the size must be from {MIN_SIZE} to {MAX_SIZE}, not {side}")
    return numbers[0], numbers[-1]


def size_text(height: int, width: int | None = None) -> str:
    """A size as `size:` and `--size` take it: `224`, or `252x336`."""
    return str(height) if width in (None, height) else f"{height}x{width}"


@dataclass(frozen=True)
class Recipe:
    """The way from a decoded image to a model's input. The defaults are DINOv2's."""

    size: int = 224
    fit: ResizeMode = "crop"
    crop_fraction: float = 0.875
    """The image is resized to `size / crop_fraction`, and its centre is kept."""
    rounding: Literal["floor", "round"] = "floor"
    """An odd margin is halved downwards by transformers, and to even by torchvision and timm."""
    interpolation: Interpolation = "bicubic"
    mean: PerChannel = IMAGENET_MEAN
    std: PerChannel = IMAGENET_STD
    max_value: float | None = None
    """The stored value that means white; by default the largest of the file's type."""
    bands: tuple[int, ...] | None = None
    """The file's bands that the model sees; by default the RGB picture that a viewer shows."""
    width: int | None = None
    """Where the input is not square; `size` is then its height."""

    @property
    def shape(self) -> Shape:
        return self.size, self.width or self.size

    def with_shape(self, height: int, width: int) -> Recipe:
        return replace(self, size=height, width=None if width == height else width)

    @property
    def channels(self) -> int:
        return len(self.mean)

    def __str__(self) -> str:
        kept = f" to {self.crop_fraction:.1%}" if self.crop_fraction != 1 else ""
        size = size_text(*self.shape)
        text = f"{size} px, {self.fit}{kept}, {self.interpolation}, {self.normalisation}"
        text += f", white at {self.max_value:g}" if self.max_value else ""
        return text + (f", bands {list(self.bands)}" if self.bands else "")

    @property
    def normalisation(self) -> str:
        mean, std = (" ".join(f"{v:.4g}" for v in values) for values in (self.mean, self.std))
        return f"mean {mean}, std {std}"
