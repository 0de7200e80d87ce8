"""Opens a file from torch.save without importing or calling anything that it names.

`weights_only=True` refuses real training checkpoints, which pickle modules, settings and numpy
scalars beside the weights. `safe_globals` does not cover them all: torch's own unpickler still
rejects subclasses of dict and pickle protocols above 3. So torch.load gets an unpickler that
knows the few names which build a tensor, and puts a placeholder in the place of every other.
"""

from __future__ import annotations

import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch

from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.formats import truncated


class PicklePlaceholder:
    """Stands for any pickled class, function or object. It keeps data and does nothing."""

    kind = ""
    """The name that it stands for, with its module."""
    state: object = None
    entries: dict[object, object]

    def __new__(cls, *args: object, **kwargs: object) -> PicklePlaceholder:
        self = super().__new__(cls)
        self.entries = {}
        return self

    def __call__(self, *args: object) -> PicklePlaceholder:
        return PicklePlaceholder()

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.entries[key] = value

    def extend(self, values: Iterable[object]) -> None:
        self.entries.update(enumerate(values, start=len(self.entries)))


class ShardPlaceholder(torch.Tensor):
    """Stands for a DTensor or a ShardedTensor, of which a file holds one rank's part. Empty."""


class QuantisedPlaceholder(torch.Tensor):
    """Stands for a quantised tensor, of torch's own or torchao's. Empty."""


def _rebuild_quantised(*_: object) -> object:
    return torch.empty(0).as_subclass(QuantisedPlaceholder)


def _rebuild_subclass(build: Any, kind: object, args: Any, _state: object) -> object:
    if str(getattr(kind, "kind", "")).startswith(("torchao.", "optimum.quanto.")):
        return _rebuild_quantised()
    return torch.empty(0).as_subclass(ShardPlaceholder) if kind is _SHARDED else build(*args)


_SHARDED = object()


def entries(value: object) -> dict[object, object]:
    """What a dict, a list or a pickled subclass of one holds; nothing for any other value."""
    if isinstance(value, PicklePlaceholder):
        return value.entries
    if isinstance(value, dict):
        return dict(dict.items(value))  # a pickle can shadow an OrderedDict's own `items`
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


_BUILDERS: dict[tuple[str, str], Callable[..., object]] = {
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor"): torch._utils._rebuild_tensor,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_tensor_v3"): torch._utils._rebuild_tensor_v3,
    # Parameters and subclasses become plain tensors, without the attributes pickled on them.
    ("torch._utils", "_rebuild_parameter"): lambda data, *_: data,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda data, *_: data,
    ("torch._tensor", "_rebuild_from_type_v2"): _rebuild_subclass,
    ("torch._utils", "_rebuild_qtensor"): _rebuild_quantised,
    ("torch", "Size"): tuple,
    ("builtins", "set"): set,
    ("__builtin__", "set"): set,
    # Before protocol 4, a class inside a class is pickled as a call of getattr.
    ("builtins", "getattr"): lambda *_: PicklePlaceholder,
    ("__builtin__", "getattr"): lambda *_: PicklePlaceholder,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if build := _BUILDERS.get((module, name)):
            # A new function each time, since a pickle can set attributes on what it is handed.
            return lambda *args: build(*args)
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return SimpleNamespace(dtype=torch.uint8)  # all that torch.load asks of it
        if module.startswith("torch.distributed.") and name in ("DTensor", "ShardedTensor"):
            return _SHARDED
        return type("PicklePlaceholder", (PicklePlaceholder,), {"kind": f"{module}.{name}"})


class _StorageUnpickler(_Unpickler):
    def load(self) -> object:
        # torch.load's hook also takes a module's source code, which it may write to disk.
        hook = self.persistent_load
        self.persistent_load = (  # type: ignore[method-assign]
            lambda saved: hook(saved) if saved[0] in ("storage", b"storage") else PicklePlaceholder
        )
        return super().load()


def _load_header(stream: IO[bytes], **options: Any) -> object:
    return _Unpickler(stream, **options).load()


_PICKLE_MODULE = SimpleNamespace(__name__=__name__, Unpickler=_StorageUnpickler, load=_load_header)


def unpickle(file: Path, *, zipped: bool) -> object:
    """The file's tree of dicts, lists and tensors. Tensors of a zip are mapped, not read."""
    if zipped:
        _check_archive(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(
                file, "cpu", pickle_module=_PICKLE_MODULE, weights_only=False, mmap=zipped
            )
    except Exception as error:  # a damaged pickle can raise anything
        if zipped:
            raise CheckpointError(f"{file} could not be read: {describe(error)}") from error
        raise truncated(file, describe(error)) from error


def unpickle_plain(file: Path) -> Any:
    """A pickle that holds no tensors, with every object in it as a `PicklePlaceholder`."""
    with file.open("rb") as stream:
        return _Unpickler(stream).load()


def _check_archive(file: Path) -> None:
    """torch.load would hand TorchScript to torch.jit.load, which runs it. This is its own test."""
    try:
        records = torch._C.PyTorchFileReader(str(file)).get_all_records()
    except (RuntimeError, OSError, ValueError) as error:
        if not zipfile.is_zipfile(file):
            raise truncated(file, "the end of the zip archive is missing") from error
        records = []
    if "constants.pkl" in records:
        raise CheckpointError(
            f"{file} is a TorchScript archive, and opening one runs its code. If you trust it, "
            "save torch.jit.load(file).state_dict() with torch.save, and name that file."
        )
    if "data.pkl" not in records:
        raise CheckpointError(f"{file} is a zip archive, but not one that torch.save wrote.")
