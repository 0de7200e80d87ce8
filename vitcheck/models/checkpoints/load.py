"""The steps of loading, in order, and the note that says what was done."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from vitcheck.core.spec import Correction
from vitcheck.core.text import listed
from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.choice import choose
from vitcheck.models.checkpoints.dino_layout import DinoConverter
from vitcheck.models.checkpoints.files import CheckpointContents, read
from vitcheck.models.checkpoints.locate import ADAPTER_CONFIG, locate
from vitcheck.models.checkpoints.matching import ExpectedWeights, WeightMatch
from vitcheck.models.checkpoints.mismatch import Architectures, explain
from vitcheck.models.checkpoints.names import serves_training
from vitcheck.models.checkpoints.normalisation import PerChannel, find_normalisation
from vitcheck.models.checkpoints.parts import (
    Convert,
    Converter,
    find_parts,
    renaming,
    with_conversions,
)
from vitcheck.models.checkpoints.rank_shards import explain_partial

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedCheckpoint:
    """Which file and part were loaded, and the normalisation that they were trained with."""

    note: str
    general_note: str
    """The note without the file's name; empty if that is all it says."""
    mean: PerChannel | None
    std: PerChannel | None
    corrections: tuple[Correction, ...] = ()


def load_into(
    module: nn.Module,
    path: Path,
    *,
    key: str | None = None,
    convert: Convert | None = None,
    architectures: Architectures | None = None,
) -> LoadedCheckpoint:
    """Fill every weight of `module` from the file or folder at `path`.

    `key` is the suite's `checkpoint_key`. `convert` renames another valid layout into the
    module's own; it is shown every candidate part, so it must pass on the keys that it does not
    know. `architectures` is called only on a mismatch, and read up to the first that fits.

    Raises `UnavailableError` if the checkpoint is not there yet, else `CheckpointError`.
    """
    try:
        file = locate(path)
        contents = read(file)
        normalisation = find_normalisation(file, contents, _input_channels(module))
    except OSError as error:
        raise CheckpointError(f"{path} could not be read: {describe(error)}") from error

    target = ExpectedWeights.of(module)
    converters: list[Converter] = [renaming(convert)] if convert else []
    converters.append(DinoConverter(module))
    parts = find_parts(contents, len(target.shapes), converters, key)
    fit = choose(file, [target.compare(part) for part in parts], key)
    if fit.fits and contents.fetch:
        fit = _with_values(fit, contents, target, converters)
    if not fit.fits:
        raise CheckpointError(
            explain_partial(file, contents, fit) or explain(file, fit, target, parts, architectures)
        )

    if untied := target.untied(fit):
        raise CheckpointError(
            f"{file} has values of its own for {listed(untied, 3)}, which the model ties to "
            "another."
        )
    state = target.state(fit)
    _check_types(file, state, module)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise CheckpointError(f"{file} could not be loaded: {describe(error)}") from error
    note = "; ".join(filter(None, [*_remarks(file, contents, fit), normalisation.remark]))
    log.info("read the checkpoint %s", file)
    rest = note.removeprefix(f"loaded {file.name}")
    return LoadedCheckpoint(
        note,
        rest and f"loaded the checkpoint{rest}",
        normalisation.mean,
        normalisation.std,
        normalisation.corrections,
    )


def _with_values(
    fit: WeightMatch,
    contents: CheckpointContents,
    target: ExpectedWeights,
    converters: list[Converter],
) -> WeightMatch:
    """Read the part that was chosen by its shapes, and compare it again."""
    assert contents.fetch
    prefix = fit.part.prefix
    tensors = {
        name.removeprefix(prefix): tensor
        for name, tensor in contents.tensors.items()
        if fit.part.holds(name)
    }
    unneeded = {name for name in fit.ignored if name in fit.part.nested or serves_training(name)}
    values = contents.fetch(prefix + name for name in tensors if name not in unneeded)
    tensors |= {name.removeprefix(prefix): tensor for name, tensor in values.items()}
    parts = with_conversions(replace(fit.part, tensors=tensors, remarks=()), converters)
    return max(map(target.compare, parts), key=lambda fit: (fit.fits, fit.closeness))


def _input_channels(module: nn.Module) -> int:
    return next((part.in_channels for part in module.modules() if isinstance(part, nn.Conv2d)), 3)


def _check_types(file: Path, state: dict[str, Tensor], module: nn.Module) -> None:
    """Copying casts without a word, and quantised integers mean nothing without their scales."""
    for name, _ in module.named_parameters():
        if name in state and not (state[name].is_floating_point() or state[name].is_complex()):
            raise CheckpointError(
                f"{file} stores {name} as {_type_name(state[name])}, so it looks quantised. "
                "Save the weights as floating point, or check an export with an onnx: source."
            )


def _remarks(file: Path, contents: CheckpointContents, fit: WeightMatch) -> list[str]:
    part = fit.part
    remarks = [f"loaded {file.name}: {part.label}" if part.label else f"loaded {file.name}"]
    remarks += part.remarks
    if (file.parent / ADAPTER_CONFIG).is_file():
        remarks.append("the PEFT adapter beside it is applied only by `adapter:`")
    types: Counter[str] = Counter()
    for tensor in fit.found.values():
        types[_type_name(tensor)] += tensor.numel()
    remarks += [f"stored as {name}" for name, _ in types.most_common(1) if name != "float32"]

    ignored = [_branch(name, part.prefix) for name in contents.tensors if not part.holds(name)]
    loaded = {name.split(".")[0] for name in fit.found}
    for name in fit.ignored:
        branch = name.split(".")[0]
        ignored.append(name if "mask_token" in name or branch in loaded else branch)
    if ignored:
        remarks.append(f"ignored {listed(list(dict.fromkeys(ignored)), 6)}")
    return remarks


def _branch(name: str, prefix: str) -> str:
    """The step at which a key leaves the path to the loaded part."""
    steps = zip(name.split("."), prefix.split("."), strict=False)
    return next((step for step, taken in steps if step != taken), name)


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
