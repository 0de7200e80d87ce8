"""`onnx:<file>`: an exported model, run by ONNX Runtime."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any, Self

import onnxruntime
import torch

from vitcheck.data.probes import resolve
from vitcheck.errors import ModelError, UnavailableError, describe, suggest
from vitcheck.files.storage import LFS_POINTER
from vitcheck.models.network import MAX_EXTRA_TOKENS, Network, Raw, grid_of, tokens_to_grid
from vitcheck.models.sources._onnx_values import inner_values
from vitcheck.spec import ModelSpec, Recipe

_ROLES = {
    "features": ("features", "last_hidden_state", "x_norm_patchtokens"),
    "cls_token": ("cls_token", "x_norm_clstoken"),
    "logits": ("logits",),
}
_EMBEDDINGS = ("embedding", "embeddings", "pooler_output")
"""As an export's only output, these stand for the CLS token."""
_INPUT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}


class OnnxModule(torch.nn.Module):
    """An ONNX file behind the `python:` contract. It runs on ONNX Runtime's CPU provider."""

    perhaps_features: str | None = None
    """The only output of rank 3 or 4, which is the features if it looks like a patch grid."""

    def __init__(self, path: Path, chosen: dict[str, Any]) -> None:
        super().__init__()
        self.session = _open(path)
        self.input = _input(self.session.get_inputs())
        ranks = {
            o.name: len(o.shape) for o in self.session.get_outputs() if o.type.startswith("tensor")
        }
        self.outputs = _roles(ranks, chosen)
        grids = [name for name, rank in ranks.items() if rank in (3, 4)]
        described = "task" in self.session.get_modelmeta().custom_metadata_map  # by ultralytics
        if len(grids) == 1 and not ("features" in (*chosen, *self.outputs.values()) or described):
            self.perhaps_features = grids[0]
        # The file stands for the weights wherever they are hashed.
        digest = hashlib.sha256()
        for part in sorted(path.parent.iterdir()):
            if part.name in (path.name, f"{path.name}.data", f"{path.name}_data"):
                with part.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        self.register_buffer("file", torch.tensor(list(digest.digest())))

    def __deepcopy__(self, _: object) -> Self:
        """A session cannot be copied, and has no state that a copy would protect."""
        twin = type(self).__new__(type(self))
        torch.nn.Module.__init__(twin)
        twin.session, twin.input, twin.outputs = self.session, self.input, self.outputs
        twin.perhaps_features = self.perhaps_features
        twin.register_buffer("file", self.get_buffer("file"))
        return twin

    def feeds(self, images: torch.Tensor) -> list[dict[str, Any]]:
        """The input of each run. The last is filled up where the file fixes its batch."""
        # One image at a time where the file allows: dynamic quantisation takes its scales from the
        # whole batch, and a verdict must not depend on batching.
        fixed = self.input.shape[0] if isinstance(self.input.shape[0], int) else 1
        batch = images.cpu().to(_INPUT_TYPES[self.input.type])
        batch = torch.cat([batch, batch[:1].expand(-len(batch) % fixed, -1, -1, -1)])
        return [{self.input.name: part.numpy()} for part in batch.split(fixed)]

    def forward(self, images: torch.Tensor) -> Raw:
        feeds = self.feeds(images)
        fixed = len(feeds[0][self.input.name])
        runs = [self.session.run(list(self.outputs), feed) for feed in feeds]
        raw: dict[str, Any] = {}
        for (name, role), *arrays in zip(self.outputs.items(), *runs, strict=True):
            parts = [_tensor(array, images.device) for array in arrays]
            if all(part.shape == (fixed, *parts[0].shape[1:]) for part in parts):
                raw[role] = torch.cat(parts)[: len(images)]
            elif fixed == 1:  # detections, in any number, with a batch axis or without
                raw[role] = [part[0] if part.shape[:1] == (1,) else part for part in parts]
            else:
                raise ModelError(f"its output {name} mixes a batch's images; export a batch of 1")
        if _is_grid(raw.get(self.perhaps_features or ""), images):
            raw["features"] = raw.pop(self.perhaps_features or "")
        if getattr(raw.get("features"), "ndim", 0) == 3:
            tokens = raw.pop("features")
            raw = tokens_to_grid(tokens, *grid_of(tokens.shape[1], images)) | raw
        return raw


def _tensor(array: Any, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return (tensor.float() if tensor.is_floating_point() else tensor).to(device)  # MPS has no fp64


def _is_grid(value: Any, images: torch.Tensor) -> bool:
    """Whether an output is a map or tokens with one cell to a patch, unlike boxes or a mask."""
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return False
    height, width = images.shape[2:]
    if value.ndim == 4:
        return 4 * value.shape[2] <= height + 3
    cells = {side: (height // side) * (width // side) for side in (4, 7, 8, 14, 16, 28, 32, 56, 64)}
    tokens, channels = value.shape[1:]
    is_map = tokens * width == channels * height
    is_anchors = channels == cells[8] + cells[16] + cells[32]  # as a YOLO's last axis
    fits = any(0 <= tokens - count <= MAX_EXTRA_TOKENS for count in cells.values() if count >= 9)
    return fits and channels > 7 and not (is_map or is_anchors)


def _open(path: Path) -> Any:
    if path.is_dir():
        raise ModelError(f"{path} is a folder; name the .onnx file in it")
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(LFS_POINTER):
        raise ModelError(f"{path} is a Git LFS pointer. Run `git lfs pull`.")
    if start.startswith(b"PK"):
        raise ModelError(f"{path} is a zip file, not ONNX. PyTorch weights go in `checkpoint:`.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # its errors arrive as exceptions too
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no base class
        raise ModelError(
            f"ONNX Runtime cannot read {path}. It must be a whole ONNX file, with its .data file "
            f"beside it if it has one. {describe(error)}"
        ) from error


def _input(inputs: list[Any]) -> Any:
    shape = inputs[0].shape if len(inputs) == 1 else []
    known = [side if isinstance(side, int) else None for side in shape]
    channels_last = len(known) == 4 and known[1] not in (3, None) and known[3] in (1, 3, 4)
    if len(known) != 4 or channels_last or inputs[0].type not in _INPUT_TYPES:
        takes = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs) or "nothing"
        raise ModelError(
            "the export must take one float input of shape (batch, channels, height, width), "
            f"but takes {takes}"
        )
    if (known[2] is None) != (known[3] is None):
        raise ModelError(
            f"the export takes {shape[2]} x {shape[3]} px; export it with both sides fixed, or "
            "both dynamic"
        )
    return inputs[0]


def _roles(ranks: dict[str, int], chosen: dict[str, Any]) -> dict[str, str]:
    """Each output's role, as `args:` says, else by its usual name. The others keep their names."""
    for role, name in chosen.items():
        if role not in _ROLES:
            raise ModelError(f"args: unknown output role {role!r}. {suggest(role, _ROLES)}")
        if name is not False and (not isinstance(name, str) or name not in ranks):
            raise ModelError(
                f"args: the export has no output {name!r}. {suggest(str(name), ranks)}"
            )
    found = {role: name for role, usual in _ROLES.items() for name in usual if name in ranks}
    if ranks.get("logits", 2) > 2 and found.get("features") == "last_hidden_state":
        del found["features"]  # a detector's queries
    if list(ranks.values()) == [2] and (only := next(iter(ranks))) in _EMBEDDINGS:
        found["cls_token"] = only
    roles = {name: role for role, name in (found | chosen).items() if name}
    return {
        name: roles.get(name, name)
        for name in ranks
        if name in roles or not (name in roles.values() or chosen.get(name) is False)
    }


def load(spec: ModelSpec) -> Network:
    path = resolve(spec.target, spec.base)
    if spec.checkpoint:
        raise ModelError("an ONNX file holds its own weights; put its path in `source:`")
    if not path.exists():
        raise UnavailableError(f"{path} is not there")
    module = OnnxModule(path, dict(spec.args))
    _, channels, height, width = module.input.shape
    fixed = isinstance(width, int)
    return Network(
        module,
        recipe=Recipe().with_shape(height, width) if fixed else None,
        recipe_assumed=True,
        fixed_size=fixed,
        libraries=("onnxruntime",),
        inner_values=lambda image: inner_values(path, module.feeds(image)[0]),
        channels=channels if isinstance(channels, int) else None,
    )
