"""`lightly:fine-tuned`: a detector, segmenter or classifier, built as its checkpoint describes."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import torch

from vitcheck.errors import CheckpointError, ModelError, describe
from vitcheck.models import anatomy
from vitcheck.models.checkpoints import LoadedCheckpoint
from vitcheck.models.checkpoints.files import CheckpointContents, read
from vitcheck.models.checkpoints.locate import locate
from vitcheck.models.network import Network, Raw, named_outputs
from vitcheck.models.predictors.lightly import TaskModelPredictor
from vitcheck.models.sources._lightly_backbones import adopt, package_helpers
from vitcheck.spec import ModelSpec, Recipe

_CLASSES = {
    f"lightly_train._task_models.{package}.task_model.{name}"
    for package, name in {
        "ltdetr_object_detection": "LTDETRObjectDetection",
        "dinov2_ltdetr_object_detection": "DINOv2LTDETRObjectDetection",
        "dinov3_ltdetr_object_detection": "DINOv3LTDETRObjectDetection",
        "picodet_object_detection": "PicoDetObjectDetection",
        "ltdetr_instance_segmentation": "LTDETRInstanceSegmentation",
        "dinov2_eomt_instance_segmentation": "DINOv2EoMTInstanceSegmentation",
        "dinov3_eomt_instance_segmentation": "DINOv3EoMTInstanceSegmentation",
        "dinov2_eomt_semantic_segmentation": "DINOv2EoMTSemanticSegmentation",
        "dinov3_eomt_semantic_segmentation": "DINOv3EoMTSemanticSegmentation",
        "linear_semantic_segmentation": "LinearSemanticSegmentation",
        "image_classification": "ImageClassification",
    }.items()
}
"""lightly-train imports and calls whichever class a file names."""
_NAME = re.compile(r"((dinov2|dinov2_vit|dinov3|edgecrafter|picodet|timm|torchvision)/)?[\w.-]+")
"""Its other packages take a file as a model's name, and would run that file's pickle."""


def why_not(contents: CheckpointContents) -> str | None:
    """Why a checkpoint cannot be built as a whole model, if it cannot."""
    args = contents.model_init_args
    if not contents.model_class_path:
        return "lightly-train did not fine-tune it"
    if contents.model_class_path not in _CLASSES:
        return f"vitcheck does not build its class, {contents.model_class_path!r}"
    if not _NAME.fullmatch(name := str(args.get("model_name") or args.get("model"))):
        return f"vitcheck does not build its backbone, {name!r}"
    return None


def load(spec: ModelSpec) -> Network:
    if not spec.checkpoint:
        raise ModelError(f"{spec.source} needs a run folder or one of its files as `checkpoint:`")
    if spec.args or spec.checkpoint_key:
        raise ModelError("the checkpoint describes it, so `args` and `checkpoint_key` cannot apply")
    file = locate(spec.checkpoint)
    contents = read(file)
    if reason := why_not(contents):
        raise CheckpointError(f"{file} cannot be loaded as a whole model: {reason}.")
    module = _build(file, contents)
    normalize = module.image_normalize or {"mean": (0, 0, 0), "std": (1, 1, 1)}
    mean, std = tuple(normalize["mean"]), tuple(normalize["std"])
    recipe = Recipe(fit="squash", crop_fraction=1.0, interpolation="bilinear", mean=mean, std=std)
    recipe = recipe.with_shape(*module.image_size)
    classifies = _classifies(module)
    # Only goldens read the head's tensors, which take a second pass, at its own size.
    whole = any(check.kind == "golden" for check in spec.checks)
    resized = spec.shape not in (None, recipe.shape)
    return Network(
        module,
        functools.partial(_forward, whole=whole and not resized),
        recipe=recipe,
        labels=list(module.classes.values()) if classifies else None,
        sigmoid=classifies and module.classification_task == "multilabel",
        libraries=("lightly-train",),
        channels=len(mean),
        parts={} if classifies else anatomy.parts(module, "backbone"),
        unchecked=("head",) if resized and not classifies else (),
        predictor=TaskModelPredictor if len(mean) == 3 else None,
        loaded=LoadedCheckpoint(file=file, note=f"loaded {file.name}: {type(module).__name__}"),
    )


def _build(file: Path, contents: CheckpointContents) -> Any:
    """By the library, which picks the averaged weights and renames those of older releases."""
    package_helpers()
    from lightly_train._task_models.task_model_helpers import init_model_from_checkpoint

    state = {
        name.removeprefix("train_model."): tensor
        for name, tensor in contents.tensors.items()
        if name.startswith("train_model.")
    }
    args = contents.model_init_args | {"backbone_weights": None}  # a path on another machine
    checkpoint = {"model_class_path": contents.model_class_path, "model_init_args": args}
    try:
        with torch.random.fork_rng([]):
            module = init_model_from_checkpoint(checkpoint | {"train_model": state}, "cpu")
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"lightly-train cannot load {file}: {describe(error)}") from error
    # Without a word, it gives random weights to a head whose size is not that of `classes`.
    for name, weight in module.named_parameters():
        saved = state.get(f"ema_model.model.{name}", state.get(f"model.{name}", weight))
        if saved.shape != weight.shape:
            raise CheckpointError(f"{file} holds a {name} that does not fit its list of classes.")
    return module.deploy() if hasattr(module, "deploy") else module


def _classifies(module: Any) -> bool:
    return type(module).__name__ == "ImageClassification"


def _forward(module: Any, images: torch.Tensor, *, whole: bool) -> Raw:
    if _classifies(module):
        raw = module.backbone.forward_features(images)
        pooled = module.backbone.forward_pool(raw)["pooled_features"]
        return {**raw, "logits": module.class_head(pooled.flatten(1))}
    return {**(_exported(module, images) if whole else {}), **_features(module, images)}


def _features(module: Any, images: torch.Tensor) -> Raw:
    backbone = getattr(module.backbone, "_model_wrapper", module.backbone)  # LT-DETR's
    if hasattr(backbone, "get_model"):
        raw: Raw = backbone.forward_features(images)
        return raw
    if hasattr(backbone, "forward_features"):  # EoMT holds the bare ViT
        return adopt(backbone, None).forward(backbone, images)
    return {"features": backbone(images)[-1]}


def _exported(module: Any, images: torch.Tensor) -> Raw:
    """The real numbers among the outputs of its ONNX export."""
    output = module(images)
    if type(module).__name__ == "PicoDetObjectDetection":
        return {"boxes": output[0], "scores": output[1].sigmoid()}
    if type(module).__name__.endswith("SemanticSegmentation"):
        return {"logits": output[1]}
    named = named_outputs(output, len(images))
    return {name: value for name, value in named.items() if value.is_floating_point()}
