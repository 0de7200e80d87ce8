"""A score with its interval, and the base of every record that a report reads."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field


class FrozenModel(BaseModel):
    """An immutable record whose bytes travel through JSON as base64."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Score(FrozenModel):
    """With its 95% interval over images."""

    value: float
    low: float | None = None
    high: float | None = None
    per_image: dict[str, float] = Field(default={}, exclude=True, repr=False)
    """For paired tests, by image id. Their mean is the score, or near it."""
    noise: float = Field(default=0, exclude=True, repr=False)
    """A standard error that more images would not lower, such as that of a fine-tune's seeds."""
    runs: int = Field(default=0, exclude=True, repr=False)
    """How many runs `noise` was estimated from; 0 where it is taken as known."""
    chance: float | None = Field(default=None, exclude=True, repr=False)
    """What a guess scores that does not see the image, where that is known."""

    def metrics(self, name: str) -> dict[str, float]:
        """As a result's metrics."""
        ends = {f"{name}_low": self.low, f"{name}_high": self.high}
        return {name: self.value} | {key: end for key, end in ends.items() if end is not None}

    def __str__(self) -> str:
        interval = "" if self.low is None else f" (95%: {self.low:.3f} to {self.high:.3f})"
        return f"{self.value:.3f}{interval}"
