"""What a source hands to the runner, and what the sources share."""

from __future__ import annotations

import hashlib
import http.client
import math
import urllib.error
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch

from vitcheck.errors import ModelError, UnavailableError, describe
from vitcheck.files.storage import file_digest
from vitcheck.models.anatomy import Part
from vitcheck.spec import Recipe

if TYPE_CHECKING:
    from vitcheck.inference.predictions import Predictor
    from vitcheck.models.checkpoints import LoadedCheckpoint

Raw = Mapping[str, Any]
"""Any of `features` `(B, D, h, w)`, `cls_token` `(B, D)` and `logits` `(B, C)`, and other outputs
under their own names: each a batch, or a list with a tensor for each image."""


def _call(module: torch.nn.Module, images: torch.Tensor) -> Raw:
    return named_outputs(module(images), len(images))


def named_outputs(value: Any, count: int, name: str = "") -> dict[str, Any]:
    """The tensors in whatever a model returned for `count` images, under dotted names."""
    if isinstance(value, torch.Tensor):
        return {name or "output": value}
    if isinstance(value, list) and len(value) == count and _one_for_each_image(value):
        each = [named_outputs(own, 0, name) for own in value]
        return {key: [own[key] for own in each] for key in each[0]}
    if is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, list | tuple):
        keys = getattr(value, "_fields", None)
        value, name = (
            dict(zip(keys or range(len(value)), value, strict=True)),
            name or ("" if keys else "output"),
        )
    found: dict[str, Any] = {}
    for key, inner in value.items() if isinstance(value, Mapping) else ():
        found |= named_outputs(inner, count, f"{name}.{key}" if name else str(key))
    return found


def _one_for_each_image(values: list[Any]) -> bool:
    """Detectors give a dict or an `(N, K)` table for each image; a pyramid is a list of batches."""
    return bool(values) and all(
        isinstance(own, Mapping) or (isinstance(own, torch.Tensor) and own.ndim <= 2)
        for own in values
    )


@dataclass(frozen=True)
class Network:
    """An architecture with its published weights, or with none if the suite has a checkpoint."""

    module: torch.nn.Module
    forward: Callable[[Any, torch.Tensor], Raw] = _call
    """Runs the module that it is given, which may be a copy, on a normalised batch."""
    recipe: Recipe | None = None
    """The published preprocessing; None where there is none."""
    recipe_assumed: bool = False
    """The recipe is the architecture's usual one, and not known to be these weights' own."""
    patch_size: int | None = None
    fixed_size: bool = False
    """It takes `recipe.shape` only."""
    labels: Sequence[str] | None = None
    labels_stated: bool = False
    """They are the suite's, so a head with another number of classes is an error."""
    libraries: tuple[str, ...] = ()
    """The packages whose versions go into a golden."""
    convert: Callable[[dict[str, torch.Tensor]], dict[str, torch.Tensor]] | None = None
    """Renames another valid checkpoint layout into the module's own."""
    siblings: Callable[[], Iterator[tuple[str, Mapping[str, tuple[int, ...]]]]] | None = None
    """Related architectures and their weights' shapes, to name the one that a checkpoint fits."""
    channels: int | None = None
    """How many input channels it takes, where the source knows."""
    notes: tuple[str, ...] = ()
    """What the report should say of it, such as a preprocessing step that is not reproduced."""
    sigmoid: bool = False
    """Each class has a probability of its own, where a softmax would make them add up to 1."""
    finish: Callable[[Any], torch.nn.Module] | None = None
    """Makes the module that runs out of `module`, once that has its final weights."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """For a whole model, its backbone and its heads by their modules' names. The rest is neck."""
    inner_values: Callable[[torch.Tensor], list[torch.Tensor]] | None = None
    """For a model with no modules to hook, the maps and tokens that it computes for one image."""
    unchecked: tuple[str, ...] = ()
    """Parts of the published model that are not run, so that no golden vouches for them."""
    predictor: Callable[[Any], Predictor | None] | None = None
    """Takes a whole `Model`. It runs `model.network.module`, with `model.recipe`'s size and
    normalisation, on `model.device` and under `devices.autocast` for `model.precision`.
    With none, a network that gives `logits` is a classifier."""
    overflow: Callable[[torch.Tensor], str | None] | None = None
    """For an fp16 graph: says which node first passes fp16's range on a normalised batch."""
    loaded: LoadedCheckpoint | None = None
    """Where the source has put the suite's checkpoint into `module` itself."""
    tensors: bool = True
    """False for a source of predictions alone, whose module is empty."""
    exported: bool = False
    """As a copy, it is shown what its original is shown, whatever recipe its file states."""
    move_to: Callable[[torch.device], str] | None = None
    """For a file that another runtime runs: takes it to the device, and says where it runs."""


class FileModule(torch.nn.Module):
    """Files that another runtime runs. Their digest stands in where weights are hashed."""

    def __init__(self, files: Iterable[Path]) -> None:
        super().__init__()
        digest = hashlib.sha256(b"".join(bytes.fromhex(file_digest(file)) for file in files))
        self.register_buffer("file", torch.tensor(list(digest.digest())))

    def __deepcopy__(self, _: object) -> Self:
        """A runtime's session cannot be copied, and has no state that a copy would protect."""
        twin = type(self).__new__(type(self))
        torch.nn.Module.__init__(twin)
        vars(twin).update(vars(self) | vars(twin))
        twin.register_buffer("file", self.get_buffer("file"))
        return twin


MAX_EXTRA_TOKENS = 16
"""Class tokens and registers."""


def grid_of(tokens: int, images: torch.Tensor, patch: object = None) -> tuple[int, int]:
    """The rows and columns of the patches among the tokens that a `(B, C, H, W)` batch gave."""
    height, width = images.shape[2:]

    def fits(grid: tuple[int, int]) -> bool:
        return min(grid) > 0 and 0 <= tokens - math.prod(grid) <= MAX_EXTRA_TOKENS

    if isinstance(patch, int) and fits(grid := (height // patch, width // patch)):
        return grid
    if height == width:
        return math.isqrt(tokens), math.isqrt(tokens)
    # A hierarchy such as Swin halves its grid, and either pads or drops an odd row.
    whole = [step for step in range(1, height + 1) if height % step == width % step == 0]
    grids = [
        (rounded(height / step), rounded(width / step))
        for step in (*whole, 4, 8, 14, 16, 32, 64)
        for rounded in (math.floor, math.ceil)
    ]
    if not any(map(fits, grids)):
        raise ModelError(f"its {tokens} tokens form no patch grid over {height} x {width} px")
    return max(filter(fits, grids), key=math.prod)


def tokens_to_grid(tokens: torch.Tensor, rows: int, columns: int) -> dict[str, torch.Tensor]:
    """`(B, T, D)` with the patches last. Of the tokens before them, the first is CLS."""
    extra = tokens.shape[1] - rows * columns
    if not 0 <= extra <= MAX_EXTRA_TOKENS:
        raise ModelError(
            f"its {tokens.shape[1]} tokens do not form a {rows} x {columns} patch grid"
        )
    grid = {"features": tokens[:, extra:].mT.unflatten(2, (rows, columns))}
    return grid | {"cls_token": tokens[:, 0]} if extra else grid


def shapes_of(build: Callable[[], torch.nn.Module]) -> dict[str, tuple[int, ...]]:
    """An architecture's weights by shape, without allocating them."""
    with torch.device("meta"):
        return {key: tuple(value.shape) for key, value in build().state_dict().items()}


def random_weights(module: torch.nn.Module, twin: torch.nn.Module) -> list[str]:
    """The weights that differ between two loads of one model, so came from no file."""
    pairs = zip(module.named_parameters(), twin.parameters(), strict=True)
    return [name for (name, one), other in pairs if not one.allclose(other, 0, 0, equal_nan=True)]


@contextmanager
def tapped(module: torch.nn.Module) -> Iterator[list[Any]]:
    """Yields a list that receives the module's first input and its output."""
    seen: list[Any] = []
    with module.register_forward_hook(lambda _, inputs, output: seen.extend((inputs[:1], output))):
        yield seen


@contextmanager
def downloading(source: str) -> Iterator[None]:
    """Tells a download that is out of reach from a damaged file, which is never excused."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        offline = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)
        while cause is not None and not isinstance(cause, offline):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        raise UnavailableError(
            f"the weights could not be downloaded ({describe(cause)}). Run it once where "
            f"{source}'s downloads can be reached, or name a copy with --checkpoint."
        ) from error
