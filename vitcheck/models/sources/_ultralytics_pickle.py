"""Rebuilds a pickled ultralytics model from its placeholders.

Its `yaml` would not do: ultralytics evaluates parts of that as code, and fine-tuning, fusing and
pruning all change layers without changing it.
"""

from __future__ import annotations

import sys
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints.pickled_modules import PickledModule
from vitcheck.models.checkpoints.unpickle import entries

_HOMES = ("torch.nn.modules.", "ultralytics.nn.", "torchvision.models.", "torchvision.ops.")


def rebuild(pickled: PickledModule) -> Any:
    """Each layer is an installed library's class, given plain data. No constructor is called."""
    module = nn.Module.__new__(_layer_class(pickled.kind))
    nn.Module.__init__(module)
    for name, value in pickled.attributes.items():
        internal = name in vars(module) or callable(getattr(type(module), str(name), None))
        if not internal and _is_data(value):
            vars(module)[str(name)] = value.float() if _is_float(value) else value
    for name, value in entries(pickled.attributes.get("_parameters")).items():
        weight = nn.Parameter(value.float().clone()) if isinstance(value, Tensor) else None
        module.register_parameter(str(name), weight)
    saved = pickled.state_dict(("_buffers",))
    for name, value in entries(pickled.attributes.get("_buffers")).items():
        buffer = value.clone() if isinstance(value, Tensor) else None
        module.register_buffer(str(name), buffer, persistent=name in saved)
    children = pickled.children
    for name in map(str, entries(pickled.attributes["_modules"])):
        module._modules[name] = rebuild(children[name]) if name in children else None
    if "forward" in pickled.attributes:  # `fuse` sets it
        module.forward = module.forward_fuse  # type: ignore[assignment]
    return module.float()


def _layer_class(kind: str) -> type[nn.Module]:
    """Nothing is imported on the file's word."""
    home, _, name = kind.rpartition(".")
    loaded = sys.modules.get(home) if home.startswith(_HOMES) else None
    found = vars(loaded).get(name) if loaded else None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise CheckpointError(
            f"it has the layer {kind}, which the installed ultralytics lacks. Install the version "
            "or fork that trained it, or build it in a python: source."
        )
    return found


def _is_float(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.is_floating_point()


def _is_data(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_data, entries(value).values()))
    return value is None or isinstance(value, int | float | str | Tensor | torch.dtype)
