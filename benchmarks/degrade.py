"""Ways to make a model worse by degrees, for the studies of the label-free scores."""

import torch


def matrices(model):
    """A ViT's block matrices, or a convolutional network's kernels."""
    if hasattr(model, "encoder"):
        return [weight for weight in model.encoder.parameters() if weight.ndim == 2]
    return [weight for weight in model.parameters() if weight.ndim == 4]


def noise(share):
    def spoil(model):
        for weight in matrices(model):
            weight += share * weight.std() * torch.randn_like(weight)

    return spoil


def bits(count):
    def spoil(model):
        for weight in matrices(model):
            step = weight.abs().amax(1, keepdim=True).clamp_min(1e-12) / (2 ** (count - 1) - 1)
            weight.copy_((weight / step).round() * step)

    return spoil


def first_blocks(count):
    def spoil(model):
        del model.encoder.layer[count:]

    return spoil
