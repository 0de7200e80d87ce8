"""Whether the models of a command are whole ones, to be judged by their own predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vitcheck.data import datasets
from vitcheck.data.datasets import Request
from vitcheck.errors import UsageError, VitcheckError
from vitcheck.runner.heads import as_copy, head_of, is_unreadable
from vitcheck.spec import ModelSpec
from vitcheck.spec.heads import Head
from vitcheck.tasks import _head_classes
from vitcheck.tasks._dense_accuracy import data_classes


@dataclass(frozen=True)
class Choice:
    request: Request | None = None
    """The labels that their heads are for, if there are any."""
    kind: datasets.TargetKind | None = None
    """Of their predictions. None: they are ranked as backbones."""
    misfit: str | None = None
    """Why a detector's or segmenter's head was passed over."""

    def accuracy(self, **more: Any) -> dict[str, dict[str, Any]]:
        assert self.request and self.kind
        own = self.request.of_kind(self.kind).options() | {"targets": self.kind, "ratchet": False}
        return {"accuracy": own | {key: value for key, value in more.items() if value is not None}}


def with_heads(models: Sequence[ModelSpec], *, of_first: bool = False) -> list[ModelSpec]:
    """It stops at the first backbone. One that cannot be read is left for its scoring to report.

    With `of_first`, an export is read as a copy of the first model.
    """
    found = list(models)
    for place, model in enumerate(models):
        original = found[0].head if place and of_first else None
        try:
            own = as_copy(model, original) if original else replace(model, head=head_of(model))
            if original and is_unreadable(own, original):
                continue
        except VitcheckError:
            continue
        if own.head is None:
            return list(models)
        found[place] = own
    return found


def choose(models: Sequence[ModelSpec], data: Request | None) -> Choice:
    """`models` come from `with_heads`. Raise `UsageError` if a head was meant for other classes."""
    heads = {model.name: model.head for model in models if model.head}
    if not heads:
        return Choice()
    first_name, first = next(iter(heads.items()))
    exports = any(head.exported for head in heads.values())
    if other := next((name for name, head in heads.items() if head.kind != first.kind), None):
        if exports:
            raise UsageError(f"{other} gives {heads[other].kind}, and {first_name} {first.kind}")
        return Choice()
    kinds = datasets.kinds(data, Path.cwd()) if data else []
    if data and first.kind in kinds:
        samples = datasets.read(data.of_kind(first.kind), Path.cwd(), first.kind, learns=False)
        misfits = {name: _misfit(head, samples.samples) for name, head in heads.items()}
        if not any(misfits.values()):
            return Choice(data, first.kind)
        name = next(name for name, why in misfits.items() if why)
        count = len(_classes(samples.samples)[0])
        # A published detector's head is for other work, and its backbone may still be in question.
        meant = not all(misfits.values()) or len(heads[name].names) == count
        if first.kind != "classes" and (meant or exports):
            raise UsageError(f"{name}: {misfits[name]}. {_CURE}")
        if not exports:
            return Choice(misfit=None if first.kind == "classes" else f"{name}: {misfits[name]}")
    unlike = (name for name, head in heads.items() if len(head.names) != len(first.names))
    if exports and first.kind == "classes" and (other := next(unlike, None)):
        return Choice(misfit=f"{other} has another number of classes than {first_name}")
    trained = first.kind != "classes" and all(head.has_names for head in heads.values())
    return Choice(None, first.kind) if exports or (trained and not kinds) else Choice()


_CURE = (
    "Give the data set the classes that the model was trained on; to judge backbones, name a "
    "--teacher"
)


def _classes(samples: Sequence[datasets.Sample]) -> tuple[list[str], dict[str, int]]:
    if samples[0].origin and samples[0].origin.kind == "classes":
        return sorted({name for sample in samples for name in sample.target.classes}), {}
    return data_classes(samples)


def _misfit(head: Head, samples: Sequence[datasets.Sample]) -> str | None:
    if not head.names:  # a results file takes the data's own classes
        return None
    if head.kind == "classes" and any(len(sample.target.classes) != 1 for sample in samples):
        return "its head picks one class, and the images have several"
    classes, ids = _classes(samples)
    try:
        if head.kind != "classes":
            matched = _head_classes.match_dense(classes, head.names, ids)
            # As COCO's `cup` may be among a factory's parts by chance.
            few = matched.dropped and 2 * len(matched.lacking) > len(classes)
            return (
                f"its head lacks most of the data's classes ({matched.lacking[0]!r})"
                if few
                else None
            )
        names = [name for _, name in sorted(head.names.items())]
        _head_classes.match(classes, names if any(names) else None, max(len(names), 2))
    except UsageError as error:
        return str(error)
    unrelated = len(names) > max(len(classes), 2) and not head.exported and not head.has_names
    return "its head has more classes than the data" if unrelated else None
