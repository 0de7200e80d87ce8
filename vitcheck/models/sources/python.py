"""`python:<module or file.py>:<factory>`: the user's own code."""

from __future__ import annotations

import hashlib
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from vitcheck.data.probes import resolve
from vitcheck.errors import ModelError, suggest
from vitcheck.models import anatomy
from vitcheck.models.network import Network
from vitcheck.models.predictors.outputs import of_factory
from vitcheck.spec import ModelSpec

_WHOLE_TORCHVISION_MODELS = ("torchvision.models.detection", "torchvision.models.segmentation")


def load(spec: ModelSpec) -> Network:
    where, _, name = spec.target.rpartition(":")
    file = resolve(where, spec.base) if where.endswith(".py") else None
    with _importable(*([file.parent] if file else [spec.base, Path.cwd()])):
        code = _execute(file) if file else importlib.import_module(where)
        if not callable(getattr(code, name, None)):
            public = [key for key, value in vars(code).items() if callable(value) and key[0] != "_"]
            raise ModelError(f"{where} has no factory {name!r}. {suggest(name, public)}")
        module = getattr(code, name)(**spec.args)
    if not isinstance(module, torch.nn.Module):
        raise ModelError(f"{name}() must return a torch.nn.Module, not {type(module).__name__}")
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    if owner.__module__.startswith(_WHOLE_TORCHVISION_MODELS):
        from vitcheck.models.sources import torchvision

        return torchvision.adopt(module, spec)
    return adopt(module, spec)


def adopt(module: Any, spec: ModelSpec) -> Network:
    """The module may state its `patch_size` and its classes' `labels` as attributes."""
    patch = getattr(module, "patch_size", None)
    return Network(
        module,
        patch_size=patch if isinstance(patch, int) else None,
        labels=getattr(module, "labels", None),
        parts=anatomy.parts(module, "backbone") if hasattr(module, "backbone") else {},
        predictor=of_factory,
    )


_IMPORTED_FROM: dict[str, Path] = {}
"""Top-level modules that a factory took from a folder beside it."""


@contextmanager
def _importable(*folders: Path) -> Iterator[None]:
    """Two models may each have a `layers.py`. Sharing the first would leave the second untested."""
    for name, folder in list(_IMPORTED_FROM.items()):
        if folder not in folders and _beside(name, folders):
            del _IMPORTED_FROM[name]
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]
    before = set(sys.modules)
    sys.path[:0] = map(str, folders)
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            if "." not in name and (home := _beside(name, folders)):
                _IMPORTED_FROM[name] = home


def _beside(name: str, folders: Sequence[Path]) -> Path | None:
    return next((f for f in folders if (f / f"{name}.py").is_file() or (f / name).is_dir()), None)


def _execute(file: Path) -> ModuleType:
    """Always from source: cached bytecode can miss an edit made within the same second."""
    if not file.is_file():
        raise ModelError(f"no such file: {file}")
    code = ModuleType(f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}")
    code.__file__ = str(file)
    sys.modules[code.__name__] = code
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(code))
    return code
