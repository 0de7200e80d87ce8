"""A suite after reading: every path absolute, every default filled in. Knows no torch."""

from __future__ import annotations

import functools
import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from vitcheck.results import Kind
from vitcheck.spec.heads import Head, Reading
from vitcheck.spec.recipe import Recipe as Recipe
from vitcheck.spec.recipe import Shape as Shape

Precision = Literal["fp32", "bf16", "fp16"]
Tolerance = Literal["exact", "reduced", "quantized"]
StrPath = str | os.PathLike[str]
DEFAULT_PROMPT = "This is a photo of {}."
"""That of transformers' zero-shot pipeline."""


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
