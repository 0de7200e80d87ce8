"""Batches of pixels, decoded in threads and copied to the device while the model runs."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vitcheck.data import images
from vitcheck.data.images import Pixels, View
from vitcheck.errors import ImageError
from vitcheck.lazy import torch

if TYPE_CHECKING:
    from vitcheck.models.model import Model

AHEAD = 2
"""Batches that are made ready beyond the one in use."""


@dataclass(frozen=True)
class PixelBatch:
    """One view of those images of a batch that need it."""

    rows: dict[Path, int]
    host: list[Pixels]
    pixels: torch.Tensor


@dataclass(frozen=True)
class DecodedBatch:
    digests: dict[Path, str]
    """The images that could be read, in order."""
    sizes: dict[Path, tuple[int, int]]
    failures: dict[Path, ImageError]
    stacks: dict[View, PixelBatch]
    warnings: dict[Path, str]


_Image = tuple[str, tuple[int, int], str | None, dict[View, Pixels]] | ImageError


def batches(
    model: Model, wanted: Mapping[Path, Collection[View]], size: int
) -> Generator[DecodedBatch]:
    """Each file is decoded once, for all of its views."""
    paths = list(wanted)
    stream = torch.cuda.Stream(model.device) if model.device.type == "cuda" else None
    # On a CPU the model has the cores already, and one decoder keeps ahead of it.
    threads = (
        1 + torch.get_num_threads() // 4
        if model.device.type == "cpu"
        else min(16, os.cpu_count() or 1)
    )
    decoders, stacker = ThreadPoolExecutor(threads), ThreadPoolExecutor(1)

    def read(path: Path) -> _Image:
        try:
            photo = images.read(path, model.recipe)
        except ImageError as error:
            return error
        views = {view: model.pixels(photo, view) for view in wanted[path]}
        return photo.digest, photo.layers[0].size, photo.warning, views

    def ready(future: Future[DecodedBatch]) -> DecodedBatch:
        decoded = future.result()
        for stack in decoded.stacks.values() if stream else ():
            stack.pixels.record_stream(torch.cuda.current_stream(model.device))
        return decoded

    waiting: deque[Future[DecodedBatch]] = deque()
    try:
        for start in range(0, len(paths), size):
            jobs = {path: decoders.submit(read, path) for path in paths[start : start + size]}
            waiting.append(stacker.submit(_stack, jobs, model.device, stream))
            if len(waiting) > AHEAD:
                yield ready(waiting.popleft())
        while waiting:
            yield ready(waiting.popleft())
    finally:
        for pool in (decoders, stacker):
            pool.shutdown(cancel_futures=True)


def _stack(
    jobs: Mapping[Path, Future[_Image]], device: torch.device, stream: torch.cuda.Stream | None
) -> DecodedBatch:
    digests, sizes, failures, warnings = {}, {}, {}, {}
    views: dict[View, dict[Path, Pixels]] = {}
    for path, job in jobs.items():
        found = job.result()
        if isinstance(found, ImageError):
            failures[path] = found
            continue
        digests[path], sizes[path], warning, rendered = found
        if warning:
            warnings[path] = warning
        for view, pixels in rendered.items():
            views.setdefault(view, {})[path] = pixels
    stacks = {}
    for view, by_path in views.items():
        host = list(by_path.values())
        batch = torch.from_numpy(np.stack(host))
        if stream:  # a copy overlaps compute only from pinned memory, on a stream of its own
            with torch.cuda.stream(stream):
                batch = batch.pin_memory().to(device, non_blocking=True)
            stream.synchronize()  # this thread waits; the model's does not
        stacks[view] = PixelBatch({path: row for row, path in enumerate(by_path)}, host, batch)
    return DecodedBatch(digests, sizes, failures, stacks, warnings)
