"""A classifier's labels: reading them, predicting them, and finding them by name."""

from __future__ import annotations

import codecs
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from vitcheck.errors import UsageError
from vitcheck.lazy import torch
from vitcheck.results import Prediction

MAX_FILE_BYTES = 1 << 20


def read(given: Path | Sequence[str]) -> tuple[str, ...]:
    """A zero-shot classifier's labels, from a list or from a text file with one on each line."""
    lines = _text_of(given).splitlines() if isinstance(given, Path) else given
    names = tuple(" ".join(line.split()) for line in lines if line.strip())
    if len(names) < 2:
        how = f", one on each line of {given}" if isinstance(given, Path) else ""
        raise UsageError(f"give at least two labels{how}")
    name, count = Counter(map(fold, names)).most_common(1)[0]
    if count > 1:
        raise UsageError(f"the label {name!r} is given {count} times")
    return names


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read the labels in {path}: {error.strerror}. Give a text file, or a list"
        ) from error
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than 1 MiB, the limit for a file of labels")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\ufffd" in text or "\0" in text:
        raise UsageError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8")
    if text.lstrip().startswith(("[", "{", "- ")):
        raise UsageError(f"{path} looks like JSON or YAML; write one plain label on each line")
    return text


def unnamed(index: int) -> str:
    return f"class {index}"


def probabilities(logits: torch.Tensor, *, sigmoid: bool = False) -> torch.Tensor:
    return logits.sigmoid() if sigmoid else logits.softmax(-1)


def predict(
    logits: torch.Tensor, labels: Sequence[str] | None, k: int, *, sigmoid: bool = False
) -> list[tuple[Prediction, ...]]:
    """The k likeliest classes of each image. Exact ties go to the lower index on every device."""
    ranked = probabilities(logits, sigmoid=sigmoid).sort(dim=1, descending=True, stable=True)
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
