"""What `show` gives back. Its reports read these values and nothing else."""

from __future__ import annotations

from vitcheck.results import FrozenModel, ModelInfo, Panel, Prediction


class FirstLayer(FrozenModel):
    """The first layer that the pixels meet."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    width: int
    """The features that it gives each place."""
    grid: tuple[int, int]
    parameters: int

    @property
    def cuts_patches(self) -> bool:
        """Whether it projects pieces that neither overlap nor leave gaps."""
        return self.kernel == self.stride != (1, 1)


class ArchitectureSummary(FrozenModel):
    """The way from pixels to outputs, as one forward pass took it. An export hides its inside."""

    stem: FirstLayer | None = None
    tokens: int | None = None
    """How many enter the first block; None where that block takes a feature map."""
    special: dict[str, int] = {}
    """The tokens that are not patches, such as `CLS` and `register`, with their counts."""
    blocks: int = 0
    features: tuple[int, int, int] | None = None
    """Rows, columns and width of the output grid."""
    classes: int | None = None

    @property
    def grid(self) -> tuple[int, int] | None:
        """The patches that the image is cut into, or else the cells of the output."""
        if self.stem and self.stem.cuts_patches:
            return self.stem.grid
        return self.features[:2] if self.features else None


class TopK(FrozenModel):
    top: tuple[Prediction, ...]
    spread: int
    """How many classes it takes to hold 90% of the probability."""
    sigmoid: bool = False
    """Each class has a probability of its own, so they need not add up to 1."""


class ModelInspection(FrozenModel):
    """How one model saw the image."""

    model: ModelInfo
    png: bytes
    """Its input, at full size and before normalisation."""
    recipe: str
    architecture: ArchitectureSummary
    panel: Panel
    outliers: tuple[tuple[int, int], ...] | None = None
    """Row and column of each high-norm patch; None unless they were asked for."""
    top_k: TopK | None = None
    repeat: bool = False
    """The model has been described already, with an earlier image."""


class ModelFailure(FrozenModel):
    """A model that could not be shown."""

    name: str
    message: str


class ShowReport(FrozenModel):
    """One image, and what each model made of it."""

    image: str
    width: int
    height: int
    inspections: tuple[ModelInspection, ...] = ()
    failures: tuple[ModelFailure, ...] = ()

    @property
    def panels(self) -> list[Panel]:
        return [inspected.panel for inspected in self.inspections]

    @property
    def exit_code(self) -> int:
        return 2 if self.failures or not self.inspections else 0
