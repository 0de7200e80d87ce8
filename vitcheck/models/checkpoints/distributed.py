"""Reads a folder from torch.distributed.checkpoint, in one process.

torch's own reader opens `.metadata` with `pickle.load`, which runs whatever the file names.
"""

from __future__ import annotations

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load
from torch import Tensor

from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.formats import truncated
from vitcheck.models.checkpoints.unpickle import unpickle_plain

METADATA = ".metadata"


def is_metadata(file: Path) -> bool:
    """With `use_collectives=False`, each rank writes its own, as `__0.metadata`."""
    return re.fullmatch(r"(__\d+)?\.metadata", file.name) is not None


def metadata_files(folder: Path) -> list[Path]:
    if (folder / METADATA).is_file():
        return [folder / METADATA]
    return sorted(filter(is_metadata, folder.glob(f"*{METADATA}")))


@dataclass(frozen=True)
class _Chunk:
    """A block of one tensor: where it starts in the tensor, and where its bytes lie."""

    corner: tuple[int, ...]
    file: Path
    offset: int
    length: int


class DistributedCheckpoint:
    """`tensors` have shapes and no values, until `read` fetches those that are needed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tensors: dict[str, Tensor] = {}
        self.containers: dict[str, str] = {}
        self._chunks: defaultdict[str, list[_Chunk]] = defaultdict(list)
        for file in metadata_files(folder):
            try:
                self._index(unpickle_plain(file).state)
            except CheckpointError:
                raise
            except Exception as error:  # a damaged pickle can raise, or hold, anything
                raise truncated(file, describe(error)) from error

    def _index(self, metadata: Any) -> None:
        paths = metadata.get("planner_data") or {}
        for name, entry in metadata["state_dict_metadata"].items():
            if entry.state and "size" in entry.state:  # the others are pickled settings
                dtype = entry.state["properties"].state[0]
                self.tensors[name] = torch.empty(entry.state["size"], dtype=dtype, device="meta")
                self.containers[name] = "".join(f"{step}." for step in paths.get(name, ())[:-1])
        for index, place in metadata["storage_data"].items():
            if place.state.get("transform_descriptors"):
                raise CheckpointError(f"{self.folder} is compressed. Save it without extensions.")
            self._chunks[index.state["fqn"]].append(
                _Chunk(
                    tuple(index.state.get("offset") or ()),
                    self.folder / place.state["relative_path"],
                    int(place.state["offset"]),
                    int(place.state["length"]),
                )
            )

    def read(self, names: Iterable[str]) -> dict[str, Tensor]:
        return {name: self._assemble(name) for name in names}

    def _assemble(self, name: str) -> Tensor:
        whole = torch.empty_like(self.tensors[name], device="cpu")
        filled = torch.zeros_like(whole, dtype=torch.bool)
        for chunk in self._chunks[name]:
            if not chunk.file.is_file():
                raise CheckpointError(
                    f"{self.folder} lacks {chunk.file.name}, which holds part of {name}. "
                    "Copy every rank's file into the folder."
                )
            try:
                block = _block(chunk, name)
                spans = zip(chunk.corner, block.shape, strict=True)
                where = tuple(slice(start, start + size) for start, size in spans)
                whole[where] = block.view_as(whole[where])
            except Exception as error:  # torch's own message would advise an unsafe load
                raise truncated(chunk.file, f"its part of {name} cannot be read") from error
            filled[where] = True
        if not filled.all():
            raise CheckpointError(f"{self.folder} holds only part of {name}.")
        return whole


def _block(chunk: _Chunk, name: str) -> Tensor:
    with chunk.file.open("rb") as stream:
        stream.seek(chunk.offset)
        data = stream.read(chunk.length)
        if data.startswith(b"PK\x03\x04"):
            block: Tensor = torch.load(io.BytesIO(data), "cpu", weights_only=True)
            return block
        # In the safetensors format, the tensors follow the file's other items, all together.
        stream.seek(chunk.offset)
        size = int.from_bytes(stream.read(8), "little")
        entry = json.loads(stream.read(size))[name]
        start, end = entry["data_offsets"]
        stream.seek(start, io.SEEK_CUR)
        header = json.dumps({name: entry | {"data_offsets": [0, end - start]}}).encode()
        return load(len(header).to_bytes(8, "little") + header + stream.read(end - start))[name]
