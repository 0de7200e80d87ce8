"""From a `ModelSpec` to a `Model`: source, checkpoint, preprocessing and device."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch

from vitcheck.errors import ModelError, VitcheckError, describe
from vitcheck.models.checkpoints import LoadedCheckpoint
from vitcheck.models.fitting import load_checkpoint
from vitcheck.models.model import Model
from vitcheck.models.network import Network
from vitcheck.models.predictors.outputs import classifier
from vitcheck.models.training_layers import fake_quantisers, freeze_ranges, local_copy
from vitcheck.models.untrained import randomise
from vitcheck.results import Note, NoteReason
from vitcheck.spec import ModelSpec, Precision, Recipe, Shape
from vitcheck.spec.recipe import size_text
from vitcheck.spec.registry import SOURCES
from vitcheck.text import counted

log = logging.getLogger(__name__)

_SOURCE_OF_PACKAGE = {
    "transformers": "hf",
    "timm": "timm",
    "torchvision": "torchvision",
    "lightly_train": "lightly",
    "ultralytics": "ultralytics",
}
NOT_ZERO_SHOT = "only CLIP and SigLIP models from hf:, with both towers, take labels"


def takes_labels(spec: ModelSpec) -> bool:
    """Whether `labels` would make it a zero-shot classifier. No weights are loaded."""
    ask = getattr(SOURCES.load(spec.prefix), "takes_labels", None)
    return bool(ask and ask(spec))


@contextmanager
def open_model(
    spec: ModelSpec,
    device: torch.device,
    precision: Precision = "fp32",
    inherited: Recipe | None = None,
) -> Iterator[Model]:
    """Load a model for evaluation. One in memory is handed back as it was.

    `inherited` is the recipe of the goldens that it is held to, for a model that has none.
    """
    origin = "memory" if spec.module is not None else spec.checkpoint or "its source"
    log.info("%s: loading %s on %s, with weights from %s", spec.name, spec.source, device, origin)
    modes = (
        {part: part.training for part in spec.module.modules()} if spec.module is not None else {}
    )
    try:
        model = _load(spec, device, precision, inherited)
        if spec.untrained:
            model.note_details, model.checkpoint_file = (), None
            randomise(model)
        else:
            freeze_ranges(model.network.module)
        yield model
    finally:
        if modes:
            with suppress(NotImplementedError):
                spec.module.train(modes[spec.module])  # it may do more than set flags, as in LoRA
        for part, training in modes.items():
            part.training = training


def _load(
    spec: ModelSpec, device: torch.device, precision: Precision, inherited: Recipe | None
) -> Model:
    notes: list[Note] = []
    file, is_copy = None, spec.golden_of or spec.inherited_recipe

    def note(reason: NoteReason, text: str) -> None:
        notes.append(Note(reason=reason, text=text))

    try:
        names = spec.labels if spec.labels and not takes_labels(spec) else ()
        spec = replace(spec, labels=()) if names else spec
        network, loaded = _build(spec) if spec.module is None else (_adopt(spec, device), None)
        if names:
            network = replace(network, labels=names, labels_stated=True)
        recipe = network.recipe or Recipe()
        notes += [Note(reason="model", text=text) for text in network.notes]
        assumed = network.recipe is None or network.recipe_assumed
        # Running a half-precision model in fp32 would hide its overflows.
        if precision == "fp32" and (own := _precision_of(network.module)) != "fp32":
            precision = own
            note("precision", f"its weights are {own}, so it runs as with --precision {own}")
        if inherited and (is_copy if network.exported else assumed):
            recipe = inherited.with_shape(*recipe.shape) if network.fixed_size else inherited
            if (
                spec.prefix == "python" and recipe.channels == 3
            ):  # its contract fixes the normalisation
                recipe = replace(recipe, mean=Recipe.mean, std=Recipe.std)
            note("model", f"preprocessing as {spec.golden_of or spec.original}")
            assumed = False
        if loaded:
            note("checkpoint", loaded.note)
            file = loaded.file
            network = replace(network, unchecked=(*network.unchecked, *loaded.left_out))
            if loaded.mean and loaded.std:
                recipe, assumed = replace(recipe, mean=loaded.mean, std=loaded.std), False
        if spec.adapter and spec.module is None:
            from vitcheck.models.checkpoints.adapter import apply_adapter

            merged, said = apply_adapter(network.module, spec.adapter)
            network = replace(network, module=merged)
            note("checkpoint", said)
        with suppress(NotImplementedError):  # an exported program's mode is fixed
            network.module.eval()
        network.module.float().to(device)
        if network.move_to:
            note("model", network.move_to(device))
        if network.finish:
            finished = network.finish(network.module).eval().to(device)
            network = replace(network, module=finished, finish=None)
    except VitcheckError:
        raise
    except (Exception, SystemExit) as error:  # a library's failure, or the user's factory's
        raise ModelError(f"{spec.source} could not be loaded: {describe(error)}") from error
    recipe = _customise(recipe, spec, network)
    if spec.shape and spec.shape != recipe.shape:
        notes.append(rounding_note(spec.shape, recipe))
    if assumed and not {"mean", "std"} <= spec.preprocess.keys():
        note("assumed_preprocessing", f"preprocessing assumed: {recipe}")
    if network.exported and not is_copy and inherited not in (None, recipe):
        # Such a golden was recorded before files' metadata was read.
        usual = Recipe().with_shape(*recipe.shape) if network.fixed_size else Recipe()
        if inherited == (recorded := _customise(usual, spec, network)):
            note("model", "its goldens hold ImageNet's preprocessing; `record` takes the file's")
            network, recipe = _predicting_with(recipe, network), recorded
    network = replace(network, predictor=network.predictor or classifier)
    return Model(spec, network, recipe, device, precision, tuple(notes), file)


def _predicting_with(recipe: Recipe, network: Network) -> Network:
    find = network.predictor
    return replace(network, predictor=find and (lambda model: find(replace(model, recipe=recipe))))


def _build(spec: ModelSpec) -> tuple[Network, LoadedCheckpoint | None]:
    source = SOURCES.load(spec.prefix)
    if not spec.checkpoint and hasattr(source, "checkpoint"):  # as `ultralytics:best.pt` names one
        spec = replace(spec, checkpoint=source.checkpoint(spec))
    return load_checkpoint(spec) if spec.checkpoint else (source.load(spec), None)


def _precision_of(module: torch.nn.Module) -> Precision:
    dtypes = {weight.dtype for weight in module.parameters()}
    return "fp16" if torch.float16 in dtypes else "bf16" if torch.bfloat16 in dtypes else "fp32"


def _adopt(spec: ModelSpec, device: torch.device) -> Network:
    module = spec.module
    weights = itertools.chain(module.parameters(), module.buffers())
    moves = any(
        w.device != device or (w.is_floating_point() and w.dtype != torch.float32) for w in weights
    )
    if moves or spec.untrained or fake_quantisers(module):
        module = local_copy(module)  # what follows works in place, and it is the user's
    # A subclass with a forward of its own follows the `python:` contract, not its parent's.
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    package = owner.__module__.partition(".")[0]
    network: Network = SOURCES.load(_SOURCE_OF_PACKAGE.get(package, "python")).adopt(module, spec)
    return network


def at_shape(recipe: Recipe, shape: Shape, network: Network) -> Recipe | None:
    """The recipe at `shape`, in whole patches; None if the network takes another shape only."""
    patch = network.patch_size or 1
    height, width = (side - side % patch for side in shape)
    if network.fixed_size:
        return recipe if recipe.shape in (shape, (height, width)) else None
    if min(shape) < patch:
        raise ModelError(f"size {size_text(*shape)} is smaller than one of its {patch} px patches")
    return recipe.with_shape(height, width)


def rounding_note(asked: Shape, recipe: Recipe) -> Note:
    sizes = f"{size_text(*asked)} rounded down to {size_text(*recipe.shape)}"
    return Note(reason="size", text=f"size {sizes}, a multiple of its patch")


def _customise(recipe: Recipe, spec: ModelSpec, network: Network) -> Recipe:
    shape = spec.shape or recipe.shape
    sized = at_shape(recipe, shape, network)
    if sized is None:
        own = size_text(*recipe.shape)
        raise ModelError(
            f"it takes {own} px only, not {size_text(*shape)}; give this model `size: {own}`"
        )
    if spec.preprocess.get("fit") == "squash":
        sized = replace(sized, crop_fraction=1.0)
    recipe = replace(sized, **spec.preprocess)
    _verify_channels(recipe, network.channels)
    return recipe


def _verify_channels(recipe: Recipe, taken: int | None) -> None:
    given = len(recipe.bands or "RGB")
    if taken and taken != given:
        raise ModelError(
            f"it takes {counted(taken, 'input channel')}, not {given}. Name the file's bands "
            f"that it sees, as in `preprocess: {{bands: {list(range(taken))}}}`"
        )
    if {len(recipe.mean), len(recipe.std)} != {given}:
        raise ModelError(
            f"its mean and std are for {len(recipe.mean)} channels, and it sees {given}. Give "
            "`mean` and `std` in `preprocess`, with one number for each band"
        )
