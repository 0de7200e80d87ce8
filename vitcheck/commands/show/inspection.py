"""What one loaded model makes of one image."""

from __future__ import annotations

from dataclasses import replace

import torch

from vitcheck.checks.base.check import ViewBatch
from vitcheck.commands.show.architecture import follow
from vitcheck.core.show_results import ModelInspection, TopK
from vitcheck.data import images, labels
from vitcheck.errors import ModelError
from vitcheck.metrics import health
from vitcheck.models.model import Model
from vitcheck.results import ModelInfo
from vitcheck.runner.panels import panels


def at_size(model: Model, size: int | None, *, insist: bool) -> Model:
    """The model at `size`. A fixed-size one keeps its own, which is an error with `insist`."""
    own, patch = model.recipe.size, model.network.patch_size or 1
    if size is None:
        return model
    side = size - size % patch
    if model.network.fixed_size and own not in (size, side):
        if insist:
            raise ModelError(f"it takes {own} px only, not {size}; leave out --size")
        return replace(model, notes=(*model.notes, f"shown at {own} px, the only size it takes"))
    if not side:
        raise ModelError(f"size {size} is smaller than one of its {patch} px patches")
    recipe = model.recipe if model.network.fixed_size else replace(model.recipe, size=side)
    # A note on assumed preprocessing quotes the recipe, size and all.
    notes = [note.replace(str(model.recipe), str(recipe)) for note in model.notes]
    if recipe.size != size:
        notes.append(f"size {size} rounded down to {recipe.size}, a multiple of its patch")
    return replace(model, recipe=recipe, notes=tuple(notes))


def look(
    model: Model, name: str, photo: images.DecodedImage, *, top: int, outliers: bool
) -> ModelInspection:
    """`name` is what to call the image."""
    host = model.pixels(photo, model.view)
    pixels = torch.from_numpy(host)[None]
    outputs, route = follow(model, pixels)
    if not outputs.finite().item():
        raise ModelError("the output is not finite (NaN or infinity)")
    marked = None
    if outliers and outputs.norms is not None:
        places = health.outliers(outputs.norms).view(outputs.grid).nonzero().tolist()
        marked = tuple((row, column) for row, column in places)
    spec = model.spec
    return ModelInspection(
        model=ModelInfo(
            suite="show",
            name=spec.name,
            source=spec.source,
            parameters=model.parameters,
            size=model.recipe.size,
            notes=(*model.notes, *filter(None, [photo.warning])),
        ),
        png=images.encode(host, "PNG"),
        recipe=str(model.recipe),
        route=route,
        panel=panels(
            "show",
            spec.name,
            {name: photo.layers[0].size},
            model.recipe,
            ViewBatch([host], pixels, outputs),
        )[0],
        outliers=marked,
        guesses=None if outputs.logits is None else _guesses(model, outputs.logits, top),
    )


def _guesses(model: Model, logits: torch.Tensor, top: int) -> TopK:
    held = logits[0].softmax(0).cpu().sort(descending=True).values.cumsum(0)
    return TopK(
        top=labels.predict(logits, model.labels(logits.shape[1]), top)[0],
        spread=int((held < 0.9).sum()) + 1,
    )
