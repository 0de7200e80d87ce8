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
from vitcheck.models.checkpoints.pickled_modules import PickledModule
from vitcheck.models.checkpoints.quantised import refuse_separate_ranges
from vitcheck.models.checkpoints.unpickle import PicklePlaceholder, entries, unpickle


@dataclass(frozen=True)
class CheckpointContents:
    """A file's tensors, each named by its whole dotted path through nested dicts."""

    tensors: dict[str, Tensor]
    # The start of each name that is such a path, as "state_dict.".
    containers: dict[str, str] = field(default_factory=dict)
    # The names of the weights that lightly-train exports, or that their library would load.
    exported: frozenset[str] = frozenset()
    normalize_args: dict[object, object] = field(default_factory=dict)
    # From a distributed checkpoint, whose `tensors` have no values until this reads them.
    fetch: Callable[[Iterable[str]], dict[str, Tensor]] | None = None
    # The pickled model, where the file has one that its library would load.
    model: PickledModule | None = None
    # Of a task model that lightly-train fine-tuned.
    model_init_args: dict[object, object] = field(default_factory=dict)
    model_class_path: str = ""
    # Of a model that ultralytics trained.
    train_args: dict[object, object] = field(default_factory=dict)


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
        contents = _flatten(unpickle(file, zipped=kind is CheckpointFormat.TORCH_ZIP))
        refuse_separate_ranges(file, contents.containers)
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
    top = entries(tree)
    lightly = entries(top.get("lightly_train"))
    found = list(_walk(tree))
    plain = {path + key: (path, value) for path, key, value in found if isinstance(value, Tensor)}
    tensors = {name: tensor for name, (_, tensor) in plain.items()}
    containers = {name: path for name, (path, _) in plain.items()}
    saved = {tensor.data_ptr() for tensor in tensors.values()}

    place, model = _main_model(tree)
    others = {
        f"{path}{key}.": value
        for path, key, value in found
        if isinstance(value, PickledModule) and not lightly
    }
    for prefix, module in (others | ({place: model} if model else {})).items():
        # Where its weights are all in a state dict too, it is no further network.
        weights = module.state_dict(("_parameters",)).values()
        if any(weight.data_ptr() not in saved for weight in weights):
            whole = {prefix + name: tensor for name, tensor in module.state_dict().items()}
            tensors |= whole
            containers |= dict.fromkeys(whole, prefix)

    exported: frozenset[str] = frozenset()
    if model and (lightly or model.kind.startswith("ultralytics.")):
        # Sharing memory with the pickled model tells the export from its teacher or student,
        # whichever method trained them. The state dict may hold only the part that was trained.
        addresses = {tensor.data_ptr() for tensor in model.state_dict().values()}
        sharing = (name for name, tensor in tensors.items() if tensor.data_ptr() in addresses)
        exported = frozenset(name for name in tensors if name.startswith(place))
        exported = exported or frozenset(sharing)
    elif "current_model_state" in top:  # the live weights, which Lightning keeps only to resume
        exported = frozenset(name for name in tensors if name.startswith("state_dict."))
    fine_tuning = entries(top.get("model_init_args"))
    normalize_args = lightly.get("normalize_args") or fine_tuning.get("image_normalize")
    return CheckpointContents(
        tensors,
        containers,
        exported,
        entries(normalize_args),
        model=model,
        model_init_args=fine_tuning,
        model_class_path=str(top.get("model_class_path", "")),
        train_args=entries(top.get("train_args")),
    )


def _main_model(tree: object) -> tuple[str, PickledModule | None]:
    """The model that lightly-train exports, or that ultralytics loads, and its path."""
    top = entries(tree)
    lightly = entries(entries(top.get("lightly_train")).get("models"))
    places = {
        "lightly_train.models.model.": lightly.get("model"),
        "lightly_train.models.wrapped_model.": lightly.get("wrapped_model"),  # RF-DETR is no module
        "ema.": top.get("ema"),
        "model.": top.get("model"),
        "": tree,
    }
    for place, value in places.items():
        if model := PickledModule.of(value):
            if model.kind.startswith("ultralytics.models."):  # a `YOLO`, around the network
                return place, model.children.get("model")
            if model.kind == "ultralytics.nn.distill_model.DistillationModel":
                return f"{place}student_model.", model.children.get("student_model")
            return place, model
    return "", None


def _walk(tree: object) -> Iterator[tuple[str, str, Tensor | PickledModule]]:
    """(path of the container, key, value) of each tensor and module. A pickle may hold cycles."""
    queue: deque[tuple[str, object, frozenset[int]]] = deque([("", tree, frozenset())])
    visits: Counter[int] = Counter()
    while queue:
        path, node, ancestors = queue.popleft()
        visits[id(node)] += 1
        # One dict may stand under several keys, but repeats of repeats multiply without end.
        if id(node) in ancestors or visits[id(node)] > 8:
            continue
        ancestors |= {id(node)}
        for key, value in entries(node).items():
            if isinstance(value, Tensor):
                yield path, str(key), value
            elif module := PickledModule.of(value):
                yield path, str(key), module
            elif isinstance(value, dict | list | tuple | PicklePlaceholder):
                queue.append((f"{path}{key}.", value, ancestors))
