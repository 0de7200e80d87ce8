"""The changes find their places in each library's modules."""

import pytest
import torch

import vitcheck
from vitcheck.commands.audit.changes import CHANGES
from vitcheck.commands.audit.changes.base import ModelMutator, NotApplicableError
from vitcheck.models.loading import open_model

STRUCTURAL = ("weights", "tokens", "position", "layers", "mode", "overflow")
EVERY_VIT = {"block-skipped", "cls-as-patch", "final-norm-skipped", "gelu-quick", "norm-eps-large"}
REGISTERS = {"registers-dropped", "registers-as-patches", "registers-zeroed"}


def hf_dinov2():
    import transformers

    config = transformers.Dinov2WithRegistersConfig(
        hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=8, image_size=64
    )
    return transformers.Dinov2WithRegistersModel(config)


def timm_rotary():
    import timm

    sizes = {"img_size": 48, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
    return timm.create_model("eva02_tiny_patch14_224", **sizes)


def torchvision_vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(48, 8, 2, 2, 32, 64)


def torchvision_resnet():
    from torchvision.models import resnet

    return resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1])


def lightly_dinov3():
    from lightly_train._models.dinov3.dinov3_src.models import vision_transformer

    module = vision_transformer.DinoVisionTransformer(
        patch_size=8, embed_dim=32, depth=2, num_heads=2, n_storage_tokens=4, layerscale_init=0.5
    )
    module.init_weights()
    return module


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (hf_dinov2, EVERY_VIT | REGISTERS | {"layerscale-lost", "position-filter"}),
        (timm_rotary, {"cls-as-patch", "rotary-layout", "attention-scale", "position-lost"}),
        (torchvision_vit, EVERY_VIT | {"position-lost"}),
        (torchvision_resnet, {"relu-leaky", "block-skipped", "train-mode", "norm-eps-large"}),
        (lightly_dinov3, EVERY_VIT | REGISTERS | {"rotary-layout", "layerscale-lost"}),
    ],
)
def test_faults_move_the_output_and_leave_the_original_alone(build, expected):
    torch.manual_seed(0)
    module = build()
    for weight in module.parameters():  # zeros and ones would hide some faults
        weight.data += 0.1 * torch.randn_like(weight)
    spec = vitcheck.ModelSpec("model", "python:unused:build", size=48, module=module)
    moved = set()
    with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
        subject, before = ModelMutator(model), model.canary.features
        for change in (change for change in CHANGES if change.kind in STRUCTURAL):
            try:
                features = change.plant(subject).canary.features
            except NotApplicableError:
                continue
            if not torch.allclose(features, before, atol=1e-5):
                moved.add(change.name)
        after = model.forward(model.canary_input(model.recipe), "fp32").features
    assert expected | {"unloaded-half", "weights-int8", "overflow-infinite"} <= moved
    assert torch.equal(after, before)


@pytest.mark.hub
def test_the_defaults_catch_the_faintest_faults_in_dinov2():
    faults = [
        "gelu-tanh",
        "norm-eps-small",
        "position-antialias",
        "layerscale-lost",
        "filter-hidden",
    ]
    harmless = ["attention-kernel", "pixel-noise-0.05", "resize-library"]
    suite = vitcheck.make_suite(
        {
            "size": 112,
            "images": ["sample:chelsea"],
            "checks": ["pca", "features"],
            "models": {"small": {"source": "hf:facebook/dinov2-small"}},
        }
    )
    (model,) = vitcheck.audit(suite, changes=faults + harmless).models
    assert sorted(model.named("caught")) == sorted(faults)
    assert sorted(model.named("passed")) == sorted(harmless)
