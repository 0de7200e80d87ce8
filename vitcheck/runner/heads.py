"""Planning for models that are judged by their predictions, beside an original."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from vitcheck.errors import VitcheckError
from vitcheck.lazy import torch
from vitcheck.runner.plan import PlannedCheck
from vitcheck.runner.references import original_of
from vitcheck.spec import ModelSpec
from vitcheck.spec.heads import Head, Reading


def head_of(spec: ModelSpec) -> Head | None:
    """None for a backbone. It loads the model, and raises what loading raises."""
    if spec.head:
        return spec.head
    from vitcheck.models.loading import open_model

    with open_model(spec, torch.device("cpu")) as model:
        if (own := model.predictor) is None:
            return None
        assumed = any(note.reason == "assumed_preprocessing" for note in model.note_details)
        return Head(
            own.kind,
            own.names,
            own.library,
            own.threshold,
            own.decoding,
            exported=model.network.exported or spec.prefix == "predictions",
            outlines=own.outlines,
            recipe=model.recipe,
            recipe_assumed=assumed,
        )


def as_copy(copy: ModelSpec, original: Head) -> ModelSpec:
    """With its `head`, if it has one. It raises what loading raises.

    An export takes from its original what its file does not say: how to prepare a photo, and what
    its classes are called. Their number may also be what shows which output is the head.
    """
    own, theirs = head_of(copy), original.names
    if copy.prefix != "onnx" or not theirs:
        return replace(copy, head=own)
    unnamed = own and len(own.names) == len(theirs) and not any(own.names.values())
    if not copy.labels and (own is None or (unnamed and original.has_names)):
        numbers = sorted(theirs) if own else range(max(theirs) + 1)
        named = replace(copy, labels=tuple(theirs.get(n) or str(n) for n in numbers), head=None)
        with suppress(VitcheckError):  # its head has another number of classes
            if found := head_of(named):
                copy, own = named, found
    recipe = original.recipe if own and own.recipe_assumed else copy.inherited_recipe
    return replace(copy, head=own, inherited_recipe=recipe)


def is_unreadable(copy: ModelSpec, original: Head) -> bool:
    """An export of a detector or a segmenter, in which neither a head nor a backbone is found."""
    if copy.head or copy.prefix != "onnx" or original.kind == "classes":
        return False
    from vitcheck.models.loading import open_model

    with open_model(copy, torch.device("cpu")) as model:
        return model.canary.features is None and model.canary.cls is None


def beside_original(items: Sequence[PlannedCheck]) -> list[PlannedCheck]:
    """One model's checks, once its head and its original's are known.

    The original runs first, so it must be told beforehand how the copy's objects are picked.
    """
    compared = [item for item in items if original_of(item) and not item.check.problem]
    if not compared:
        return list(items)
    model, reading = items[0].model, Reading()
    try:
        model = replace(model, head=head_of(model))
    except VitcheckError:  # each check will say why, so one must be left
        return [item for item in items if not _is_implied_agreement(item)] or list(items)
    original, unreadable = model.head, False
    if model.head or model.prefix == "onnx":
        with suppress(VitcheckError):  # scoring it will say why
            if original := head_of(items[0].suite.models[original_of(compared[0]) or ""]):
                model = as_copy(model, original)
                unreadable = is_unreadable(model, original)
    own = model.head
    alike = own is not None and original is not None and own.kind == original.kind
    if own and original and alike:
        reading = Reading.of(own, original)
    # An optional check may turn out not to apply.
    labelled = any(i.check.name == "accuracy" and not i.check.options.optional for i in compared)
    # Tensors alone may pass a broken copy, so `agreement` stays to say that it cannot be read.
    agreement_counts = (alike or unreadable) and (not labelled or bool(own and own.outlines))

    found = []
    for item in items:
        check = item.check
        if _is_implied_agreement(item) and not agreement_counts:
            continue
        by_tensors = model.tolerance == "exact" or check.options.floors()
        if item in compared:
            check = replace(check, reading=reading)
        elif check.kind == "golden" and alike and (model.prefix == "predictions" or not by_tensors):
            check = replace(check, advisory=True)
        found.append(replace(item, model=model, check=check))
    return found


def _is_implied_agreement(item: PlannedCheck) -> bool:
    return item.check.name == "agreement" and item.check.implied
