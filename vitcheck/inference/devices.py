"""Choosing a device, and the torch settings under which devices agree."""

from __future__ import annotations

import logging
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from vitcheck.errors import UsageError, describe
from vitcheck.lazy import torch
from vitcheck.spec import Precision

log = logging.getLogger(__name__)


def choose(name: str) -> torch.device:
    """`auto` takes CUDA, then MPS, then the CPU. A device that is asked for must be there."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise UsageError(f"unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if name == "cpu":
        return torch.device("cpu")
    mps = torch.backends.mps.is_available()
    if name == "mps" and not mps:
        raise UsageError("the device mps is not available: it needs a Mac with Apple silicon")
    if name == "mps" or (name == "auto" and mps):
        return torch.device("mps")
    index = int(name.partition(":")[2] or 0)
    if (fault := _cuda_fault(index)) is None:
        return torch.device("cuda", index)
    if name != "auto":
        raise UsageError(f"the device {name} is not available: {fault}")
    if warning := unused_gpu_warning():
        log.warning(warning)
    return torch.device("cpu")


def gpu_count() -> int:
    """torch also counts the GPUs of a driver that it cannot initialise; this does not."""
    # Not `is_available`: once Lightning is imported, that only asks the driver for its list.
    with suppress(RuntimeError, AssertionError):
        torch.cuda.init()
        return torch.cuda.device_count()
    return 0


def _cuda_fault(index: int) -> str | None:
    """Why torch cannot compute on that GPU, if so."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    if index >= (listed := torch.cuda.device_count()):
        return f"torch sees {listed} CUDA devices"
    try:  # the driver may be too old for this torch, or the GPU too old or too new
        torch.ones(1, device=torch.device("cuda", index)).item()
    except Exception as error:  # torch raises several kinds
        return f"torch {torch.__version__} cannot use it: {describe(error)}"
    return None


def unused_gpu_warning() -> str | None:
    """For a run that `auto` put on the CPU, though an NVIDIA driver is installed."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or not shutil.which("nvidia-smi") or (fault := _cuda_fault(0)) is None:
        return None
    return (
        f"An NVIDIA driver is installed, but this runs on the CPU ({fault.rstrip('.')}). Install "
        "a torch that suits the driver (https://pytorch.org/get-started/locally), or pass "
        "--device cpu."
    )


def label(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def batch_size(device: torch.device, shape: tuple[int, int]) -> int:
    """Images in a batch, by their area. A CPU is fastest while a batch fits in its cache."""
    return max(1, {"cuda": 64, "mps": 16}.get(device.type, 4) * 224**2 // (shape[0] * shape[1]))


def is_slow(device: torch.device, precision: Precision) -> bool:
    """Whether this CPU emulates the precision, which can be 70 times slower than fp32."""
    if device.type != "cpu" or precision == "fp32":
        return False
    if not hasattr(torch.cpu, "get_capabilities"):  # older torch
        onednn = torch.backends.mkldnn.is_available()
        return not (onednn and getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")())
    able = torch.cpu.get_capabilities()
    return not any(value is True for name, value in able.items() if precision in name)


def slow_warning(precision: Precision) -> str:
    return (
        f"This CPU has no {precision} instructions, so {precision} runs slower than fp32, up to "
        "70 times."
    )


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    """A caller's autocast would keep our casts of its weights, which have no gradients."""
    if precision == "fp32":
        return nullcontext()
    dtype = torch.bfloat16 if precision == "bf16" else torch.float16
    return torch.autocast(device.type, dtype, cache_enabled=False)


@contextmanager
def exact() -> Iterator[None]:
    """True fp32 with no autograd. TF32 alone moves features by 0.004, four times the limit."""
    backends: Any = torch.backends
    switches = []
    if hasattr(backends, "fp32_precision"):  # from torch 2.9
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        switches = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
    with ExitStack() as undo:
        # A switch that is not set reads as its parent, so the parents are cleared first.
        for parent in (backends, backends.cudnn) if switches else ():
            undo.callback(setattr, parent, "fp32_precision", parent.fp32_precision)
            parent.fp32_precision = "none"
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
        # A trainer may forbid operations that CUDA has no deterministic form of, such as the
        # gradient of the bicubic resize of a ViT's positions. That rule is for its own training.
        if mode := torch.get_deterministic_debug_mode():
            undo.callback(torch.set_deterministic_debug_mode, mode)
            torch.set_deterministic_debug_mode("warn")
            undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*deterministic")
        # Not inference_mode: a table that a user's model caches under it would break its training.
        with torch.no_grad():
            yield


def out_of_memory(error: RuntimeError) -> bool:
    """CUDA has a type for it; MPS and the CPU's allocator only have words."""
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|can't allocate memory", str(error))
    )
