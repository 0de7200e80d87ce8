"""The steps of loading, in order, and the note that says what was done."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from vitcheck.checkpoints.choice import choose
from vitcheck.checkpoints.files import Contents, read
from vitcheck.checkpoints.fit import Fit, Target
from vitcheck.checkpoints.locate import locate
from vitcheck.checkpoints.mismatch import Architectures, explain, some
from vitcheck.checkpoints.normalisation import Triple, find_normalisation
from vitcheck.checkpoints.parts import Convert, find_parts
from vitcheck.errors import CheckpointError, describe


@dataclass(frozen=True)
class Loaded:
    """Which file and part were loaded, and the normalisation that they were trained with."""

    note: str
    mean: Triple | None
    std: Triple | None


def load_into(
    module: nn.Module,
    path: Path,
    *,
    key: str | None = None,
    convert: Convert | None = None,
    architectures: Architectures | None = None,
) -> Loaded:
    """Fill every weight of `module` from the file or folder at `path`.

    `key` is the suite's `checkpoint_key`. `convert` renames another valid layout into the
    module's own; it is shown every candidate part, so it must pass on the keys that it does not
    know. `architectures` is called only on a mismatch, and read up to the first that fits.

    Raises `UnavailableError` if the checkpoint is not there yet, else `CheckpointError`.
    """
    try:
        file = locate(path)
        contents = read(file)
        normalisation = find_normalisation(file, contents)
    except OSError as error:
        raise CheckpointError(f"{path} could not be read: {describe(error)}") from error

    target = Target.of(module)
    parts = find_parts(contents, len(target.shapes), convert, key)
    fit = choose(file, [target.compare(part) for part in parts], key)
    if not fit.fits:
        raise CheckpointError(explain(file, fit, target, parts, architectures))

    if untied := target.untied(fit):
        raise CheckpointError(
            f"{file} has values of its own for {some(untied)}, which the model ties to another."
        )
    state = target.state(fit)
    _check_types(file, state, module)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise CheckpointError(f"{file} could not be loaded: {describe(error)}") from error
    note = "; ".join(filter(None, [*_remarks(file, contents, fit), normalisation.remark]))
    return Loaded(note, normalisation.mean, normalisation.std)


def _check_types(file: Path, state: dict[str, Tensor], module: nn.Module) -> None:
    """Copying casts without a word, and quantised integers mean nothing without their scales."""
    for name, _ in module.named_parameters():
        if name in state and not (state[name].is_floating_point() or state[name].is_complex()):
            raise CheckpointError(
                f"{file} stores {name} as {_type_name(state[name])}, so it looks quantised. "
                "Save the weights as floating point, or check an export with an onnx: source."
            )


def _remarks(file: Path, contents: Contents, fit: Fit) -> list[str]:
    part = fit.part
    remarks = [f"loaded {file.name}: {part.label}" if part.label else f"loaded {file.name}"]
    if part.converted:
        remarks.append("keys renamed to the model's layout")
    types: Counter[str] = Counter()
    for tensor in fit.found.values():
        types[_type_name(tensor)] += tensor.numel()
    remarks += [f"stored as {name}" for name, _ in types.most_common(1) if name != "float32"]

    ignored = [_branch(name, part.prefix) for name in contents.tensors if not part.holds(name)]
    ignored += [name if "mask_token" in name else name.split(".")[0] for name in fit.ignored]
    if ignored:
        remarks.append(f"ignored {some(list(dict.fromkeys(ignored)), 6)}")
    return remarks


def _branch(name: str, prefix: str) -> str:
    """The step at which a key leaves the path to the loaded part."""
    steps = zip(name.split("."), prefix.split("."), strict=False)
    return next((step for step, taken in steps if step != taken), name)


def _type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
