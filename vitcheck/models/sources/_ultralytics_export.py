"""ultralytics' exports to other runtimes than ONNX's, run by its own back end."""

from __future__ import annotations

import functools
import importlib
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from vitcheck.errors import ModelError, UnavailableError
from vitcheck.inference.predictions import CONFIDENCE, Predictor
from vitcheck.models.network import FileModule, Network, Raw
from vitcheck.models.predictors.ultralytics import KINDS, YoloCodec, YoloPredictor
from vitcheck.models.predictors.ultralytics_metadata import Metadata, as_original
from vitcheck.models.ultralytics_library import library
from vitcheck.spec import ModelSpec

if TYPE_CHECKING:
    from vitcheck.models.model import Model

RUNTIMES = {
    "_openvino_model": "OpenVINO",
    ".engine": "TensorRT",
    ".mlpackage": "Core ML",
    ".tflite": "LiteRT",
    ".mnn": "MNN",
    "_ncnn_model": "ncnn",
    "_rknn_model": "RKNN",
    "_executorch_model": "ExecuTorch",
}
"""By the end of the name. These hold operators and weights only. TorchScript, and TensorFlow's and
Paddle's graphs, are programs that can do more than compute."""


def runtime_of(name: str) -> str | None:
    return next((runtime for end, runtime in RUNTIMES.items() if name.endswith(end)), None)


def import_openvino() -> Any:
    """Its import reports itself to its maker, unless its telemetry package cannot be imported."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    try:
        return importlib.import_module("openvino")
    finally:
        if modules["openvino_telemetry"] is None:
            del modules["openvino_telemetry"]


class BackendModule(FileModule):
    backend: Any

    def __init__(self, path: Path, metadata: Metadata, is_copy: bool) -> None:
        super().__init__(sorted(filter(Path.is_file, path.rglob("*"))) or [path])
        self.path, self.metadata, self.is_copy = path, metadata, is_copy
        self.runtime = runtime_of(path.name)

    def move_to(self, device: torch.device) -> str:
        if self.runtime == "OpenVINO":
            import_openvino()
        backend = library().nn.autobackend.AutoBackend(str(self.path), device, verbose=False)
        vars(self)["backend"] = backend  # as a child module, it would be moved and copied
        if self.runtime != "OpenVINO":
            return f"it runs on {self.runtime}"
        # Left to itself it picks bf16 on some CPUs, and a verdict would depend on the machine.
        own = backend.backend
        config = own.compile_model.keywords["config"] | {"INFERENCE_PRECISION_HINT": "f32"}
        own.compile_model = functools.partial(own.compile_model, device_name="CPU", config=config)
        own.ov_compiled_model = own.compile_model(next(self.path.glob("*.xml")))
        return "it runs on OpenVINO's CPU plugin, with its floats in fp32"

    def outputs(self, images: torch.Tensor) -> list[torch.Tensor]:
        """One image at a time, and copied, since a runtime may write each answer over the last."""
        each = []
        for image in images.split(1):
            found = self.backend(image.to(self.backend.device))
            found = found if isinstance(found, list) else [found]
            each.append([value.to(images.device, copy=True) for value in found])
        return [torch.cat(parts) for parts in zip(*each, strict=True)]

    def forward(self, images: torch.Tensor) -> Raw:
        named = {f"output{index}": value for index, value in enumerate(self.outputs(images))}
        return as_original(self.metadata, named) if self.is_copy else named


class BackendPredictor(YoloPredictor):
    def __init__(self, model: Model, module: BackendModule) -> None:
        self.module, metadata = module, module.metadata
        decoding = metadata.decoding(self.run(model.canary_input(model.recipe))[0].shape)
        notes = []
        if metadata.args.nms and not metadata.end2end:
            limits = _openvino_limits(module.path) if module.runtime == "OpenVINO" else {}
            decoding = replace(decoding, iou=limits.get("NonMaxSuppression", decoding.iou))
            known = limits.get("Greater", metadata.args.conf)
            self.threshold = CONFIDENCE if known is None else known
            if known is None:
                notes = [f"its built-in threshold is assumed to be ultralytics' own, {CONFIDENCE}"]
        super().__init__(YoloCodec(model, metadata.described_head, decoding))
        self.notes = [*self.notes, *notes]

    def run(self, batch: torch.Tensor) -> list[torch.Tensor]:
        return self.module.outputs(batch)


def _openvino_limits(folder: Path) -> dict[str, float]:
    """The confidence and the overlap that its suppression has built in, by their operators."""
    found: dict[str, float] = {}
    for node in import_openvino().Core().read_model(next(folder.glob("*.xml"))).get_ordered_ops():
        operator = node.get_type_name()
        if position := {"Greater": 1, "NonMaxSuppression": 3}.get(operator):
            given = node.input_value(position).get_node()
            while given.get_type_name() in ("Convert", "Reshape", "Squeeze"):
                given = given.input_value(0).get_node()
            values = given.data.flatten() if given.get_type_name() == "Constant" else []
            if len(values) == 1 and 0 < values[0] < 1:
                found.setdefault(operator, round(float(values[0]), 3))
    return found


def load(spec: ModelSpec, path: Path) -> Network:
    if spec.checkpoint or spec.args:
        raise ModelError("an export holds its own weights, and takes no `checkpoint:` or `args:`")
    if not path.exists():
        raise UnavailableError(f"{path} is not there")
    held = library().nn.backends.base.BaseBackend.read_metadata(path)
    if not (metadata := Metadata.of(held, path)):
        raise ModelError(
            f"{path} lacks the metadata that `yolo export` writes, which says its task, classes "
            "and size. Export it again, and copy all that this makes"
        )
    module = BackendModule(path, metadata, bool(spec.golden_of))

    def predictor(model: Model) -> Predictor | None:
        return BackendPredictor(model, module) if metadata.task in KINDS else None

    return Network(
        module,
        recipe=metadata.recipe,
        fixed_size=not metadata.args.dynamic,
        labels=list(metadata.names.values()),
        libraries=("ultralytics", *(["openvino"] if module.runtime == "OpenVINO" else [])),
        channels=metadata.channels,
        predictor=predictor,
        exported=True,
        move_to=module.move_to,
    )
