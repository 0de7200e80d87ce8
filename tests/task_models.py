"""lightly-train's task models, tiny and seeded, and saved as its training exports them."""

import importlib
from importlib.metadata import version

import answers
import families
import torch

CLASSES = {7: "cup", 2: "cat", 4: "dog"}
"""A user's ids need be neither in order nor without gaps."""
NORMALIZE = {"mean": (0.4, 0.5, 0.3), "std": (0.2, 0.3, 0.25)}
_EOMT = {"model_name": "dinov3/_vittest16-eomt", "num_queries": 6, "num_joint_blocks": 1}
OLDEST = version("lightly-train").startswith("0.16.")
_IGNORE = {"class_ignore_index": -100}
MODELS = {
    "ltdetr": (
        "ltdetr_object_detection.LTDETRObjectDetection",
        {"model_name": "dinov2/_vittest14-ltdetr", "image_size": (112, 112)},
    ),
    "picodet": (
        "picodet_object_detection.PicoDetObjectDetection",
        {"model_name": "picodet/s-416", "num_classes": 3},
    ),
    "ltdetr-instances": (
        "ltdetr_instance_segmentation.LTDETRInstanceSegmentation",
        {"model_name": "edgecrafter/_ecvittest-ltdetr-seg"},
    ),
    "eomt-instances": ("dinov3_eomt_instance_segmentation.DINOv3EoMTInstanceSegmentation", _EOMT),
    "eomt": ("dinov3_eomt_semantic_segmentation.DINOv3EoMTSemanticSegmentation", _EOMT | _IGNORE),
    "linear": (
        "linear_semantic_segmentation.LinearSemanticSegmentation",
        {"model_name": "dinov3/_vittest16-linear", "backbone_freeze": True} | _IGNORE,
    ),
    "classifier": (
        "image_classification.ImageClassification",
        {
            "model": "timm/test_resnet",
            "classification_task": "multiclass",
            "backbone_freeze": False,
        },
    ),
}


def save(name, file, **changes):
    path, args = MODELS[name]
    package, _, kind = path.partition(".")
    code = importlib.import_module(f"lightly_train._task_models.{package}.task_model")
    if name == "ltdetr-instances" and OLDEST:
        # It has no smaller one, and 300 queries need as many cells.
        args = {"model_name": "_ltdetrv2-seg-s-notpretrained", "image_size": (128, 128)}
    usual = {"classes": CLASSES, "image_size": (64, 64), "image_normalize": NORMALIZE}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = families.randomise(
            getattr(code, kind)(load_weights=False, **usual | args | changes)
        )
    if name == "linear":
        answers.balance(module.head, lambda: module.predict(answers.PHOTOS[0]))
    if name.startswith("eomt"):
        module.queries.weight.data *= 30
        for layer in (module.class_head, module.mask_head[-1]):
            layer.weight.data *= 5
            answers.balance(layer, lambda: module.predict(answers.PHOTOS[0]))
    checkpoint = {
        "model_class_path": module.class_path,
        "model_init_args": module.init_args,
        "train_model": {f"model.{key}": value for key, value in module.state_dict().items()},
    }
    file.parent.mkdir(exist_ok=True, parents=True)
    torch.save(checkpoint, file)
    return file
