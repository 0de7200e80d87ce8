"""How a run is carried out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from vitcheck.checks.base.check import Mode
from vitcheck.errors import (
    UsageError,
    suggest,
)
from vitcheck.golden import GoldenStore
from vitcheck.lazy import torch
from vitcheck.spec import ModelSpec, Precision, Recipe

if TYPE_CHECKING:
    from vitcheck.models.model import Model

Progress = Callable[[str, int, int], None]
"""A model's name, the images done, and their total (0 while it loads)."""
Opener = Callable[
    [ModelSpec, "torch.device", Precision, Recipe | None], AbstractContextManager["Model"]
]


@dataclass(frozen=True)
class Settings:
    mode: Mode = "run"
    device: str = "auto"
    precision: Precision = "fp32"
    batch_size: int | None = None
    strict: bool = False
    force: bool = False
    pictures: bool = False
    progress: Progress | None = None
    opener: Opener | None = None
    """Loads each model. `audit` hands in changed ones this way."""
    hold: Callable[[GoldenStore], None] | None = None
    """Takes a model's staged goldens, which `record` then leaves unwritten. `review` asks first."""
    unfit: Mapping[str, str] = field(default_factory=dict)
    """Why each of these models is known not to load. No teacher is run for their sake."""
    prune: bool = False

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            hint = suggest(self.precision, get_args(Precision))
            raise UsageError(f"unknown precision {self.precision!r}. {hint}")
        if self.batch_size is not None and self.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {self.batch_size}")
