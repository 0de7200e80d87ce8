"""Reads a checkpoint of any format into one flat table of tensors."""

from __future__ import annotations

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.distributed import DistributedCheckpoint
from vitcheck.models.checkpoints.formats import CheckpointFormat, sniff, truncated
from vitcheck.models.checkpoints.unpickle import PicklePlaceholder, entries, unpickle

_MODULE_DICTS = re.compile(r"\b_(modules|parameters|buffers)\.")


@dataclass(frozen=True)
class CheckpointContents:
    """A file's tensors, each named by its whole dotted path through nested dicts."""

    tensors: dict[str, Tensor]
    # The start of each name that is such a path, as "state_dict.".
    containers: dict[str, str] = field(default_factory=dict)
    # From lightly-train: the names of the weights that it exports, and its mean and std.
    exported: frozenset[str] = frozenset()
    normalize_args: dict[object, object] = field(default_factory=dict)
    # From a distributed checkpoint, whose `tensors` have no values until this reads them.
    fetch: Callable[[Iterable[str]], dict[str, Tensor]] | None = None


def read(file: Path) -> CheckpointContents:
    if file.is_dir():
        folder = DistributedCheckpoint(file)
        if not folder.tensors:
            raise CheckpointError(f"{file} holds no weights.")
        return CheckpointContents(folder.tensors, folder.containers, fetch=folder.read)
    kind = sniff(file)
    if kind is CheckpointFormat.SHARD_INDEX:
        return _read_shards(file)
    if re.search(r"-\d{5}-of-(?!00001)\d{5}\.", file.name):
        raise CheckpointError(f"{file} is one shard of several. Name their .index.json file.")
    return _read_single(file, kind)


def _read_single(file: Path, kind: CheckpointFormat) -> CheckpointContents:
    if kind is CheckpointFormat.SAFETENSORS:
        try:
            contents = CheckpointContents(load_file(file))
        except SafetensorError as error:
            raise truncated(file, str(error)) from error
    else:
        tree = unpickle(file, zipped=kind is CheckpointFormat.TORCH_ZIP)
        contents = _flatten(tree)
        if not contents.tensors and any(_walk(tree, into_objects=True)):
            raise CheckpointError(
                f"{file} holds a pickled model and no state dict, and rebuilding it would run "
                "its code. Save model.state_dict() instead."
            )
    if not contents.tensors:
        raise CheckpointError(f"{file} holds no weights.")
    return contents


def _read_shards(index: Path) -> CheckpointContents:
    try:
        shard_of = entries(entries(json.loads(index.read_bytes())).get("weight_map"))
    except ValueError as error:
        raise truncated(index, describe(error)) from error
    if not shard_of:
        raise CheckpointError(f"{index} is JSON, but no index of shards: it has no weight_map.")

    tensors: dict[str, Tensor] = {}
    for name in dict.fromkeys(map(str, shard_of.values())):
        shard = index.parent / name
        if not shard.is_file():
            raise CheckpointError(f"{index} lists the shard {name}, which is missing.")
        kind = sniff(shard)
        if kind is CheckpointFormat.SHARD_INDEX:
            raise CheckpointError(f"{index} lists the shard {name}, which is JSON, not weights.")
        held = _read_single(shard, kind).tensors
        for key in (str(key) for key, place in shard_of.items() if str(place) == name):
            if key not in held:
                raise CheckpointError(f"{index} places {key} in {name}, which does not hold it.")
            tensors[key] = held[key]
    return CheckpointContents(tensors)


def _flatten(tree: object) -> CheckpointContents:
    tensors, containers = {}, {}
    for container, key, tensor in _walk(tree):
        tensors[container + key] = tensor
        containers[container + key] = container

    # lightly-train pickles the model that it exports. Sharing memory with that model tells the
    # export from its teacher or student, whichever method trained them.
    lightly = entries(entries(tree).get("lightly_train"))
    model = entries(lightly.get("models")).get("model")
    pickled = {path + key: tensor for path, key, tensor in _walk(model, into_objects=True)}
    addresses = {tensor.data_ptr() for tensor in pickled.values()}
    exported = frozenset(name for name, tensor in tensors.items() if tensor.data_ptr() in addresses)
    saved = {tensor.data_ptr() for tensor in tensors.values()}
    if any("_parameters." in name and t.data_ptr() not in saved for name, t in pickled.items()):
        # It trained a part of that model, such as a torchvision ResNet's layers before `fc`.
        place = "lightly_train.models.model."
        whole = {place + _MODULE_DICTS.sub("", name): tensor for name, tensor in pickled.items()}
        tensors |= whole
        containers |= dict.fromkeys(whole, place)
        exported = frozenset(whole)
    fine_tuning = entries(entries(tree).get("model_init_args"))
    normalize_args = lightly.get("normalize_args") or fine_tuning.get("image_normalize")
    return CheckpointContents(tensors, containers, exported, entries(normalize_args))


def _walk(tree: object, *, into_objects: bool = False) -> Iterator[tuple[str, str, Tensor]]:
    """(path of the container, key, tensor) for every tensor. A pickle may hold cycles."""
    queue: deque[tuple[str, object, frozenset[int]]] = deque([("", tree, frozenset())])
    visits: Counter[int] = Counter()
    while queue:
        path, node, ancestors = queue.popleft()
        visits[id(node)] += 1
        # One dict may stand under several keys, but repeats of repeats multiply without end.
        if id(node) in ancestors or visits[id(node)] > 8:
            continue
        ancestors |= {id(node)}
        if into_objects and isinstance(node, PicklePlaceholder):
            queue.append((path, node.state, ancestors))
        for key, value in entries(node).items():
            if isinstance(value, Tensor):
                yield path, str(key), value
            elif isinstance(value, dict | list | tuple | PicklePlaceholder):
                queue.append((f"{path}{key}.", value, ancestors))
