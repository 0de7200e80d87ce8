"""Choosing a device, and the torch settings under which devices agree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from vitcheck.core.spec import Precision
from vitcheck.errors import UsageError
from vitcheck.lazy import torch


def choose(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A device that is asked for must be there."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise UsageError(f"unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if name == "cpu":
        return torch.device("cpu")
    gpus, mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if gpus else "mps" if mps else "cpu"
    if name.startswith("cuda"):
        index = int(name.partition(":")[2] or 0)
        if index >= gpus:
            raise UsageError(f"the device {name} is not available: torch sees {gpus} CUDA devices")
        return torch.device("cuda", index)
    if name == "mps" and not mps:
        raise UsageError("the device mps is not available: it needs a Mac with Apple silicon")
    return torch.device(name)


def label(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def batch_size(device: torch.device, shape: tuple[int, int]) -> int:
    """Images in a batch, by their area. A CPU is fastest while a batch fits in its cache."""
    return max(1, {"cuda": 64, "mps": 16}.get(device.type, 4) * 224**2 // (shape[0] * shape[1]))


def is_slow(device: torch.device, precision: Precision) -> bool:
    """Whether this CPU emulates the precision, which can be 70 times slower than fp32."""
    if device.type != "cpu" or precision == "fp32":
        return False
    able = torch.cpu.get_capabilities()
    return not any(value is True for name, value in able.items() if precision in name)


def slow_warning(precision: Precision) -> str:
    return (
        f"This CPU has no {precision} instructions, so {precision} runs slower than fp32, up to "
        "70 times."
    )


@contextmanager
def exact() -> Iterator[None]:
    """True fp32 with no autograd. TF32 alone moves features by 0.004, four times the limit."""
    backends: Any = torch.backends
    switches = [
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    ]
    with ExitStack() as undo:
        for switch in switches:
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        # torch's older switches raise when read while they disagree with the newer, so they are
        # set too, unless the user's own settings disagree already.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
            backends.cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):  # the caller's
            undo.enter_context(torch.autocast(kind, enabled=False))
        # Not inference_mode: a table that a user's model caches under it would break its training.
        with torch.no_grad():
            yield


def out_of_memory(error: RuntimeError) -> bool:
    """CUDA has a type for it; MPS and the CPU's allocator only have words."""
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|can't allocate memory", str(error))
    )
