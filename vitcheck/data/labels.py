"""A classifier's labels: predicting them, and finding them by name."""

from __future__ import annotations

from collections.abc import Sequence

from vitcheck.lazy import torch
from vitcheck.results import Prediction


def unnamed(index: int) -> str:
    return f"class {index}"


def predict(
    logits: torch.Tensor, labels: Sequence[str] | None, k: int
) -> list[tuple[Prediction, ...]]:
    """The k likeliest classes of each image. Exact ties go to the lower index on every device."""
    ranked = logits.softmax(1).sort(dim=1, descending=True, stable=True)
    return [
        tuple(
            Prediction(index=i, label=labels[i] if labels else unnamed(i), probability=p)
            for i, p in zip(indices, values, strict=True)
        )
        for indices, values in zip(
            ranked.indices[:, :k].tolist(), ranked.values[:, :k].tolist(), strict=True
        )
    ]


def fold(name: str) -> str:
    """A name without its case and spacing: `Tabby_Cat` is `tabby cat`."""
    return " ".join(name.replace("_", " ").casefold().split())


def by_name(labels: Sequence[str]) -> dict[str, list[int]]:
    """The classes that each folded name means. `tabby, tabby cat` answers to all three forms."""
    classes: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        for name in dict.fromkeys(map(fold, [*label.split(","), label])):
            classes.setdefault(name, []).append(index)
    return classes
