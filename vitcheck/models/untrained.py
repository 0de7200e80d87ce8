"""The same network as before any training: the zero from which a student's gain is measured."""

from __future__ import annotations

import itertools

import numpy as np
import torch

from vitcheck.core import devices
from vitcheck.data import built_in, images
from vitcheck.models.model import Model

_CALIBRATION_IMAGES = 16


def randomise(model: Model) -> None:
    """Each layer's own initialisation, or else a usual one, from a fixed seed on any device."""
    module = model.network.module.cpu()
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        for layer in module.modules():
            for name, weight in layer.named_parameters(recurse=False):
                if weight.ndim > 1:
                    weight.normal_(std=0.02)
                else:
                    weight.fill_("bias" not in name)
            if not any(layer.children()) and callable(getattr(layer, "reset_parameters", None)):
                layer.reset_parameters()  # type: ignore[operator]
    module.to(model.device)
    _fit_batch_norms(model)


def _fit_batch_norms(model: Model) -> None:
    """With unset statistics, a deep network's features are nearly constant, and too easy to beat."""
    kinds = torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.SyncBatchNorm
    norms = [layer for layer in model.network.module.modules() if isinstance(layer, kinds)]
    if not norms:
        return
    tiles = itertools.islice(built_in.tiles(), 0, 6 * _CALIBRATION_IMAGES, 6)
    pixels = [model.pixels(images.DecodedImage((tile,), ""), model.view) for _, tile in tiles]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.train().momentum = None  # the plain mean over the batches
    with devices.exact():
        for batch in torch.from_numpy(np.stack(pixels)).split(4):
            model.forward(model.normalise(batch, model.recipe), "fp32")
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
