"""How long each architecture takes for an image."""

from __future__ import annotations

import functools
import json
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vitcheck.data import images
from vitcheck.errors import VitcheckError
from vitcheck.features.cache import LIBRARY_SOURCES, DiskCache
from vitcheck.inference import devices
from vitcheck.inference.predictions import Photo, Predictor
from vitcheck.lazy import torch

if TYPE_CHECKING:
    from vitcheck.models.model import Model

ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    seconds: float
    """For one image, in the quickest round: other work only ever slows a pass."""
    noise: float
    """How much longer the slowest round took, as a share."""


def set_aside(model: Model) -> None:
    """It waits for its turn in the host's memory, if it has loaded at all."""
    if model.loaded:
        model.network.module.cpu()


def of(models: Mapping[str, Model], photo: Path | None = None) -> dict[str, Timing]:
    """By architecture. Only times that were taken together compare, so they are cached as one."""
    if not models:
        return {}
    if photo:
        return _of_predictions(models, photo)
    disk, device = DiskCache(), next(iter(models.values())).device
    machine = platform.node(), devices.label(device), torch.get_num_threads()
    key = f"timings {machine} {[(name, models[name].libraries) for name in sorted(models)]}"
    # The user's own code or graph may have changed under the same description.
    lasting = all(model.spec.prefix in LIBRARY_SOURCES for model in models.values())
    if lasting and (known := disk.read(key)):
        return {name: Timing(*values) for name, values in json.loads(known).items()}
    found = in_turn(models)
    if lasting and found.keys() == models.keys():
        disk.write(key, json.dumps({name: astuple(each) for name, each in found.items()}).encode())
    return found


def _of_predictions(models: Mapping[str, Model], path: Path) -> dict[str, Timing]:
    """From one prepared photo to its answer, with the decoding, as a camera's frames arrive."""
    passes: dict[str, Callable[[], float]] = {}
    for key, model in models.items():
        with suppress(VitcheckError):  # its results have told
            if model.spec.prefix != "predictions" and (predictor := model.predictor):
                prepared = predictor.prepare(Photo(path, np.asarray(images.decode(path)[0])))
                passes[key] = functools.partial(_predict, model, predictor, prepared)
    return _quickest(passes)


def _predict(model: Model, predictor: Predictor, prepared: object) -> float:
    module = model.network.module.to(model.device)
    started = time.perf_counter()
    with torch.no_grad():
        predictor.predict([prepared])
    seconds = time.perf_counter() - started
    module.cpu()
    return seconds


def in_turn(models: Mapping[str, Model]) -> dict[str, Timing]:
    return _quickest({k: functools.partial(_seconds_per_image, m) for k, m in models.items()})


def _quickest(passes: Mapping[str, Callable[[], float]]) -> dict[str, Timing]:
    """Each round times every model once, so that a busy spell slows them all alike."""
    times: dict[str, list[float]] = {key: [] for key in passes}
    for _ in range(ROUNDS):
        for key, timed in passes.items():
            with suppress(Exception):  # the user's own code, whose fault its results have told
                times[key].append(timed())
    return {
        key: Timing(min(t), max(t) / min(t) - 1) for key, t in times.items() if len(t) == ROUNDS
    }


def _seconds_per_image(model: Model) -> float:
    """Of the network alone, under torch's own settings, on a batch that suits and fits."""
    count = model.most or devices.batch_size(model.device, model.recipe.shape)
    module = model.network.module.to(model.device)
    try:
        if model.device.type == "cpu":
            return _pass(model, min(count, 2))
        _pass(model, count)  # to warm up
        return _pass(model, count)
    except RuntimeError as error:
        if count == 1 or not devices.out_of_memory(error):
            raise
    finally:
        module.cpu()
    model.most = count // 2
    return _seconds_per_image(model)


def _pass(model: Model, count: int) -> float:
    batch = model.canary_input(model.recipe).repeat(count, 1, 1, 1)
    batch[0, 0, 0, 0].item()  # waits for the device
    started = time.perf_counter()
    with torch.no_grad(), devices.autocast(model.device, model.precision):
        output = next(iter(model.network.forward(model.network.module, batch).values()))
    output.flatten()[0].item()
    return (time.perf_counter() - started) / count
