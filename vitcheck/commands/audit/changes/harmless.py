"""Changes that no suite should fail on: another machine, another day, a declared precision."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import multi_head_attention_forward, scaled_dot_product_attention

from vitcheck.commands.audit.changes.base import Change, ChangedModel, ModelMutator, need
from vitcheck.commands.audit.changes.inputs import resized_by_torch
from vitcheck.data import images
from vitcheck.models.model import Model
from vitcheck.spec import Precision


def _in_torch(mutator: ModelMutator) -> Model:
    """An export runs in another engine, where torch's settings would change nothing."""
    need(mutator.model.parameters, "PyTorch layers")
    return mutator.model


@contextmanager
def _other_threads() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(before // 2 or 2)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _plain_attention() -> Iterator[None]:
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it would bypass the choice of kernel
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _attention_kernel(mutator: ModelMutator) -> ChangedModel:
    fused = {scaled_dot_product_attention, multi_head_attention_forward}
    need(mutator.forward_pass.functions & fused, "fused attention")
    return ChangedModel(mutator.model, around=_plain_attention)


def _channels_last(mutator: ModelMutator) -> Model:
    _in_torch(mutator)
    return mutator.with_input(lambda batch: batch.contiguous(memory_format=torch.channels_last))


def _declared(precision: Precision, mutator: ModelMutator) -> Model:
    return replace(_in_torch(mutator), precision=precision)


def _pixel_noise(share: float, mutator: ModelMutator) -> Model:
    def render(image: Image.Image, view: images.View) -> images.Pixels:
        pixels = images.render(image, view)
        odds = [share / 2, 1 - share, share / 2]
        steps = np.random.default_rng(0).choice([-1, 0, 1], pixels.shape, p=odds)
        noisy: images.Pixels = (pixels + steps).clip(0, 255).astype(np.uint8)
        return noisy

    return replace(mutator.model, render=render)


def _batches_of(size: int, mutator: ModelMutator) -> ChangedModel:
    return ChangedModel(mutator.model, batch_size=size)


CHANGES = (
    *(
        Change(f"batch-size-{size}", "harmless", f"Batches of {size}", partial(_batches_of, size))
        for size in (1, 3)
    ),
    Change(
        "image-order",
        "harmless",
        "The model sees each batch in reverse order",
        lambda mutator: ChangedModel(mutator.model, batch_size=4, backwards=True),
    ),
    Change(
        "threads",
        "harmless",
        "Half as many threads, or two for one",
        lambda mutator: ChangedModel(_in_torch(mutator), around=_other_threads),
    ),
    Change("attention-kernel", "harmless", "The plain attention kernel", _attention_kernel),
    Change("channels-last", "harmless", "The batch is in channels-last memory", _channels_last),
    Change("bf16", "harmless", "`--precision bf16`", partial(_declared, "bf16")),
    Change("fp16", "harmless", "`--precision fp16`", partial(_declared, "fp16")),
    *(
        Change(
            f"pixel-noise-{share}",
            "harmless",
            f"{share:.0%} of the pixel values move by one grey level",
            partial(_pixel_noise, share),
        )
        for share in (0.05, 0.5)
    ),
    Change(
        "resize-library",
        "harmless",
        "torch resizes the image, with the same filter as Pillow",
        partial(resized_by_torch, antialias=True),
    ),
)
