"""Seeded ultralytics models whose outputs depend on their input."""

import families
import torch

from vitcheck.models.sources.ultralytics import _library

library = _library()


def build(name):
    """Without statistics that fit its weights, so deep a network gives every image the same."""
    model = (library.RTDETR if "rtdetr" in name else library.YOLO)(name)
    network = families.randomise(model.model)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        network(torch.rand(2, 3, 128, 128, generator=torch.Generator().manual_seed(1)))
    for norm in norms:
        norm.eval().momentum = 0.03
    return model
