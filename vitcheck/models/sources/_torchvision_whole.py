"""torchvision's detectors and segmenters: all their outputs, and their backbone's map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torchvision.models.detection.ssd import SSD

from vitcheck.models import anatomy
from vitcheck.models.network import Network, Raw, named_outputs, tapped
from vitcheck.models.predictors.torchvision import Detector, Segmenter
from vitcheck.spec import Recipe

_SEGMENTER = Recipe(520, "squash", 1.0, interpolation="bilinear")
_DETECTOR = Recipe(800, "squash", 1.0, interpolation="bilinear", mean=(0, 0, 0), std=(1, 1, 1))
"""A detector normalises its input itself."""


def network(module: Any, labels: Sequence[str] | None) -> Network:
    recipe, forward = _SEGMENTER, _segment
    if transform := getattr(module, "transform", None):
        width, height = transform.fixed_size or (transform.min_size[-1], transform.min_size[-1])
        recipe, forward = _DETECTOR.with_shape(height, width), _detect
    return Network(
        module,
        forward,
        recipe=recipe,
        labels=labels,
        predictor=Detector if transform else Segmenter,
        libraries=("torchvision",),
        notes=("preprocessing differs from torchvision's for tensors only: an image is squashed",),
        parts=anatomy.parts(module, _backbone_name(module)),
    )


def _backbone_name(module: Any) -> str:
    """A feature pyramid is kept inside `backbone`, and is the neck."""
    return "backbone.body" if hasattr(module.backbone, "body") else "backbone"


def _segment(module: Any, images: torch.Tensor) -> Raw:
    with tapped(module.backbone) as seen:
        output = module(images)
    return {"features": anatomy.feature_maps(seen[1])[-1], **output}


def _detect(module: Any, images: torch.Tensor) -> Raw:
    head = module.rpn.head if hasattr(module, "rpn") else module.head
    with tapped(module.get_submodule(_backbone_name(module))) as seen, tapped(head) as dense:
        found = module(list(images))
    maps = anatomy.feature_maps(seen[1])
    # The head's answer for every anchor shows a change even where an image has no detection.
    return {
        "features": maps[0] if isinstance(module, SSD) else maps[-1],  # SSD's last is one cell
        **named_outputs(found, len(images)),
        **named_outputs(dense[1], len(images), "head"),
    }
