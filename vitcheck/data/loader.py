"""Batches of pixels, decoded in threads and copied to the device while the model runs."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vitcheck.data.duplicates import Fingerprint
from vitcheck.data.images import Pixels, View
from vitcheck.errors import ImageError
from vitcheck.inference.predictions import Prediction
from vitcheck.lazy import torch
from vitcheck.spec.heads import Decoding

AHEAD = 2
"""Batches that are made ready beyond the one in use."""


@dataclass(frozen=True)
class PixelBatch:
    """One view of those images of a batch that need it."""

    rows: dict[Path, int]
    host: list[Pixels]
    pixels: torch.Tensor


@dataclass(frozen=True)
class RenderedImage:
    digest: str
    size: tuple[int, int]
    """The file's width and height."""
    warning: str | None
    fingerprint: Fingerprint
    views: dict[View, Pixels]
    prepared: Any = None
    """The input of a model's own predictor."""
    answers: Mapping[Decoding | None, Prediction] = field(default_factory=dict)
    """Its predictions instead, where the cache has them."""
    ahead: Mapping[Hashable, Any] = field(default_factory=dict)
    """What checks have left in `read_ahead`."""


@dataclass(frozen=True)
class DecodedBatch:
    images: dict[Path, RenderedImage]
    """Those that could be read, in order."""
    failures: dict[Path, ImageError]
    stacks: dict[View, PixelBatch]


def batches(
    render: Callable[[Path], RenderedImage], paths: Sequence[Path], size: int, device: torch.device
) -> Generator[DecodedBatch]:
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None
    # On a CPU the model has the cores already, and one decoder keeps ahead of it.
    on_cpu = device.type == "cpu"
    threads = 1 + torch.get_num_threads() // 4 if on_cpu else min(16, os.cpu_count() or 1)
    decoders, stacker = ThreadPoolExecutor(threads), ThreadPoolExecutor(1)

    def ready(future: Future[DecodedBatch]) -> DecodedBatch:
        decoded = future.result()
        for stack in decoded.stacks.values() if stream else ():
            stack.pixels.record_stream(torch.cuda.current_stream(device))
        return decoded

    waiting: deque[Future[DecodedBatch]] = deque()
    try:
        for start in range(0, len(paths), size):
            jobs = {path: decoders.submit(render, path) for path in paths[start : start + size]}
            waiting.append(stacker.submit(_stack, jobs, device, stream))
            if len(waiting) > AHEAD:
                yield ready(waiting.popleft())
        while waiting:
            yield ready(waiting.popleft())
    finally:
        for pool in (decoders, stacker):
            pool.shutdown(cancel_futures=True)


def _stack(
    jobs: Mapping[Path, Future[RenderedImage]],
    device: torch.device,
    stream: torch.cuda.Stream | None,
) -> DecodedBatch:
    images, failures = {}, {}
    views: dict[View, dict[Path, Pixels]] = {}
    for path, job in jobs.items():
        try:
            images[path] = job.result()
        except ImageError as error:
            failures[path] = error
            continue
        for view, pixels in images[path].views.items():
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
    return DecodedBatch(images, failures, stacks)
