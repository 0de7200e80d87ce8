"""An ONNX file in ONNX Runtime: its inputs, its metadata, and its outputs for each image."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from vitcheck.errors import ModelError, describe
from vitcheck.files.storage import LFS_POINTER
from vitcheck.models.onnx_graph import Feed, OnnxGraph, session_options

_FLOATS = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}
_TYPES = _FLOATS | {
    "tensor(int64)": torch.int64,
    "tensor(int32)": torch.int32,
    "tensor(bool)": torch.bool,
}
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"


class OnnxFile:
    width_first = False
    """How a second input of sizes is filled. It always gets the size of the model's own input, so
    that boxes come in that input's pixels, and the order matters only where it is not square."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._providers: list[Any] = [_CPU]
        self._content: Path | bytes = path
        _verify_start(path)
        self.session = self._open()
        self.input, self.other_inputs = _inputs(self.session.get_inputs())
        self.metadata: Mapping[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.shapes: dict[str, list[int | str | None]] = {
            o.name: o.shape for o in self.session.get_outputs() if o.type.startswith("tensor")
        }
        """Of its own outputs. A free side is a name, or None."""

    def _open(self) -> Any:
        try:
            options = session_options(self.path)
            return onnxruntime.InferenceSession(self._content, options, self._providers)
        except Exception as error:  # its exceptions share no base class
            raise ModelError(
                f"ONNX Runtime cannot read {self.path}. It must be a whole ONNX file, with its "
                f".data file beside it if it has one. {describe(error)}"
            ) from error

    @functools.cached_property
    def graph(self) -> OnnxGraph:
        return OnnxGraph(self.path)

    @property
    def fixed_batch(self) -> int | None:
        return self.input.shape[0] if isinstance(self.input.shape[0], int) else None

    def move_to(self, device: torch.device) -> str:
        """Says where it now runs."""
        if device.type == "cuda" and _CUDA in onnxruntime.get_available_providers():
            self._providers = [(_CUDA, {"device_id": device.index or 0, "use_tf32": 0}), _CPU]
            self.session = self._open()
        provider = self.session.get_providers()[0]
        lacking = device.type == "cuda" and provider != _CUDA
        return f"it runs on ONNX Runtime's {provider}" + (
            "; for CUDA, install the onnxruntime-gpu that fits its version" if lacking else ""
        )

    def expose(self, name: str) -> None:
        """Makes an inner value a further output."""
        self._content = self.graph.with_outputs([name])
        self.session = self._open()

    def feeds(self, images: torch.Tensor, *, together: bool = False) -> list[Feed]:
        """The inputs of each run. The last is filled up where the file fixes its batch."""
        # One image at a time where the file allows: dynamic quantisation takes its scales from the
        # whole batch, and a verdict must not depend on batching.
        count = self.fixed_batch or (len(images) if together else 1)
        batch = images.cpu().to(_TYPES[self.input.type])
        batch = torch.cat([batch, batch[:1].expand(-len(batch) % count, -1, -1, -1)])
        others = {}
        for each in self.other_inputs:
            sides = list(images.shape[2:])
            if len(each.shape) == 2:
                value = torch.tensor([sides[::-1] if self.width_first else sides] * count)
            else:  # transformers' mask of the pixels that are no padding
                stated = zip(each.shape[1:], sides, strict=True)
                value = torch.ones(count, *(n if isinstance(n, int) else own for n, own in stated))
            others[each.name] = value.to(_TYPES[each.type]).numpy()
        return [{self.input.name: part.numpy(), **others} for part in batch.split(count)]

    def run(self, images: torch.Tensor, *, together: bool = False) -> list[dict[str, torch.Tensor]]:
        """Each image's outputs by name, with no batch axis, on the CPU and with floats in fp32."""
        names = [o.name for o in self.session.get_outputs() if o.type.startswith("tensor")]
        found = []
        for feed in self.feeds(images, together=together):
            count = len(feed[self.input.name])
            rows: list[dict[str, torch.Tensor]] = [{} for _ in range(count)]
            for name, array in zip(names, self.session.run(names, feed), strict=True):
                value = torch.from_numpy(array)
                value = value.float() if value.is_floating_point() else value
                if value.shape[:1] != (count,) and count > 1:
                    raise ModelError(
                        f"its output {name} mixes a batch's images; export a batch of 1"
                    )
                own = value if value.shape[:1] == (count,) else [value]
                for row, each in zip(rows, own, strict=True):
                    row[name] = each
            found += rows
        return found[: len(images)]

    def overflow(self, images: torch.Tensor) -> str | None:
        return self.graph.overflow(self.input.name, self.feeds(images))


def _verify_start(path: Path) -> None:
    if path.is_dir():
        raise ModelError(f"{path} is a folder; name the .onnx file in it")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(LFS_POINTER):
        raise ModelError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")
    if start.startswith(b"PK"):
        raise ModelError(f"{path} is a zip file, not ONNX. PyTorch weights go in `checkpoint:`.")


def _inputs(inputs: list[Any]) -> tuple[Any, list[Any]]:
    """The image's, and those of its size and mask."""
    others = [
        each
        for each in inputs
        if each.type in _TYPES
        and (each.name == "pixel_mask" or (each.shape[1:] == [2] and "scale" not in each.name))
    ]
    images = [each for each in inputs if each not in others]
    shape = images[0].shape if len(images) == 1 else []
    known = [side if isinstance(side, int) else None for side in shape]
    channels_last = len(known) == 4 and known[1] not in (3, None) and known[3] in (1, 3, 4)
    if len(known) != 4 or channels_last or images[0].type not in _FLOATS:
        takes = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs) or "nothing"
        raise ModelError(
            "the export must take one float input of shape (batch, channels, height, width), and "
            f"perhaps the images' sizes, but takes {takes}"
        )
    if (known[2] is None) != (known[3] is None):
        raise ModelError(
            f"the export takes {shape[2]} x {shape[3]} px; export it with both sides fixed, or "
            "both dynamic"
        )
    return images[0], others
