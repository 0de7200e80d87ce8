"""Each model's speed, size and gallery pictures, taken while the runner has it loaded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vitcheck.checks.base.check import ViewBatch
from vitcheck.commands.grade import timing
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


class ModelProfiler:
    """Its `open` is the runner's opener."""

    def __init__(self, suite: str, probes: Sequence[Probe]) -> None:
        """A few of `probes` get pictures."""
        self.suite = suite
        self.shown = probes[:: max(1, len(probes) // GALLERY_IMAGES)][:GALLERY_IMAGES]
        self.file_bytes: dict[str, int] = {}
        self.panels: list[Panel] = []
        self._architectures: dict[str, Hashable] = {}
        self._to_time: dict[Hashable, Model] = {}
        """One model of each architecture, which waits in the host's memory."""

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
        kind = spec.source, repr(spec.args), model.parameters, model.recipe.shape, model.precision
        self._architectures[spec.name] = kind
        if spec.module is None and self._to_time.setdefault(kind, model) is model:
            model.network.module.cpu()

    def with_costs(self, infos: Iterable[ModelInfo]) -> dict[str, ModelInfo]:
        """By name. Call it once all the models have run."""
        timings, found = timing.in_turn(self._to_time), {}
        self._to_time = {}
        for info in infos:
            costs: dict[str, object] = {"file_bytes": self.file_bytes.get(info.name)}
            if timed := timings.get(self._architectures.get(info.name)):
                costs |= {"seconds_per_image": timed.seconds, "timing_noise": timed.noise}
            found[info.name] = info.model_copy(update=costs)
        return found

    def _profile(self, model: Model) -> None:
        spec = model.spec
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
