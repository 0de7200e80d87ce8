"""How a model saw its images, in the small form that the HTML page and `show` draw from."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from PIL import Image

from vitcheck.checks.base.check import ViewBatch
from vitcheck.data import images
from vitcheck.metrics import pca
from vitcheck.metrics.basics import TINY, centred
from vitcheck.results import Panel
from vitcheck.spec import Recipe

BUDGET = 12_288
"""Bytes of components in a panel; finer grids keep fewer of them."""


def _region(size: tuple[int, int], recipe: Recipe) -> tuple[float, float]:
    (width, height), kept = size, recipe.crop_fraction
    if recipe.fit == "squash":
        return kept, kept
    across, down = width * recipe.shape[0], height * recipe.shape[1]
    return kept * min(across, down) / down, kept * min(across, down) / across


def panels(
    suite: str, model: str, sizes: Mapping[str, tuple[int, int]], recipe: Recipe, seen: ViewBatch
) -> list[Panel]:
    """`sizes` gives each image's width and height by its id, in the order of `seen`."""
    made = []
    for (name, size), pixels in zip(sizes.items(), seen.host_pixels, strict=True):
        small = Image.fromarray(images.channels(pixels, 3))
        small.thumbnail((224, 224))
        made.append(
            Panel(
                suite=suite,
                model=model,
                image=name,
                region=_region(size, recipe),
                jpeg=images.encode(np.asarray(small), "JPEG", quality=80),
            )
        )
    patches = seen.outputs.features
    if patches is None:
        return made
    count = max(8, min(48, BUDGET // patches.shape[1]))
    scores = centred(patches).nan_to_num(0, 0, 0) @ pca.leading_axes(patches, count)
    scales = scores.abs().amax(1, keepdim=True).clamp_min(TINY) / 127
    rows, columns = seen.outputs.grid
    return [
        panel.model_copy(
            update={
                "rows": rows,
                "columns": columns,
                "components": values.tobytes(),
                "scales": tuple(scale),
            }
        )
        for panel, values, scale in zip(
            made, (scores / scales).round().char().cpu().numpy(), scales[:, 0].tolist(), strict=True
        )
    ]
