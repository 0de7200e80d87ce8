"""Drawing one model's features in another's PCA colours, for torch and numpy alike."""

from __future__ import annotations

from typing import Any

COMPONENTS = 8
"""How many are fitted. With many more, any model could copy the other's map, whatever it sees."""


def in_colours_of(target: Any, fitted: Any, drawn: Any, linalg: Any) -> Any:
    """`drawn` `(..., M, k)` under the least-squares map of `fitted` `(..., N, k)` to `target`."""
    centre, colour = fitted.mean(-2)[..., None, :], target.mean(-2)[..., None, :]
    weights = linalg.pinv(fitted - centre) @ (target - colour)
    return ((drawn - centre) @ weights + colour).clip(0, 1)
