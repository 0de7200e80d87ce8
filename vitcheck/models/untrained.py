"""The same network as before any training: the zero from which a student's gain is measured."""

from __future__ import annotations

import hashlib
import itertools

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from vitcheck.data import built_in, images
from vitcheck.errors import NotTrainableError
from vitcheck.inference import devices
from vitcheck.models.model import Model
from vitcheck.models.training_layers import unsynchronise

_CALIBRATION_IMAGES = 16


def randomise(model: Model) -> None:
    """Each layer's own initialisation, or else a usual one, from a fixed seed on any device."""
    if not model.parameters:
        raise NotTrainableError("it has no weights that could be drawn again")
    module = model.network.module.cpu()
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        for layer in module.modules():
            own = list(layer.named_parameters(recurse=False))
            for name, weight in own:
                if weight.ndim > 1:
                    weight.normal_(std=0.02)
                else:
                    weight.fill_("bias" not in name)
            # Not LayerScale's own, whose tiny start would leave the CLS token constant.
            matrices = any(weight.ndim > 1 for _, weight in own)
            if matrices and callable(reset := getattr(layer, "reset_parameters", None)):
                reset()
    unsynchronise(module.to(model.device))
    _fit_batch_norms(model)


def identity(model: Model) -> str:
    """Equal for two models that `randomise` makes the same. It keeps labels and some buffers."""
    digest = hashlib.sha256(ascii((model.architecture, model.network.labels)).encode())
    for layer in model.network.module.modules():
        for buffer in () if isinstance(layer, _BatchNorm) else layer.buffers(recurse=False):
            digest.update(buffer.detach().cpu().double().numpy().tobytes())
    return digest.hexdigest()


def _fit_batch_norms(model: Model) -> None:
    """With unset statistics, a deep network's features are nearly constant: too easy to beat."""
    norms = [layer for layer in model.network.module.modules() if isinstance(layer, _BatchNorm)]
    if not norms:
        return
    tiles = itertools.islice(built_in.tiles(), 0, 6 * _CALIBRATION_IMAGES, 6)
    pixels = [model.pixels(images.DecodedImage((tile,), ""), model.view) for _, tile in tiles]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None  # the plain mean over the batches
    with devices.exact():
        for batch in torch.from_numpy(np.stack(pixels)).split(4):
            model.forward(model.normalise(batch, model.recipe), "fp32")
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
