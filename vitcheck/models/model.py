"""A loaded model: pixels in, `Outputs` out, whichever library it came from."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from PIL import Image

from vitcheck.data import images
from vitcheck.errors import ModelError
from vitcheck.files.names import shortest
from vitcheck.inference import devices
from vitcheck.inference.outputs import Outputs, Tensors
from vitcheck.inference.predictions import Prediction, Predictor
from vitcheck.metrics import sketch
from vitcheck.models import anatomy, pyramid
from vitcheck.models.network import Network, Raw
from vitcheck.models.predictors.checked import CheckedPredictor, library_errors
from vitcheck.results import ModelInfo, Note
from vitcheck.spec import ModelSpec, Precision, Recipe
from vitcheck.spec.recipe import size_text

if TYPE_CHECKING:
    from vitcheck.models.finetune import Detector, TrainingBatch

T = TypeVar("T")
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
    original_shapes: Mapping[str, list[int]] = field(default_factory=dict)
    """For a copy, its original's `Outputs.shapes`, by which an unnamed output is known."""
    kept: bool = False
    """It outlives its turn, so collecting garbage after that would free nothing."""
    facts: dict[str, Any] = field(default_factory=dict, init=False)

    def fact(self, name: str, find: Callable[[], T]) -> T:
        """Something that needs the loaded network or long work, in JSON's types.

        The cache keeps a reference model's facts, so that a later run need not load it.
        """
        found = self.facts[name] = find()
        return found

    @property
    def loaded(self) -> bool:
        """A reference model that the cache knows may never need to."""
        return "network" in vars(self)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note.text for note in self.note_details)

    @functools.cached_property
    def checkpoint(self) -> tuple[str | None, int | None]:
        """Where its weights came from, as the user would type it, and their training step."""
        if (file := self.checkpoint_file) is None:
            return None, None
        from vitcheck.models.checkpoints.locate import is_index
        from vitcheck.models.checkpoints.steps import recorded_step

        whole = file.parent if is_index(file) else file
        return shortest(whole), recorded_step(whole)

    def info(self, suite: str, *more: Note, **fields: Any) -> ModelInfo:
        return ModelInfo(
            suite=suite,
            name=self.spec.name,
            source=self.spec.source,
            parameters=self.parameters,
            size=self.recipe.size,
            width=self.recipe.width,
            checkpoint=self.checkpoint[0],
            checkpoint_of=self.spec.checkpoint_of,
            step=self.checkpoint[1] if self.spec.step is None else self.spec.step,
            golden_of=self.spec.golden_of,
            notes=(*self.notes, *(note.text for note in more)),
            note_details=(*self.note_details, *more),
            **fields,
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
        def count() -> int:
            return sum(weight.numel() for weight in self.network.module.parameters())

        return self.fact("parameters", count) or None

    @property
    def unchecked(self) -> Sequence[str]:
        return self.fact("unchecked", lambda: self.network.unchecked)

    @property
    def architecture(self) -> str:
        """Equal for two models that differ in their weights alone."""

        def digest() -> str:
            module = self.network.module
            shapes = [(name, weight.shape) for name, weight in module.named_parameters()]
            parts = self.spec.source, dict(self.spec.args), shapes, module, self.recipe
            return hashlib.sha256(ascii(parts).encode()).hexdigest()

        return self.fact("architecture", digest)

    @functools.cached_property
    def blocks(self) -> list[torch.nn.Module]:
        return anatomy.blocks(self.network.module)

    @functools.cached_property
    def block_names(self) -> list[str]:
        names = {module: name for name, module in self.network.module.named_modules()}
        return [names[block] for block in self.blocks]

    def part_of(self, name: str) -> anatomy.Part | None:
        """Whether a module or a weight of a whole model lies in its backbone, neck or head."""
        return anatomy.part_of(name, self.network.parts)

    @functools.cached_property
    def parts(self) -> dict[str, str]:
        """Digests of the weights, part by part. A passing run never needs them."""
        return self.fact("parts", lambda: anatomy.weight_digests(self.network.module))

    @property
    def weights_sha256(self) -> str:
        return hashlib.sha256("".join(self.parts.values()).encode()).hexdigest()

    @functools.cached_property
    def libraries(self) -> dict[str, str]:
        def versions() -> dict[str, str]:
            names = ("vitcheck", "torch", "pillow", *self.network.libraries)
            return {name: version(name) for name in names}

        return self.fact("libraries", versions)

    @functools.cached_property
    def predictor(self) -> Predictor | None:
        """The way to a whole model's own predictions; None for a backbone."""
        network = self.network
        with library_errors("it cannot give predictions"):
            found = network.predictor(self) if network.predictor else None
        if found and found.kind == "classes" and max(self.recipe.bands or [0]) > 2:
            return None  # a `Photo` is RGB, so its logits must serve
        stated = network.labels if network.labels_stated else None
        return found and CheckedPredictor(found, stated or ())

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
        known = self.fact("labels", lambda: [str(label) for label in self.network.labels or ()])
        return known if len(known) == classes else None

    def normalise(self, pixels: torch.Tensor, recipe: Recipe) -> torch.Tensor:
        """uint8 `(B, H, W, C)` to fp32 `(B, C, H, W)` on the device."""
        values = torch.tensor([recipe.mean, recipe.std], dtype=torch.float32)[..., None, None]
        # On CUDA a blocking copy would wait for all the queued work. On MPS, one that does not
        # block may read its source after it is freed.
        values = values.to(self.device, non_blocking=self.device.type == "cuda")
        planes = pixels.to(self.device).permute(0, 3, 1, 2)
        scaled = planes.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        return scaled.div_(255).sub_(values[0]).div_(values[1])

    def run(self, pixels: torch.Tensor) -> Outputs:
        """One forward pass of each image."""
        return Outputs.join([*self._in_batches(pixels, self._pass)])

    def _pass(self, pixels: torch.Tensor) -> Outputs:
        return self.forward(self.normalise(pixels, self.recipe), self.precision)

    def predict(self, predictor: Predictor, prepared: Sequence[Any]) -> list[Prediction]:
        return [each for part in self._in_batches(prepared, predictor.predict) for each in part]

    def _in_batches(self, pixels: Any, work: Callable[[Any], T]) -> Iterator[T]:
        """A batch that runs out of memory is halved."""
        start = 0
        while start < len(pixels):
            batch = pixels[start : start + (self.most or len(pixels))]
            try:
                yield work(batch)
                start += len(batch)
            except _NotABatchError:
                self.most = 1
            except RuntimeError as error:
                if not devices.out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise ModelError(
                        f"one image at {size_text(*self.recipe.shape)} px does not fit in the "
                        f"memory of {self.device}"
                    ) from error
                self.most = len(batch) // 2

    @functools.cached_property
    def strides(self) -> list[int]:
        """Those of its `levels`. A plain ViT has one."""

        def find() -> list[int]:
            pixels = images.canary(self.recipe.size, self.recipe.channels, self.recipe.width)
            levels = next(self.levels(torch.from_numpy(pixels)[None]))
            ratios = [self.recipe.size / level.shape[1] for level in levels]
            # Each stage halves its map, and pads an odd row.
            return [2 ** round(math.log2(r)) if ratios[1:] else round(r) for r in ratios]

        return self.fact("strides", find)

    def levels(self, pixels: torch.Tensor) -> Iterator[Sequence[torch.Tensor]]:
        """For each image, the `(D, h, w)` maps that a detector's neck would read, finest first."""

        def read(batch: torch.Tensor) -> list[torch.Tensor]:
            layers = pyramid.backbone(self.network, self.network.module)
            with pyramid.Pyramid(self.recipe.shape).listen(layers) as maps:
                outputs = self._pass(batch)
            return maps.levels(outputs.patches.mT.unflatten(2, outputs.grid))

        for maps in self._in_batches(pixels, read):
            yield from zip(*maps, strict=True)

    def finetuned(
        self, classes: int, batches: Iterable[TrainingBatch], steps: int, seed: int
    ) -> Detector:
        """A copy of the backbone, trained under a small head. `seed` also governs `batches`."""
        from vitcheck.models import finetune

        network = self.network  # if that has yet to load, it draws random numbers
        with finetune.seeded(seed):
            normalise = functools.partial(self.normalise, recipe=self.recipe)
            example = self.canary_input(self.recipe)
            detector = finetune.Detector(network, normalise, example, classes)
            detector.train(batches, steps)
        return detector

    def forward(self, batch: torch.Tensor, precision: Precision) -> Outputs:
        """Lower precisions use autocast, so the same weights can run the canary in fp32."""
        lower = devices.autocast(self.device, precision)
        with (
            library_errors(f"the forward pass failed at {size_text(*batch.shape[2:])} px"),
            _Trace(self.blocks, self._after_features).listen() as trace,
            lower,
        ):
            raw = self.network.forward(self.network.module, batch)
        outputs = _outputs(_with_roles(raw, self.original_shapes), trace, len(batch))
        if self.network.labels_stated:
            self._verify_labels(outputs.logits)
        return outputs

    def _verify_labels(self, logits: torch.Tensor | None) -> None:
        given = len(self.network.labels or ())
        # A copy inherits them, and may lack the head.
        if logits is None and not (self.spec.golden_of or self.predictor):
            raise ModelError(
                "`labels` names a classifier's classes, and it has no classifier head; of "
                "backbones, only CLIP and SigLIP from hf:, with both towers, take labels"
            )
        if logits is not None and max(logits.shape[1], 2) != given:
            raise ModelError(
                f"`labels` has {given:,} names, and its head {logits.shape[1]:,} classes"
            )

    @functools.cached_property
    def _after_features(self) -> set[int]:
        names = enumerate(self.block_names)
        return {index for index, name in names if self.part_of(name) in ("neck", "head")}


class _NotABatchError(ModelError):
    """An output cannot be divided among a batch's images, so they must be run one at a time."""


class _Trace:
    """Sketches the embedding and each block's output as the forward pass goes by."""

    def __init__(self, blocks: list[torch.nn.Module], after_features: set[int]) -> None:
        self.blocks, self.after_features = blocks, after_features
        self.sketches: list[tuple[int, torch.Tensor]] = []
        """Each with the index of its block."""
        self.last: torch.Tensor | None = None
        self.aligned = False
        """The first sketch is the embedding's, so the others count the blocks."""

    @contextmanager
    def listen(self) -> Iterator[_Trace]:
        with ExitStack() as hooks:
            for index, block in enumerate(self.blocks):
                hooks.enter_context(block.register_forward_pre_hook(self._enter, with_kwargs=True))
                leave = functools.partial(self._leave, index)
                hooks.enter_context(block.register_forward_hook(leave))
            yield self

    def _enter(self, _: torch.nn.Module, inputs: tuple[Any, ...], named: dict[str, Any]) -> None:
        if not self.sketches:
            self._add(-1, inputs or tuple(named.values()))
            self.aligned = bool(self.sketches)

    def _leave(self, index: int, _: torch.nn.Module, __: Any, output: Any) -> None:
        self._add(index, output)

    def _add(self, index: int, value: Any) -> None:
        tokens = anatomy.first_tensor(value)
        if tokens is not None and tokens.ndim in (3, 4) and tokens.is_floating_point():
            tokens = tokens.flatten(2).mT if tokens.ndim == 4 else tokens
            if index not in self.after_features:
                self.last = tokens
            with torch.autocast(tokens.device.type, enabled=False):
                self.sketches.append((index, sketch.of_stage(tokens)))


def _with_roles(raw: Raw, original: Mapping[str, list[int]]) -> Raw:
    """An export's unnamed vector is the logits or the embedding if it is as long as just one."""
    lengths = {role: original[role] for role in ("logits", "cls_token") if role in original}
    if "features" in original and "features" not in raw:
        lengths.setdefault("cls_token", original["features"][-1:])  # the mean patch
    roles: dict[str, str] = {}
    for name, value in raw.items():
        shape = list(value.shape[1:]) if isinstance(value, torch.Tensor) else None
        fitting = [role for role in lengths if lengths[role] == shape]
        if name not in _RANKS and len(fitting) == 1 and fitting[0] not in (*raw, *roles.values()):
            roles[name] = fitting[0]
    return {
        roles.get(name, name): _as_logits(value) if roles.get(name) == "logits" else value
        for name, value in raw.items()
    }


def _as_logits(values: torch.Tensor) -> torch.Tensor:
    """An export may end in a softmax. The logarithm undoes that, but for a constant."""
    shares = values.shape[1] > 1 and values.min() >= 0 and (values.sum(1) - 1).abs().max() < 0.01
    return values.clamp_min(torch.finfo(values.dtype).tiny).log() if shares else values


def _by_image(raw: Raw, count: int) -> tuple[Tensors, ...]:
    """Integers keep their type. A batch of one may give tensors with no batch axis."""
    split = {}
    for name, value in raw.items():
        if isinstance(value, list) or (value.ndim and len(value) == count):
            split[name] = [own.float() if own.is_floating_point() else own for own in value]
        elif count == 1:
            split[name] = [value.float() if value.is_floating_point() else value]
        else:
            raise _NotABatchError(f"its output `{name}` does not have a row for each image")
    return tuple(dict(zip(split, own, strict=True)) for own in zip(*split.values(), strict=True))


def _outputs(raw: Raw, trace: _Trace, count: int) -> Outputs:
    raw = {name: value for name, value in raw.items() if value is not None}
    if not raw:
        raise ModelError(
            "its forward returned no tensor. Return a dict with `features` (B, D, h, w), "
            "`logits` (B, C), or other outputs under their own names"
        )
    given = {name: raw[name] for name in _RANKS if name in raw}
    if isinstance(logits := given.get("logits"), list) or getattr(logits, "ndim", 0) > 2:
        del given["logits"]  # for each query or pixel, and not for the image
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
    sketches = [each for each in trace.sketches if len(each[1]) == count and trace.aligned]
    outputs = Outputs(
        cls=given.get("cls_token"),
        logits=given.get("logits"),
        stages=torch.stack([values for _, values in sketches], 1) if sketches else None,
        others=_by_image({name: raw[name] for name in raw if name not in given}, count),
        blocks=tuple(index for index, _ in sketches[1:]),
    )
    if "features" not in given:
        return outputs
    rows, columns = given["features"].shape[2:]
    features = given["features"].flatten(2).mT.contiguous()
    last = trace.last
    if last is None or len(last) != count or not 0 <= last.shape[1] - rows * columns <= 16:
        last = features
    norms = last[:, -rows * columns :].float().norm(dim=-1)
    return replace(outputs, features=features, grid=(rows, columns), norms=norms)
