"""A loaded model: pixels in, `Outputs` out, whichever library it came from."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vitcheck.core import devices
from vitcheck.core.names import shortest
from vitcheck.core.outputs import Outputs
from vitcheck.core.spec import ModelSpec, Precision, Recipe, size_text
from vitcheck.data import images
from vitcheck.errors import ModelError, VitcheckError, describe
from vitcheck.metrics import sketch
from vitcheck.models import anatomy
from vitcheck.models.network import Network
from vitcheck.results import ModelInfo, Note

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_RANKS = {"features": (4, "(B, D, h, w)"), "cls_token": (2, "(B, D)"), "logits": (2, "(B, C)")}


@dataclass(eq=False)
class Model:
    spec: ModelSpec
    network: Network
    recipe: Recipe
    device: torch.device
    precision: Precision = "fp32"
    note_details: tuple[Note, ...] = ()
    checkpoint_file: Path | None = None
    render: Callable[[Image.Image, images.View], images.Pixels] = images.render
    most: int | None = None
    """The largest batch worth trying, once a larger one has run out of memory."""

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.note_details)

    @functools.cached_property
    def checkpoint(self) -> tuple[str | None, int | None]:
        """Where its weights came from, as the user would type it, and their training step."""
        if (file := self.checkpoint_file) is None:
            return None, None
        from vitcheck.models.checkpoints.steps import recorded_step

        whole = file.parent if file.name.endswith((".json", ".metadata")) else file  # of shards
        return shortest(whole), recorded_step(whole)

    def info(self, suite: str, *more: Note) -> ModelInfo:
        return ModelInfo(
            suite=suite,
            name=self.spec.name,
            source=self.spec.source,
            parameters=self.parameters,
            size=self.recipe.size,
            width=self.recipe.width,
            checkpoint=self.checkpoint[0],
            checkpoint_of=self.spec.checkpoint_of,
            step=self.checkpoint[1],
            golden_of=self.spec.golden_of,
            notes=(*self.notes, *(note.text for note in more)),
            note_details=(*self.note_details, *more),
        )

    @property
    def view(self) -> images.View:
        return images.View(self.recipe)

    @property
    def whole_view(self) -> images.View:
        """All of the image, unless the suite itself asks for a crop."""
        if {"fit", "crop_fraction"} & self.spec.preprocess.keys():
            return self.view
        return images.View(replace(self.recipe, fit="squash", crop_fraction=1.0))

    @property
    def parameters(self) -> int | None:
        return sum(weight.numel() for weight in self.network.module.parameters()) or None

    @functools.cached_property
    def blocks(self) -> list[torch.nn.Module]:
        return anatomy.blocks(self.network.module)

    @functools.cached_property
    def parts(self) -> dict[str, str]:
        """Digests of the weights, part by part. A passing run never needs them."""
        return anatomy.weight_digests(self.network.module)

    @property
    def weights_sha256(self) -> str:
        return hashlib.sha256("".join(self.parts.values()).encode()).hexdigest()

    @functools.cached_property
    def libraries(self) -> dict[str, str]:
        names = ("vitcheck", "torch", "pillow", *self.network.libraries)
        return {name: version(name) for name in names}

    @functools.cached_property
    def canary(self) -> Outputs:
        """The answer to the canary, always in fp32."""
        return self.forward(self.canary_input(self.recipe), "fp32")

    def canary_input(self, recipe: Recipe) -> torch.Tensor:
        pixels = images.canary(self.recipe.size, self.recipe.channels, self.recipe.width)
        return self.normalise(torch.from_numpy(pixels)[None], recipe)

    def pixels(self, photo: images.DecodedImage, view: images.View) -> images.Pixels:
        """`(H, W, channels)`: one view of a decoded file, before normalisation."""
        layers = [self.render(layer, view) for layer in photo.layers]
        joined = layers[0] if len(layers) == 1 else np.dstack(layers)
        return images.channels(joined, view.recipe.channels)

    def labels(self, classes: int) -> list[str] | None:
        """The classes' names, if the source knows that many."""
        known = self.network.labels
        return (
            [str(label) for label in known] if known is not None and len(known) == classes else None
        )

    def normalise(self, pixels: torch.Tensor, recipe: Recipe) -> torch.Tensor:
        """uint8 `(B, H, W, C)` to fp32 `(B, C, H, W)` on the device."""
        values = torch.tensor([recipe.mean, recipe.std], dtype=torch.float32)[..., None, None]
        # On CUDA a blocking copy would wait for all the queued work. On MPS, one that does not
        # block may read its source after it is freed.
        values = values.to(self.device, non_blocking=self.device.type == "cuda")
        scaled = pixels.to(self.device).permute(0, 3, 1, 2).contiguous().float() / 255
        return scaled.sub_(values[0]).div_(values[1])

    def run(self, pixels: torch.Tensor) -> Outputs:
        """One forward pass of each image; a batch that runs out of memory is halved."""
        parts, start = [], 0
        while start < len(pixels):
            batch = pixels[start : start + (self.most or len(pixels))]
            try:
                parts.append(self.forward(self.normalise(batch, self.recipe), self.precision))
                start += len(batch)
            except RuntimeError as error:
                if not devices.out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise ModelError(
                        f"one image at {size_text(*self.recipe.shape)} px does not fit in the "
                        f"memory of {self.device}"
                    ) from error
                self.most = len(batch) // 2
        return Outputs.join(parts)

    def forward(self, batch: torch.Tensor, precision: Precision) -> Outputs:
        """Lower precisions use autocast, so the same weights can run the canary in fp32."""
        # A caller's autocast would keep our casts of its weights, which have no gradients.
        lower = (
            torch.autocast(self.device.type, _DTYPES[precision], cache_enabled=False)
            if precision in _DTYPES
            else ExitStack()
        )
        try:
            with _Trace(self.blocks).listen() as trace, lower:
                raw = self.network.forward(self.network.module, batch)
        except Exception as error:
            if isinstance(error, VitcheckError) or (
                isinstance(error, RuntimeError) and devices.out_of_memory(error)
            ):
                raise
            raise ModelError(
                f"the forward pass failed at {size_text(*batch.shape[2:])} px: {describe(error)}"
            ) from error
        return _outputs(raw, trace, len(batch))


class _Trace:
    """Sketches the embedding and each block's output as the forward pass goes by."""

    def __init__(self, blocks: list[torch.nn.Module]) -> None:
        self.blocks = blocks
        self.sketches: list[torch.Tensor] = []
        self.last: torch.Tensor | None = None
        self.aligned = False
        """The first sketch is the embedding's, so the others count the blocks."""

    @contextmanager
    def listen(self) -> Iterator[_Trace]:
        with ExitStack() as hooks:
            for block in self.blocks:
                hooks.enter_context(block.register_forward_pre_hook(self._enter, with_kwargs=True))
                hooks.enter_context(
                    block.register_forward_hook(lambda _, __, output: self._add(output))
                )
            yield self

    def _enter(self, _: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
        if not self.sketches:
            self._add(inputs or tuple(named.values()))
            self.aligned = bool(self.sketches)

    def _add(self, value: Any) -> None:
        tokens = anatomy.first_tensor(value)
        if tokens is not None and tokens.ndim in (3, 4) and tokens.is_floating_point():
            self.last = tokens.flatten(2).mT if tokens.ndim == 4 else tokens
            with torch.autocast(tokens.device.type, enabled=False):
                self.sketches.append(sketch.of_stage(self.last))


def _outputs(raw: object, trace: _Trace, count: int) -> Outputs:
    if not isinstance(raw, Mapping) or all(
        raw.get(name) is None for name in ("features", "logits")
    ):
        got = f"the keys {list(raw)}" if isinstance(raw, Mapping) else f"a {type(raw).__name__}"
        raise ModelError(
            "its forward must return a dict with `features` (B, D, h, w) and/or `logits` (B, C), "
            f"but returned {got}"
        )
    given = {name: raw[name] for name in _RANKS if raw.get(name) is not None}
    for name, value in given.items():
        rank, form = _RANKS[name]
        if (
            not isinstance(value, torch.Tensor)
            or value.ndim != rank
            or len(value) != count
            or not value.numel()
        ):
            got = (
                str(tuple(value.shape)) if isinstance(value, torch.Tensor) else type(value).__name__
            )
            raise ModelError(
                f"`{name}` must be a tensor of shape {form} with B = {count}, not {got}"
            )
    given = {name: value.float() for name, value in given.items()}
    sketches = [each for each in trace.sketches if len(each) == count]
    stages = torch.stack(sketches, 1) if sketches and trace.aligned else None
    if "features" not in given:
        return Outputs(cls=given.get("cls_token"), logits=given["logits"], stages=stages)
    rows, columns = given["features"].shape[2:]
    features = given["features"].flatten(2).mT.contiguous()
    last = trace.last
    if last is None or len(last) != count or not 0 <= last.shape[1] - rows * columns <= 16:
        last = features
    norms = last[:, -rows * columns :].float().norm(dim=-1)
    return Outputs(
        features, (rows, columns), given.get("cls_token"), given.get("logits"), stages, norms
    )
