"""Full outputs, kept on disk, to judge a change's effect without the checks' help."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from pathlib import Path

import safetensors.torch
import torch

from vitcheck.checks.diagnosis import inputs
from vitcheck.data import images
from vitcheck.inference.outputs import Outputs
from vitcheck.metrics.basics import relative_error
from vitcheck.models.model import Model

FullOutputs = dict[str, torch.Tensor]
"""One image's `features` `(h, w, D)`, `cls_token`, `logits` and other outputs, on the CPU."""


@dataclass(eq=False)
class RecordingModel(Model):
    """A model that keeps each output, so that the checks' forward passes serve twice."""

    folder: Path = field(kw_only=True)
    backwards: bool = False

    @classmethod
    def of(cls, model: Model, folder: Path, *, backwards: bool = False) -> RecordingModel:
        given = {each.name: getattr(model, each.name) for each in fields(Model) if each.init}
        return cls(**given, folder=folder, backwards=backwards)

    def run(self, pixels: torch.Tensor) -> Outputs:
        if self.backwards:
            outputs = super().run(pixels.flip(0)).take(range(len(pixels))[::-1])
        else:
            outputs = super().run(pixels)
        grid = None if outputs.features is None else outputs.features.unflatten(1, outputs.grid)
        named = {"features": grid, "cls_token": outputs.cls, "logits": outputs.logits}
        for row, image in enumerate(pixels.cpu().numpy()):
            own = {name: batch[row] for name, batch in named.items() if batch is not None}
            own |= outputs.others[row] if outputs.others else {}
            full = {
                name: tensor.float().cpu().clone(memory_format=torch.contiguous_format)
                for name, tensor in own.items()
            }
            safetensors.torch.save_file(full, self.folder / inputs.digest(image))
        return outputs

    def output_file(self, image: Path) -> Path:
        """The file of its output for an image, which is computed if no check asked for it."""
        pixels = self.pixels(images.read(image, self.recipe), self.view)
        file = self.folder / inputs.digest(pixels)
        if not file.exists():
            self.run(torch.from_numpy(pixels)[None])
        return file


def read(file: Path) -> FullOutputs:
    return safetensors.torch.load(file.read_bytes())


def distance(new: FullOutputs, old: FullOutputs) -> float:
    """The largest relative error of an output; infinite if one is reshaped or not finite."""
    if {name: t.shape for name, t in new.items()} != {name: t.shape for name, t in old.items()}:
        return math.inf
    errors = [float(relative_error(new[name].flatten(), old[name].flatten())) for name in old]
    return max(error if math.isfinite(error) else math.inf for error in errors)
