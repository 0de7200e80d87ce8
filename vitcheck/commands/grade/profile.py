"""Each model's speed, size and gallery pictures, taken while the runner has it loaded."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vitcheck.checks.base.check import ViewBatch
from vitcheck.commands.grade import timing
from vitcheck.data import images, probes
from vitcheck.errors import ModelError, UnavailableError, VitcheckError, describe
from vitcheck.inference import devices
from vitcheck.lazy import torch
from vitcheck.results import ModelInfo, Note, Panel
from vitcheck.runner import Progress
from vitcheck.runner.panels import panels
from vitcheck.spec import ModelSpec, Precision, Probe, Recipe

if TYPE_CHECKING:
    from vitcheck.models.model import Model

GALLERY_IMAGES = 4


class ModelProfiler:
    """Its `open` is the runner's opener."""

    def __init__(self, suite: str, probes: Sequence[Probe], photo: Path | None = None) -> None:
        """A few of `probes` get pictures. With a `photo`, whole models are timed on that."""
        self.suite, self.photo = suite, photo
        self.shown = probes[:: max(1, len(probes) // GALLERY_IMAGES)][:GALLERY_IMAGES]
        self.file_bytes: dict[str, int] = {}
        self.panels: list[Panel] = []
        self._architectures: dict[str, str] = {}
        self._twins: dict[tuple[str, Path | None], str] = {}
        self._to_time: dict[str, Model] = {}
        """One model of each architecture, which waits in the host's memory."""

    def try_checkpoints(
        self, students: Iterable[ModelSpec], progress: Progress | None
    ) -> dict[str, str]:
        """Load each checkpoint before a teacher takes minutes. Gives why any does not fit."""
        unfit = {}
        for spec in students:
            if (
                spec.checkpoint
                and spec.module is None
                and spec.checkpoint.exists()
                and not spec.head
            ):
                from vitcheck.models import untrained
                from vitcheck.models.loading import open_model

                if progress:
                    progress(spec.name, 0, 0)
                try:
                    with open_model(spec, torch.device("cpu")) as model:
                        self._twins[spec.source, spec.checkpoint] = untrained.identity(model)
                except UnavailableError:
                    continue  # the runner knows whether that is excused
                except Exception as error:
                    unfit[spec.name] = describe(error)
        return unfit

    @contextmanager
    def open(
        self, spec: ModelSpec, device: torch.device, precision: Precision, inherited: Recipe | None
    ) -> Iterator[Model]:
        from vitcheck.features.known_models import recalled

        with ExitStack() as held:
            load = functools.partial(_load, held, spec, device, precision, inherited)
            if spec.reference and not self.photo:
                twin_of = self._twins.get((spec.source, spec.checkpoint))
                twin_of = twin_of if spec.untrained else None
                model = held.enter_context(recalled(spec, device, precision, load, twin_of))
            else:
                model = load()
            # The runner meets the same faults, and reports them.
            with devices.exact(), images.whole_files_only(), suppress(VitcheckError, RuntimeError):
                self._profile(model)
            kind = self._architectures[spec.name] = f"{model.architecture} {model.precision}"
            waiting = self._to_time.get(kind)
            model.kept = spec.module is None and not (waiting and waiting.loaded)
            yield model
        if model.kept:
            self._to_time[kind] = model
            timing.set_aside(model)

    def with_costs(self, infos: Iterable[ModelInfo]) -> dict[str, ModelInfo]:
        """By name. Call it once all the models have run."""
        timings, found = timing.of(self._to_time, self.photo), {}
        self._to_time = {}
        for info in infos:
            costs: dict[str, object] = {"file_bytes": self.file_bytes.get(info.name)}
            if timed := timings.get(self._architectures.get(info.name, "")):
                costs |= {"seconds_per_image": timed.seconds, "timing_noise": timed.noise}
            found[info.name] = info.model_copy(update=costs)
        return found

    def _profile(self, model: Model) -> None:
        spec = model.spec
        if spec.untrained:
            return
        self.file_bytes[spec.name] = model.fact("file bytes", lambda: _file_bytes(model))
        for probe in self.shown:
            image = images.read(probe.path, model.recipe)
            host = model.pixels(image, model.view)
            pixels = torch.from_numpy(host)[None]
            seen = ViewBatch([host], pixels, model.run(pixels))
            self.panels += panels(
                self.suite, spec.name, {probe.id: image.layers[0].size}, model.recipe, seen
            )


def _load(held: ExitStack, spec: ModelSpec, *conditions: Any) -> Model:
    from vitcheck.models.loading import open_model

    try:
        return held.enter_context(open_model(spec, *conditions))
    except ModelError as error:
        if isinstance(error, UnavailableError) or not (spec.reference and spec.size):
            raise
    # A teacher or baseline that takes one size only is scored at that.
    model = held.enter_context(open_model(replace(spec, size=None), *conditions))
    note = Note(reason="own_size", text=f"scored at its own size, {model.recipe.size} px")
    model.note_details += (note,)
    return model


def _file_bytes(model: Model) -> int:
    """A file of the weights alone: a training checkpoint also holds an optimiser and a teacher."""
    spec = model.spec
    if spec.prefix == "predictions":
        return 0
    if model.network.exported:
        path = probes.resolve(spec.target, spec.base)
        parts = [path.with_name(path.name + ending) for ending in ("", ".data", "_data")]
        return sum(part.stat().st_size for part in (*parts, *path.rglob("*")) if part.is_file())
    state = model.network.module.state_dict().values()
    weights = sum(value.nbytes for value in state if isinstance(value, torch.Tensor))
    file = spec.checkpoint or model.checkpoint_file
    on_disk = file and file.is_file() and file.suffix != ".json"
    return min(weights, file.stat().st_size) if file and on_disk else weights
