"""Says how a checkpoint differs from a module, and the likely cause."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from vitcheck.models.checkpoints.matching import ExpectedWeights, WeightMatch
from vitcheck.models.checkpoints.names import POSITIONS, plain_names
from vitcheck.models.checkpoints.parts import CheckpointPart
from vitcheck.text import listed

Architectures = Callable[[], Iterable[tuple[str, Mapping[str, tuple[int, ...]]]]]

_FEATURES = {
    "register tokens": re.compile(r"register_tokens|storage_tokens|reg_token"),
    "LayerScale": re.compile(r"\bls\d\.|layer_scale|\bgamma_\d"),
    "a SwiGLU feed-forward": re.compile(r"mlp\.(w12|w1|w3|weights_in|gate_proj|fc1_g)\."),
    "attention biases": re.compile(r"\.(qkv|[qkv]_proj|query|key|value)\.bias|\.[qv]_bias"),
    "a classifier head": re.compile(r"^(heads?|classifier|fc)\."),
}
_BLOCK = re.compile(r"(?:\bblocks\.|\blayers?\.|encoder_layer_)(\d+)\.")
_PATCH = re.compile(r"patch_embed|conv_proj")
# What a size means: (meaning, the tensor's name, its number of axes, the axis).
_SIZES = (
    ("the width", _PATCH, 4, 0),
    ("the number of input channels", _PATCH, 4, 1),
    ("the patch size", _PATCH, 4, 3),
    ("the number of positions", POSITIONS, 3, 1),
    ("the number of register tokens", _FEATURES["register tokens"], 3, 1),
    ("the number of classes", _FEATURES["a classifier head"], 2, 0),
)


def explain(
    file: Path,
    match: WeightMatch,
    expected: ExpectedWeights,
    parts: list[CheckpointPart],
    architectures: Architectures | None,
) -> str:
    where = f" ({match.part.label})" if match.part.label else ""
    misshapen = [
        f"{name} is {theirs} in the file and {ours} in the model"
        for name, (theirs, ours) in match.misshapen.items()
    ]
    lines = [f"{file}{where} does not fit the model."]
    if causes := list(_causes(match, expected)):
        lines.append(f"Likely cause: {'; '.join(causes)}.")
    related = [part for part in parts if part.overlaps(match.part)]
    for name, shapes in architectures() if architectures else ():
        other = ExpectedWeights(shapes)
        if any(other.compare(part).fits for part in related):
            lines.append(f"It would fit {name}.")
            break
    for kind, names in (
        ("missing", match.missing),
        ("extra", match.extra),
        ("misshapen", misshapen),
    ):
        if names:
            lines.append(f"{len(names)} {kind}: {listed(names, 2 if kind == 'misshapen' else 3)}.")
    return "\n".join(lines)


def _causes(match: WeightMatch, expected: ExpectedWeights) -> Iterator[str]:
    if not expected.shapes:
        yield "the model has no weights to fill"
        return
    if 4 * (len(match.found) + len(match.misshapen)) < min(
        len(expected.shapes), len(match.part.tensors)
    ):
        yield _other_names(match, expected)
        return

    for feature, pattern in _FEATURES.items():
        in_file = any(map(pattern.search, match.part.tensors))
        in_model = any(map(pattern.search, expected.shapes))
        if in_model and not in_file:
            yield f"the model has {feature} and the file does not"
        elif not in_model and any(map(pattern.search, match.extra)):
            yield f"the file has {feature} and the model does not"

    theirs, ours = _depth(match.part.tensors), _depth(expected.shapes)
    if theirs != ours:
        yield f"the file has {theirs} blocks and the model {ours}"
    yield from _size_causes(match)


def _other_names(match: WeightMatch, expected: ExpectedWeights) -> str:
    shapes = {name: match.part.tensors[name].shape for name in match.extra}
    first = next(iter(shapes), "")
    for name in expected.shapes:
        prefix = name.removesuffix(first)
        if prefix.endswith(".") and all(
            expected.shapes.get(prefix + key) == shape for key, shape in shapes.items()
        ):
            return f"the file holds only what the model keeps under {prefix!r}"
    return "few of the names match, so it is another architecture, or another library's layout"


def _depth(names: Iterable[str]) -> int:
    return len({found[1] for name in plain_names(names).values() if (found := _BLOCK.search(name))})


def _size_causes(match: WeightMatch) -> Iterator[str]:
    for meaning, pattern, rank, axis in _SIZES:
        for name, (theirs, ours) in match.misshapen.items():
            comparable = pattern.search(name) and len(theirs) == len(ours) == rank
            if comparable and theirs[axis] != ours[axis]:
                yield f"{meaning} is {theirs[axis]} in the file and {ours[axis]} in the model"
                break
