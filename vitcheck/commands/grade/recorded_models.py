"""Turns the models that a lightly-train run names into sources, with the weights that they had."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from vitcheck.models.checkpoints.files import read
from vitcheck.models.checkpoints.lightly_log import Call
from vitcheck.models.checkpoints.pickled_modules import PickledModule
from vitcheck.models.checkpoints.unpickle import entries

# These arguments choose weights or a device, not an architecture. Some would unpickle a file.
_NOT_ARCHITECTURE = {
    "checkpoint_path",
    "device",
    "pretrain_weights",
    "pretrained",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
    "weights",
}
_OWN_FAMILIES = ("lightly:dinov2/", "lightly:dinov3/", "lightly:edgecrafter/")


@dataclass(frozen=True)
class RecordedModel:
    """A model, under the names of a suite's keys. No `checkpoint` means the published weights."""

    source: str
    args: Mapping[str, Any] = field(default_factory=dict)
    weights: str | None = None
    """torchvision's name for a set of published weights."""
    checkpoint: Path | None = None
    """It may no longer exist."""
    preprocess: Mapping[str, Any] = field(default_factory=dict)


Start = RecordedModel | Literal["untrained"] | None


def architecture(call: Call, name: str, given: Mapping[str, Any]) -> RecordedModel | None:
    """None for a module, which is recorded by its class alone, and for timm's `hf-hub:` names."""
    package, _, model = name.partition("/")
    if package == "ultralytics":
        return RecordedModel(f"ultralytics:{PureWindowsPath(model).name}")
    if not model or ":" in model:
        return None
    args = {key: value for key, value in given.items() if key not in _NOT_ARCHITECTURE}
    preprocess = {}
    if (channels := call.transform_args.num_channels) != 3:
        args.setdefault("in_chans", channels)
        preprocess = {"bands": list(range(channels))} | normalisation(call)
    weights = None
    if package == "timm":
        source = f"timm:{model}"
        if model.startswith(("vit", "eva", "deit")):
            args.setdefault("dynamic_img_size", True)  # as lightly-train builds them
    elif package == "torchvision":
        source = f"torchvision:{model}"
        chosen = given.get("weights") or ("IMAGENET1K_V1" if given.get("pretrained") else "")
        weights = str(chosen).split(".")[-1] or None
    elif package == "rfdetr":
        source = f"rfdetr:{model}"
    elif package == "facebook":  # before 0.7, the teacher came from the hub
        source = f"hf:{name}"
    elif package in ("dinov2", "dinov2_vit"):
        source = f"lightly:dinov2/{_dinov2(call, model)}"
    else:
        source = f"lightly:{name}"
    return RecordedModel(source, args, weights, preprocess=preprocess)


def _dinov2(call: Call, name: str) -> str:
    """Before 0.10 no name had registers, and only those that end in `_pretrain` had weights."""
    plain = name.removesuffix("_pretrain")
    if call.version and call.version < (0, 10) and re.fullmatch(r"vit[sblg]14", plain):
        return f"{plain}-noreg" if plain != name else f"{plain}-noreg-notpretrained"
    return name


def normalisation(call: Call) -> dict[str, Any]:
    normalize = call.transform_args.normalize
    return {"mean": list(normalize.mean), "std": list(normalize.std)} if normalize else {}


def as_built(call: Call, name: str, given: Mapping[str, Any]) -> Start:
    """The weights that lightly-train gives a model of this name and these arguments."""
    model = architecture(call, name, given)
    if model is None or model.source.startswith("hf:"):
        return model
    if model.source.startswith("torchvision:"):
        return model if model.weights else "untrained"
    if model.source.startswith("ultralytics:"):
        named = name.partition("/")[2]
        return ultralytics_weights(call, named) if named.endswith(".pt") else "untrained"
    if model.source.startswith("rfdetr:"):
        if "pretrain_weights" not in given:
            return model
        if file := given["pretrain_weights"]:
            return replace(model, checkpoint=call.find(str(file)))
        return None if "base" in name else "untrained"  # that one then takes DINOv2's weights
    if model.source.startswith("timm:"):
        if file := given.get("checkpoint_path"):
            return replace(model, checkpoint=call.find(str(file)))
        if not given.get("pretrained"):
            return "untrained"
        if given.get("pretrained_cfg") or given.get("pretrained_cfg_overlay"):
            return None
        # A head of another size was random, and takes no part in the features.
        headless = {"num_classes": 0} if "num_classes" in given else {}
        return replace(model, args={**model.args, **headless})
    if not model.source.startswith(_OWN_FAMILIES):
        return None
    if file := given.get("weights"):
        return None if "://" in str(file) else replace(model, checkpoint=call.find(str(file)))
    for_tests = "/_" in model.source
    return (
        "untrained" if "weights" in given or "notpretrained" in model.source or for_tests else model
    )


def ultralytics_weights(call: Call, recorded: str) -> RecordedModel:
    """A bare name that is not at hand is a published one, which ultralytics downloaded."""
    name, file = PureWindowsPath(recorded).name, call.find(recorded)
    published = name == recorded and not file.is_file()
    return RecordedModel(f"ultralytics:{name}", checkpoint=None if published else file)


def pickled_yolo(file: Path) -> PickledModule | None:
    model = read(file).model
    return model if model and model.kind.startswith("ultralytics.") else None


def own_architecture(yolo: PickledModule) -> RecordedModel:
    built_from = entries(yolo.attributes.get("yaml")).get("yaml_file", "model.pt")
    return RecordedModel(f"ultralytics:{PureWindowsPath(str(built_from)).name}")


def teacher(call: Call) -> RecordedModel | None:
    if not (call.method or "").startswith("distillation"):
        return None
    name, args = call.method_args.teacher, call.method_args.teacher_args or {}
    if not call.method_args.teacher_weights:
        built = as_built(call, name, args)
        return None if built == "untrained" else built  # random weights cannot be made again
    file = call.find(call.method_args.teacher_weights)
    # This name came to mean the model with registers. The file was loaded strictly, so it tells.
    old = re.fullmatch(r"dinov2(?:_vit)?/(vit[sblg]14)_pretrain", name)
    if old and file.is_file() and "register_tokens" not in read(file).tensors:
        name = f"dinov2/{old[1]}-noreg"
    model = architecture(call, name, args)
    return model and replace(model, checkpoint=file)
