"""`ultralytics:<name>`: YOLO and RT-DETR, from a `.yaml`, a model's `.pt` or an export."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from vitcheck.data.probes import resolve
from vitcheck.errors import ModelError, UnavailableError, suggest
from vitcheck.inference.predictions import Predictor
from vitcheck.models.anatomy import Part
from vitcheck.models.checkpoints.files import CheckpointContents, read
from vitcheck.models.checkpoints.locate import locate
from vitcheck.models.checkpoints.unpickle import PicklePlaceholder, entries
from vitcheck.models.model import Model
from vitcheck.models.network import Network, Raw, downloading, named_outputs, tapped
from vitcheck.models.predictors.ultralytics import CLASS_MAP, END_TO_END, of_module, recipe_of
from vitcheck.models.sources import _ultralytics_export as exports
from vitcheck.models.sources._ultralytics_pickle import rebuild
from vitcheck.models.ultralytics_library import library as _library
from vitcheck.spec import ModelSpec
from vitcheck.spec.recipe import parse_size
from vitcheck.spec.registry import SOURCES

_FAMILIES = ("yolov5", "yolov6", "yolov8", "yolov9", "yolov10", "yolo1", "yolo26", "rtdetr")
_MODEL_OF_TASK = {
    "detect": "DetectionModel",
    "segment": "SegmentationModel",
    "semantic": "SemanticSegmentationModel",
    "classify": "ClassificationModel",
    "pose": "PoseModel",
    "obb": "OBBModel",
    "depth": "DepthModel",
}


def names() -> list[str]:
    assets = _library().utils.downloads.GITHUB_ASSETS_NAMES
    return sorted(name for name in assets if name.startswith(_FAMILIES) and "world" not in name)


def _is_export(spec: ModelSpec) -> bool:
    return spec.target.endswith(".onnx") or bool(exports.runtime_of(Path(spec.target).name))


def checkpoint(spec: ModelSpec) -> Path | None:
    """The file that a source with no `checkpoint:` names: the user's, or a published one."""
    if _is_export(spec):
        return None
    if not spec.target.endswith((".pt", ".ckpt")):
        raise ModelError(
            f"{spec.target} is no file of weights, and no export that can be run without running "
            "its code. Name a .pt file, as in ultralytics:yolo11n.pt, an architecture's .yaml with "
            f"your `checkpoint:`, or an export that ends in .onnx, {', '.join(exports.RUNTIMES)}"
        )
    if (own := resolve(spec.target, spec.base)).exists():
        return own
    if spec.target not in names():
        raise UnavailableError(f"{own} does not exist. {suggest(spec.target, names())}")
    cached = Path(torch.hub.get_dir(), "checkpoints", spec.target)
    with downloading("ultralytics"):
        return Path(_library().utils.downloads.attempt_download_asset(cached, progress=False))


def load(spec: ModelSpec) -> Network:
    if spec.target.endswith(".onnx"):
        network: Network = SOURCES.load("onnx").load(spec)
        return network
    if _is_export(spec):
        return exports.load(spec, resolve(spec.target, spec.base))
    assert spec.checkpoint
    _library()
    file = locate(spec.checkpoint)
    contents = read(file)
    if contents.model and contents.model.kind.startswith("ultralytics."):
        network = adopt(_from_pickle(spec, file, contents), spec)
        # lightly-train pretrains the backbone alone, and leaves the head as it found it.
        if contents.normalize_args or file.name == "exported_last.pt":
            return replace(network, predictor=None)
        return replace(network, predictor=of_module) if contents.train_args else network
    config = _config(spec)
    if config is None:
        raise ModelError(
            f"{file} holds no ultralytics model, and ultralytics has no architecture "
            f"{spec.target!r}. Name one, as in ultralytics:yolo11n.yaml={file.name}"
        )
    return replace(adopt(_build(config), spec), recipe_assumed=True)


def _from_pickle(spec: ModelSpec, file: Path, contents: CheckpointContents) -> Any:
    if spec.args:
        raise ModelError(f"{file} holds its own architecture, so `args:` cannot apply")
    assert contents.model
    module = rebuild(contents.model)
    settings = contents.model.attributes.get("args")
    if isinstance(settings, PicklePlaceholder):  # until training ends, they are a namespace
        settings = settings.state
    module.args = {"imgsz": (entries(settings) | contents.train_args).get("imgsz")}
    own = module.yaml.get("yaml_file", "its own architecture")
    named = _config(spec) if spec.target.endswith((".yaml", ".yml")) else None
    if named and _widths(_build(named)) != _widths(module):
        raise ModelError(
            f"{file} holds another backbone than {spec.target}'s; it was built from {own}. Name "
            f"that, or the file alone, as in ultralytics:{file.name}"
        )
    return module


def _widths(module: Any) -> list[int]:
    layers = backbone(module).modules()
    return [layer.out_channels for layer in layers if isinstance(layer, torch.nn.Conv2d)]


def _config(spec: ModelSpec) -> dict[str, Any] | None:
    """The architecture that the source names. A published `.pt` stands for its `.yaml`."""
    name = Path(spec.target).with_suffix(".yaml") if spec.target.endswith(".pt") else spec.target
    local = resolve(str(name), spec.base)
    try:
        config = _library().nn.tasks.yaml_model_load(local if local.is_file() else Path(name).name)
    except FileNotFoundError:
        return None
    return {**config, **spec.args}


def _build(config: dict[str, Any]) -> Any:
    tasks = _library().nn.tasks
    if not {"backbone", "head"} <= config.keys():
        raise ModelError(f"{config['yaml_file']} is no architecture: it lacks `backbone` or `head`")
    # ultralytics would evaluate the one, and call any function of its own that the others name.
    activation = config.get("activation")
    if activation and not re.fullmatch(r"(torch\.)?nn\.[A-Z]\w*\([\w\s.,=-]*\)", activation):
        raise ModelError(f"its activation, {activation!r}, is no layer of torch.nn")
    for _, _, name, _ in config["backbone"] + config["head"]:
        layer = vars(torch.nn).get(name[3:]) if name.startswith("nn.") else vars(tasks).get(name)
        if not (isinstance(layer, type) and issubclass(layer, torch.nn.Module)):
            raise ModelError(f"its layer {name!r} is not one of ultralytics' or torch.nn's")
    if config["head"][-1][2] == "RTDETRDecoder":
        kind = tasks.RTDETRDetectionModel
    else:
        kind = getattr(tasks, _MODEL_OF_TASK[tasks.guess_model_task(config)])
    return kind(config, ch=config.get("channels", 3), verbose=False)


def adopt(module: Any, spec: ModelSpec) -> Network:
    if not hasattr(module, "yaml"):  # a `YOLO`, whose `train` starts a training run
        raise ModelError("pass the network that this object holds, its `.model`")
    classifies = _classifies(module)
    size = entries(getattr(module, "args", None)).get("imgsz") or (224 if classifies else 640)
    padding = "preprocessing for features squashes an image, where ultralytics pads it"
    predicts_only = spec.checks and all(c.implementation.reads_predictions for c in spec.checks)
    first = next(layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d))
    # Only goldens read the neck and the head, which double the cost and may need a larger image.
    whole = not classifies and any(check.kind == "golden" for check in spec.checks)
    parts: dict[str, Part] = {f"model.{n}": "backbone" for n in range(len(backbone(module)))}
    labels = [str(name) for name in entries(getattr(module, "names", None)).values()]
    # Training gives the classes their names. Until then they are numbered, and the head is random.
    named = labels != [str(number) for number in range(len(labels))]
    return Network(
        module,
        _whole_forward if whole else _forward,
        parts={} if classifies else parts | {f"model.{len(module.model) - 1}": "head"},
        recipe=recipe_of(classifies).with_shape(*parse_size(size)),
        labels=labels or None,
        predictor=of_module if named else _if_labelled,
        libraries=("ultralytics",),
        channels=first.in_channels,
        notes=() if classifies or predicts_only else (padding,),
    )


def _if_labelled(model: Model) -> Predictor | None:
    return of_module(model) if model.network.labels_stated else None


def backbone(module: Any) -> torch.nn.Sequential:
    """The layers that lightly-train trains. It stops before an SPPF that no C2PSA follows."""
    layers = module.model[: len(module.yaml["backbone"])]
    kinds = [type(layer).__name__ for layer in layers]
    end = kinds.index("SPPF") if "SPPF" in kinds and "C2PSA" not in kinds else len(kinds)
    trained: torch.nn.Sequential = layers[:end]
    return trained


def features(module: Any, images: torch.Tensor) -> torch.Tensor:
    """`(B, D, h, w)`: the backbone alone, which takes any size."""
    maps: list[Any] = []
    hidden = images
    for layer in backbone(module):
        source: Any = layer.f
        if isinstance(source, int):
            hidden = layer(hidden if source == -1 else maps[source])
        else:
            hidden = layer([maps[index] for index in source])
        maps.append(hidden)
    return hidden


def _classifies(module: Any) -> bool:
    return type(module.model[-1]).__name__ == "Classify"


def _whole_forward(module: Any, images: torch.Tensor) -> Raw:
    """Under the names of its exports, with the head's undecoded answers as `head`."""
    stride = max(32, int(module.stride.max()))
    right, below = (-side % stride for side in (images.shape[3], images.shape[2]))
    unpadded = features(module, images) if right or below else None
    with tapped(backbone(module)[-1]) as seen:
        output = module(torch.nn.functional.pad(images, (0, right, 0, below), value=114 / 255))
    decoded, undecoded = output if isinstance(output, tuple) else (output, None)
    own = enumerate(decoded if isinstance(decoded, tuple) else [decoded])
    head = named_outputs(undecoded, len(images), "head") if isinstance(undecoded, dict) else {}
    return {
        "features": seen[1] if unpadded is None else unpadded,
        **{f"output{index}": value for index, value in own},
        **{name: value for name, value in head.items() if not re.search("feats|proto", name)},
        **_as_exported(module.model[-1], decoded, undecoded),
    }


def _as_exported(head: Any, decoded: Any, undecoded: Any) -> Raw:
    if isinstance(undecoded, dict) and "one2one" in undecoded and not head.end2end:
        with mock.patch.object(head, "_end2end", True, create=True):
            return {END_TO_END: head.postprocess(head._inference(undecoded["one2one"]).mT)}
    if type(head).__name__ == "SemanticSegment":
        logits = torch.nn.functional.interpolate(decoded.float(), scale_factor=8, mode="bilinear")
        return {CLASS_MAP: logits.max(1).indices if head.nc > 1 else (logits[:, 0] > 0).long()}
    return {}


def _forward(module: Any, images: torch.Tensor) -> Raw:
    raw = {"features": features(module, images)}
    if _classifies(module):
        hidden = module.model[len(backbone(module)) :](raw["features"])
        raw["logits"] = hidden[1] if isinstance(hidden, tuple) else hidden  # after probabilities
    return raw
