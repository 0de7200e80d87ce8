"""`onnx:<file>`: an exported model, run by ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from vitcheck.data.probes import resolve
from vitcheck.errors import ModelError, UnavailableError, suggest
from vitcheck.models.network import (
    MAX_EXTRA_TOKENS,
    FileModule,
    Network,
    Raw,
    grid_of,
    tokens_to_grid,
)
from vitcheck.models.onnx_file import OnnxFile
from vitcheck.models.predictors import onnx_lightly, onnx_named, onnx_transformers, onnx_ultralytics
from vitcheck.models.predictors.onnx import Form, ImageOutputs
from vitcheck.spec import ModelSpec, Recipe

FORMS: tuple[Callable[[OnnxFile], Form | None], ...] = (
    onnx_ultralytics.form,
    onnx_lightly.form,
    onnx_transformers.form,
)
"""Each knows one library's exports, and gives None for any other file."""
_ROLES = {
    "features": ("features", "last_hidden_state", "x_norm_patchtokens"),
    "cls_token": ("cls_token", "x_norm_clstoken"),
    "logits": ("logits",),
}
_EMBEDDINGS = ("embedding", "embeddings", "pooler_output")
"""As an export's only output, these stand for the CLS token."""


class OnnxModule(FileModule):
    """An ONNX file behind the `python:` contract."""

    perhaps_features: str | None = None
    """The only output of rank 3 or 4, which is the features if it looks like a patch grid."""
    as_original: Callable[[ImageOutputs], ImageOutputs] | None = None
    verify: Callable[[ImageOutputs], None] | None = None

    def __init__(self, onnx: OnnxFile, chosen: dict[str, Any]) -> None:
        path = onnx.path
        parts = (path.with_name(path.name + end) for end in ("", ".data", "_data"))
        files = dict.fromkeys([*parts, *onnx.graph.weight_files()])
        super().__init__(file for file in files if file.exists())
        self.onnx = onnx
        ranks = {name: len(shape) for name, shape in onnx.shapes.items()}
        self.outputs = _roles(ranks, chosen)
        grids = [name for name, rank in ranks.items() if rank in (3, 4)]
        described = "task" in onnx.metadata  # by ultralytics
        if len(grids) == 1 and not ("features" in (*chosen, *self.outputs.values()) or described):
            self.perhaps_features = grids[0]

    def forward(self, images: torch.Tensor) -> Raw:
        each = self.onnx.run(images)
        if self.verify:
            for own in each:
                self.verify(own)
        if self.as_original:
            each = [self.as_original(own) for own in each]
            names = {name: name for name in each[0]} | self.outputs
        else:
            names = self.outputs
        raw: dict[str, Any] = {}
        for name in filter(each[0].__contains__, names):
            parts = [own[name].to(images.device) for own in each]
            alike = all(part.shape == parts[0].shape for part in parts)
            raw[names[name]] = torch.stack(parts) if alike else parts
        if _is_grid(raw.get(self.perhaps_features or ""), images):
            raw["features"] = raw.pop(self.perhaps_features or "")
        if getattr(raw.get("features"), "ndim", 0) == 3:
            tokens = raw.pop("features")
            raw = tokens_to_grid(tokens, *grid_of(tokens.shape[1], images)) | raw
        return raw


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


def _roles(ranks: dict[str, int], chosen: dict[str, Any]) -> dict[str, str]:
    """Each output's role, as `args:` says, else by its usual name. The others keep their names."""
    for role, name in chosen.items():
        if role not in _ROLES:
            known = *_ROLES, *onnx_named.ARGS
            raise ModelError(f"args: unknown output role {role!r}. {suggest(role, known)}")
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
    file = OnnxFile(path)
    stated = onnx_named.stated_in(spec.args, file)
    file.width_first = stated.sizes == "width_first"
    module = OnnxModule(file, {k: v for k, v in spec.args.items() if k not in onnx_named.ARGS})
    logits = next((name for name, role in module.outputs.items() if role == "logits"), None)
    named = onnx_named.form(file, stated, logits)
    form = next(filter(None, (known(file) for known in FORMS)), named)
    if stated.boxes or stated.class_map or stated.probabilities:
        form = Form(named.predictor, form.recipe, form.labels)
    module.as_original = form.as_original if spec.golden_of else None
    module.verify = form.verify if spec.golden_of and spec.tolerance == "exact" else None
    _, channels, height, width = file.input.shape
    fixed = isinstance(width, int)
    return Network(
        module,
        recipe=(form.recipe or Recipe()).with_shape(height, width) if fixed else form.recipe,
        recipe_assumed=form.recipe is None,
        exported=True,
        fixed_size=fixed,
        labels=form.labels,
        notes=form.notes,
        libraries=("onnxruntime",),
        inner_values=lambda image: file.graph.inner_values(file.feeds(image)[0]),
        channels=channels if isinstance(channels, int) else None,
        predictor=form.predictor,
        overflow=file.overflow,
        move_to=file.move_to,
    )
