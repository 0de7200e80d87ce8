"""Planning for models that are judged by their predictions, beside an original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vitcheck.errors import VitcheckError
from vitcheck.inference.heads import Head, Reading
from vitcheck.lazy import torch
from vitcheck.runner.plan import PlannedCheck
from vitcheck.runner.references import original_of
from vitcheck.spec import ModelSpec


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


def beside_original(items: Sequence[PlannedCheck]) -> list[PlannedCheck]:
    """One model's checks, once its head and its original's are known.

    The original runs first, so it must be told beforehand how the copy's objects are picked.
    """
    compared = [item for item in items if original_of(item) and not item.check.problem]
    if not compared:
        return list(items)
    model, reading = items[0].model, Reading()
    own = _head_or_none(model)
    try:
        original = own and head_of(items[0].suite.models[original_of(compared[0]) or ""])
    except VitcheckError:  # scoring it will say why
        original = own
    alike = own is not None and original is not None and own.kind == original.kind
    if own and original and alike:
        reading = Reading.of(own, original)
    labelled = any(not item.check.implied and item.check.name != "agreement" for item in compared)
    agreement_counts = alike and (not labelled or bool(own and own.outlines))

    found = []
    for item in items:
        check = item.check
        if check.name == "agreement" and check.implied and not agreement_counts:
            continue
        if item in compared:
            check = replace(check, reading=reading)
        elif check.kind == "golden" and alike and model.tolerance != "exact":
            check = replace(check, advisory=not check.options.limits())
        found.append(item if check is item.check else replace(item, check=check))
    return found


def _head_or_none(spec: ModelSpec) -> Head | None:
    try:
        return head_of(spec)
    except VitcheckError:  # loading it for its checks will say why
        return None
