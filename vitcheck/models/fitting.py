"""Lets a checkpoint's shapes decide what its source leaves open: head, channels and size."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from vitcheck.models.checkpoints import LoadedCheckpoint, MismatchError, load_into
from vitcheck.models.checkpoints.matching import WeightMatch
from vitcheck.models.checkpoints.names import POSITIONS, is_head
from vitcheck.models.network import Network, Raw
from vitcheck.spec import ModelSpec
from vitcheck.spec.registry import SOURCES
from vitcheck.text import counted

_ARGS: dict[str, dict[str, str]] = {
    "timm": {"classes": "num_classes", "channels": "in_chans", "size": "img_size"},
    "lightly": {"classes": "num_classes", "channels": "in_chans", "size": "img_size"},
    "hf": {"classes": "num_labels", "channels": "num_channels", "size": "image_size"},
    "torchvision": {"classes": "num_classes", "size": "image_size"},
}
"""What each source's `args:` call them. A `python:` factory leaves nothing open."""


def load_checkpoint(spec: ModelSpec) -> tuple[Network, LoadedCheckpoint]:
    """The source's network, with the weights of `spec.checkpoint`. What `args:` states holds."""
    source = SOURCES.load(spec.prefix)
    network = source.load(spec)
    try:
        return network, network.loaded or _fill(network, spec)
    except MismatchError as error:
        names = _ARGS.get(spec.prefix, {})
        shapes = _shapes(network, error.match)
        found = {what: value for what, value in shapes.items() if names.get(what) not in spec.args}
        if not (names and found):
            raise
    # Only timm builds a classifier without its head, and torchvision takes three channels only.
    behead = found.get("classes") == 0 and spec.prefix != "timm"
    args = {names[what]: value for what, value in found.items() if what in names}
    if behead:
        del args[names["classes"]]
    if args:
        network = source.load(replace(spec, args={**spec.args, **args}))
    if behead:
        network = _without_head(network)
    if "channels" in found and "channels" not in names:
        network = _with_channels(network, found["channels"])
    loaded = _fill(network, spec)
    said = ", ".join(_describe(what, value) for what, value in found.items())
    return replace(network, notes=(*network.notes, f"the checkpoint's shapes give {said}")), loaded


def _fill(network: Network, spec: ModelSpec) -> LoadedCheckpoint:
    assert spec.checkpoint
    return load_into(
        network.module,
        spec.checkpoint,
        key=spec.checkpoint_key,
        convert=network.convert,
        architectures=network.siblings,
    )


def _shapes(network: Network, match: WeightMatch) -> dict[str, int]:
    """Where the file differs from the network in one of the three. No head is 0 classes."""
    if len(match.found) <= len(match.misshapen):  # another architecture
        return {}
    layers = {
        f"{name}.weight": layer
        for name, layer in network.module.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    }
    first = next((name for name, layer in layers.items() if isinstance(layer, nn.Conv2d)), None)
    last = next((name for name in reversed(layers) if is_head(name)), None)
    # A detector or a segmenter is nothing without its head.
    found = {"classes": 0} if last in match.missing and not network.parts else {}
    for name, (theirs, ours) in match.misshapen.items():
        if len(theirs) != len(ours):
            continue
        axes = [axis for axis in range(len(ours)) if theirs[axis] != ours[axis]]
        if name == last and axes == [0]:
            found["classes"] = theirs[0]
        elif name == first and axes == [1]:
            found["channels"] = theirs[1]
        elif POSITIONS.search(name) and len(ours) == 3 and axes == [1] and network.patch_size:
            patches = theirs[1] - (ours[1] - math.isqrt(ours[1]) ** 2)  # less the class tokens
            if patches > 0 and math.isqrt(patches) ** 2 == patches:
                found["size"] = math.isqrt(patches) * network.patch_size
    return found


def _without_head(network: Network) -> Network:
    for name, _ in network.module.named_children():
        if is_head(name):
            setattr(network.module, name, nn.Identity())

    def forward(module: Any, images: Tensor) -> Raw:
        return {k: v for k, v in network.forward(module, images).items() if k != "logits"}

    return replace(network, forward=forward, labels=None)


def _with_channels(network: Network, channels: int) -> Network:
    first = next(layer for layer in network.module.modules() if isinstance(layer, nn.Conv2d))
    first.weight = nn.Parameter(
        first.weight.new_zeros(first.out_channels, channels, *first.kernel_size)
    )
    first.in_channels = channels
    return replace(network, channels=channels)


def _describe(what: str, value: int) -> str:
    if what == "size":
        return f"a size of {value} px"
    if what == "channels":
        return counted(value, "input channel")
    return (
        f"a head of {value:,} {'class' if value == 1 else 'classes'}"
        if value
        else "a backbone with no classifier head"
    )
