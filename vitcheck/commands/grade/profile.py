"""Each model's speed, size and gallery pictures, taken while the runner has it loaded."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vitcheck.checks.base.check import ViewBatch
from vitcheck.core import devices
from vitcheck.core.spec import ModelSpec, Probe
from vitcheck.data import images, probes
from vitcheck.errors import ModelError, UnavailableError, VitcheckError
from vitcheck.lazy import torch
from vitcheck.results import ModelInfo, Note, Panel
from vitcheck.runner.panels import panels

if TYPE_CHECKING:
    from vitcheck.models.model import Model

GALLERY_IMAGES = 4
TIMED_PASSES = 2
"""The quickest counts, as other work only ever slows a pass. A GPU gets one more, to warm up."""


class ModelProfiler:
    """Its `open` is the runner's opener."""

    def __init__(self, suite: str, probes: Sequence[Probe]) -> None:
        """A few of `probes` get pictures."""
        self.suite = suite
        self.shown = probes[:: max(1, len(probes) // GALLERY_IMAGES)][:GALLERY_IMAGES]
        self.seconds: dict[str, float] = {}
        self.file_bytes: dict[str, int] = {}
        self.panels: list[Panel] = []
        self._timed: dict[str, float] = {}

    @contextmanager
    def open(self, spec: ModelSpec, *conditions: Any) -> Iterator[Model]:
        from vitcheck.models.loading import open_model

        with ExitStack() as held:
            try:
                model = held.enter_context(open_model(spec, *conditions))
            except ModelError as error:
                if isinstance(error, UnavailableError) or not (spec.reference and spec.size):
                    raise
                # A teacher or baseline that takes one size only is scored at that.
                model = held.enter_context(open_model(replace(spec, size=None), *conditions))
                note = Note(
                    reason="own_size", text=f"scored at its own size, {model.recipe.size} px"
                )
                model.note_details += (note,)
            # The runner meets the same faults, and reports them.
            with devices.exact(), images.whole_files_only(), suppress(VitcheckError, RuntimeError):
                self._profile(model)
            yield model

    def with_costs(self, info: ModelInfo) -> ModelInfo:
        size, time = self.file_bytes.get(info.name), self.seconds.get(info.name)
        return info.model_copy(update={"file_bytes": size, "seconds_per_image": time})

    def _profile(self, model: Model) -> None:
        spec = model.spec
        architecture = repr((spec.source, spec.args, model.recipe.shape, model.precision))
        if architecture not in self._timed:
            self._timed[architecture] = _seconds_per_image(model)
        self.seconds[spec.name] = self._timed[architecture]
        if spec.untrained:
            return
        self.file_bytes[spec.name] = _file_bytes(model)
        for probe in self.shown:
            image = images.read(probe.path, model.recipe)
            host = model.pixels(image, model.view)
            pixels = torch.from_numpy(host)[None]
            seen = ViewBatch([host], pixels, model.run(pixels))
            self.panels += panels(
                self.suite, spec.name, {probe.id: image.layers[0].size}, model.recipe, seen
            )


def _seconds_per_image(model: Model) -> float:
    """Of the network alone, on a batch of the size that suits the device."""
    count = devices.batch_size(model.device, model.recipe.shape)
    on_cpu = model.device.type == "cpu"
    count = min(count, 2) if on_cpu else count
    batch = model.canary_input(model.recipe).repeat(count, 1, 1, 1)
    lower = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(model.precision)
    times = []
    for _ in range(TIMED_PASSES + (not on_cpu)):
        started = time.perf_counter()
        try:
            with torch.autocast(model.device.type, lower, enabled=lower is not None):
                output = next(iter(model.network.forward(model.network.module, batch).values()))
            output.flatten()[0].item()  # waits for the device
        except Exception as error:  # the user's own code
            raise ModelError(str(error)) from error
        times.append(time.perf_counter() - started)
    return min(times) / count


def _file_bytes(model: Model) -> int:
    """A file of the weights alone: a training checkpoint also holds an optimiser and a teacher."""
    spec = model.spec
    if spec.prefix == "onnx":
        path = probes.resolve(spec.target, spec.base)
        parts = (path.with_name(path.name + ending) for ending in ("", ".data", "_data"))
        return sum(part.stat().st_size for part in parts if part.exists())
    state = model.network.module.state_dict().values()
    weights = sum(value.nbytes for value in state if isinstance(value, torch.Tensor))
    on_disk = spec.checkpoint and spec.checkpoint.is_file() and spec.checkpoint.suffix != ".json"
    return min(weights, spec.checkpoint.stat().st_size) if spec.checkpoint and on_disk else weights
