"""The steps of loading, in order, and the note that says what was done."""

from __future__ import annotations

import logging
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.choice import choose
from vitcheck.models.checkpoints.dino_layout import DinoConverter
from vitcheck.models.checkpoints.files import CheckpointContents, read
from vitcheck.models.checkpoints.locate import ADAPTER_CONFIG, locate
from vitcheck.models.checkpoints.matching import ExpectedWeights, WeightMatch
from vitcheck.models.checkpoints.mismatch import Architectures, explain
from vitcheck.models.checkpoints.names import serves_training
from vitcheck.models.checkpoints.normalisation import Normalisation, find_normalisation
from vitcheck.models.checkpoints.numbered_layout import named_in_order
from vitcheck.models.checkpoints.partial_files import explain_partial
from vitcheck.models.checkpoints.parts import (
    Convert,
    Converter,
    find_parts,
    renamed,
    with_conversions,
)
from vitcheck.models.checkpoints.quantised import CURE, explain_quantised
from vitcheck.text import listed

log = logging.getLogger(__name__)

_AFTER_FEATURES = re.compile(
    r"(?!dino|ibot|proj|pred|student|teacher|distill|aux)(\w+_)?(heads?|classifier|neck|decoder)"
    r"|fc|pooler"
)
"""Parts that a model ships with, unlike the heads of self-supervised training."""


@dataclass(frozen=True, kw_only=True)
class LoadedCheckpoint(Normalisation):
    """Which file and part were loaded, and the normalisation that they were trained with."""

    file: Path
    note: str
    left_out: tuple[str, ...] = ()
    """The file's heads and necks that the model has no place for."""


class MismatchError(CheckpointError):
    """A checkpoint is sound, and no part of it fits. `match` is the nearest."""

    def __init__(self, message: str, match: WeightMatch) -> None:
        super().__init__(message)
        self.match = match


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

    expected = ExpectedWeights.of(module)
    converters: list[Converter] = [partial(renamed, convert)] if convert else []
    converters += [DinoConverter(module), partial(named_in_order, module)]
    parts = find_parts(contents, len(expected.shapes), converters, key)
    match = choose(file, [expected.compare(part) for part in parts], key)
    if match.fits and contents.fetch:
        match = _with_values(match, contents, expected, converters)
    if not match.fits:
        cause = explain_quantised(file, contents.tensors) or explain_partial(file, contents, match)
        if cause:
            raise CheckpointError(cause)
        raise MismatchError(explain(file, match, expected, parts, architectures), match)

    if untied := expected.untied(match):
        raise CheckpointError(
            f"{file} has values of its own for {listed(untied, 3)}, which the model ties to "
            "another."
        )
    state = expected.state(match)
    _check_types(file, state, module)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise CheckpointError(f"{file} could not be loaded: {describe(error)}") from error
    log.info("read the checkpoint %s", file)
    details = f": {match.part.label}" if match.part.label else ""
    for remark in filter(None, [*_remarks(file, contents, match), normalisation.remark]):
        details += f"; {remark}"
    return LoadedCheckpoint(
        **vars(normalisation),
        file=file,
        note=f"loaded {file.name}{details}",
        left_out=tuple(dict.fromkeys(filter(_AFTER_FEATURES.fullmatch, _ignored(contents, match)))),
    )


def _with_values(
    match: WeightMatch,
    contents: CheckpointContents,
    expected: ExpectedWeights,
    converters: list[Converter],
) -> WeightMatch:
    """Read the part that was chosen by its shapes, and compare it again."""
    assert contents.fetch
    prefix = match.part.prefix
    tensors = {
        name.removeprefix(prefix): tensor
        for name, tensor in contents.tensors.items()
        if match.part.holds(name)
    }
    unneeded = {
        name for name in match.ignored if name in match.part.nested or serves_training(name)
    }
    values = contents.fetch(prefix + name for name in tensors if name not in unneeded)
    tensors |= {name.removeprefix(prefix): tensor for name, tensor in values.items()}
    parts = with_conversions(replace(match.part, tensors=tensors, remarks=()), converters)
    return max(map(expected.compare, parts), key=lambda match: match.closeness)


def _input_channels(module: nn.Module) -> int:
    return next((part.in_channels for part in module.modules() if isinstance(part, nn.Conv2d)), 3)


def _check_types(file: Path, state: dict[str, Tensor], module: nn.Module) -> None:
    """Copying casts without a word, and quantised integers mean nothing without their scales."""
    for name, _ in module.named_parameters():
        if name in state and not (state[name].is_floating_point() or state[name].is_complex()):
            raise CheckpointError(
                f"{file} stores {name} as {_type_name(state[name])}, so it looks quantised. {CURE}"
            )


def _remarks(file: Path, contents: CheckpointContents, match: WeightMatch) -> list[str]:
    part = match.part
    remarks = list(part.remarks)
    if (file.parent / ADAPTER_CONFIG).is_file():
        remarks.append("the PEFT adapter beside it is applied only by `adapter:`")
    types: Counter[str] = Counter()
    for tensor in match.found.values():
        types[_type_name(tensor)] += tensor.numel()
    remarks += [f"stored as {name}" for name, _ in types.most_common(1) if name != "float32"]
    if ignored := _ignored(contents, match):
        remarks.append(f"ignored {listed(ignored)}")
    return remarks


def _ignored(contents: CheckpointContents, match: WeightMatch) -> list[str]:
    part = match.part
    ignored = [_branch(name, part.prefix) for name in contents.tensors if not part.holds(name)]
    loaded = {name.split(".")[0] for name in match.found}
    for name in match.ignored:
        branch = name.split(".")[0]
        ignored.append(name if "mask_token" in name or branch in loaded else branch)
    return ignored


def _branch(name: str, prefix: str) -> str:
    """The step at which a key leaves the path to the loaded part."""
    steps = zip(name.split("."), prefix.split("."), strict=False)
    return next((step for step, taken in steps if step != taken), name)


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
