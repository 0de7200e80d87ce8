"""torch, imported at first use.

A check's options live beside its tensor code, yet `validate`, `--help` and pytest's collection
must not pay the seconds that importing torch costs.
"""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]


@functools.cache
def _module() -> Any:
    return importlib.import_module("torch")


class _Torch:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":  # introspection is not use
            raise AttributeError(name)
        return getattr(_module(), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _Torch()
