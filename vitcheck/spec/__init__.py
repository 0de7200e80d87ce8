"""A suite after reading: every path absolute, every default filled in. Knows no torch."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from vitcheck.results import Kind

if TYPE_CHECKING:
    from vitcheck.inference.heads import Head, Reading

ResizeMode = Literal["crop", "squash"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Precision = Literal["fp32", "bf16", "fp16"]
Tolerance = Literal["exact", "reduced", "quantized"]
StrPath = str | os.PathLike[str]
PerChannel = tuple[float, ...]
Shape = tuple[int, int]
"""Height and width."""

IMAGENET_MEAN: PerChannel = (0.485, 0.456, 0.406)
IMAGENET_STD: PerChannel = (0.229, 0.224, 0.225)
MIN_SIZE, MAX_SIZE = 8, 4096
DEFAULT_PROMPT = "This is a photo of {}."
"""That of transformers' zero-shot pipeline."""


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


@dataclass(frozen=True)
class Probe:
    """A probe image."""

    id: str
    path: Path
    expect: tuple[str, ...] = ()
    mask: Path | None = None


@dataclass(frozen=True)
class CheckSpec:
    """One check, as it applies to one model."""

    name: str
    options: Any
    kind: Kind
    per_image: bool
    needs: str | None
    """The output that the model must give: `features` or `logits`."""
    probes: tuple[Probe, ...]
    teacher: str | None = None
    implied: bool = False
    """Not named in the suite, so dropped where the model does not support it."""
    problem: str | None = None
    """Why its images were not found. An optional model's may arrive with its checkpoint."""
    implementation: Any = field(default=None, repr=False)
    """Its subclass of `Check`."""
    copies: Mapping[Probe, Probe] = field(default_factory=dict, repr=False)
    """While it runs: for each image that is left out as a copy, the one that counts."""
    reading: Reading | None = None
    """Beside an original: how the objects of both are picked."""
    advisory: bool = False
    """It gives no result, and only says where a loss begins: the model's predictions judge it."""

    @functools.cached_property
    def scoring(self) -> Hashable:
        """Equal for two checks that give a model the same scores, whatever their limits."""
        teacher = None if self.implementation.scores_teacher else self.teacher
        method = {k: v for k, v in self.options if not k.startswith(("min_", "max_"))}
        return (
            self.name,
            teacher,
            repr(method | {"ratchet": None, "teacher": None}),
            self.probes,
            self.reading,
        )


@dataclass(frozen=True)
class ModelSpec:
    name: str
    source: str
    base: Path = field(default_factory=Path.cwd)
    """The folder that paths inside `source` start from."""
    revision: str | None = None
    weights: str | None = None
    args: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None
    checkpoint_key: str | None = None
    size: int | None = None
    preprocess: Mapping[str, Any] = field(default_factory=dict)
    optional: bool = False
    required: bool = False
    """It must load even though it is optional, and so must its teacher."""
    checkpoint_given: bool = False
    """The checkpoint came from the command line, not from the suite."""
    reference: bool = False
    golden_of: str | None = None
    tolerance: Tolerance = "exact"
    checks: tuple[CheckSpec, ...] = ()
    module: Any = field(default=None, repr=False, compare=False)
    """A `torch.nn.Module` in memory, which stands in for what `source` would load."""
    adapter: Path | None = None
    checkpoint_of: str | None = None
    """The model that it stands in for, as one checkpoint of several."""
    started_from: str | None = None
    """A reference model with the weights that training began with. It must not be clearly worse."""
    original: str | None = None
    """A model whose own predictions this one's must not be worse than."""
    inherited_recipe: Recipe | None = None
    """Its original's, for an export that does not say how it is to be shown a photo."""
    head: Head | None = field(default=None, repr=False, compare=False)
    """Where a command has loaded it already."""
    step: int | None = None
    """Of training, where the caller gives it."""
    health: Mapping[str, Any] | None = field(default_factory=dict)
    """As a teacher: the limits that its own `checks` state for `health`; None if that is off."""
    untrained: bool = False
    """Its weights are replaced by random ones."""
    width: int | None = None
    """Where the input is not square; `size` is then its height."""
    labels: tuple[str, ...] = ()
    """The classes of a zero-shot classifier."""
    prompt: str = DEFAULT_PROMPT

    @property
    def shape(self) -> Shape | None:
        return (self.size, self.width or self.size) if self.size else None

    @property
    def prefix(self) -> str:
        return self.source.partition(":")[0]

    @property
    def target(self) -> str:
        return self.source.partition(":")[2]

    @property
    def golden_owner(self) -> str:
        return self.golden_of or self.name

    @property
    def teachers(self) -> set[str]:
        return {check.teacher for check in self.checks if check.teacher}


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path | None
    golden: Path
    models: Mapping[str, ModelSpec]
