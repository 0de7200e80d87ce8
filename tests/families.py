"""A tiny seeded model of each family that a source reads, with its library's own outputs."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timm
import tiny
import torch
import torchvision
import transformers
from torchvision import transforms

import vitcheck
from vitcheck.models.sources import ultralytics


@dataclass
class Family:
    source: str
    keys: dict
    """The suite's other keys for the model."""
    module: torch.nn.Module
    """The library's own model, with the same weights."""
    expected: Callable
    """Batch to `features` (B, N, D), `cls` and `logits`, as far as it has them."""
    output: Callable
    """Batch to all the tensors that the library's plain call returns."""
    preprocess: Callable | None = None
    stride: int | None = None
    """Pixels to a patch, for a model that takes any size."""


def randomise(module):
    """Every weight and running statistic. Fresh norms and zero biases would hide a misread."""
    generator = torch.Generator().manual_seed(0)
    statistics = ((name, each) for name, each in module.named_buffers() if "running_" in name)
    with torch.no_grad():
        for name, tensor in itertools.chain(module.named_parameters(), statistics):
            noise = torch.randn(tensor.shape, generator=generator)
            if tensor.ndim > 1:
                tensor.copy_(noise / tensor[0].numel() ** 0.5)
            elif name.endswith(("bias", "running_mean")):
                tensor.copy_(0.2 * noise)
            else:
                tensor.copy_((0.2 * noise).exp())
    return module.eval()


def patches(grid):
    return grid.flatten(2).mT


def tokens(hidden, extra):
    """`extra` tokens stand before the patches, and the first of them is CLS."""
    if hidden.ndim == 4:
        return {"features": patches(hidden)}
    return {"features": hidden[:, extra:]} | ({"cls": hidden[:, 0]} if extra else {})


def checkpoint(module, folder):
    torch.save(module.state_dict(), folder / "weights.pt")
    return {"checkpoint": folder / "weights.pt"}


SQUASH = {"size": {"height": 64, "width": 64}}
CROP = {"size": {"shortest_edge": 73}, "crop_size": {"height": 64, "width": 64}}
SHORT = {"size": {"shortest_edge": 64}}
VIT = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "image_size": 64,
    "patch_size": 16,
}
TOWERS = {"vision_config": VIT, "text_config": {"hidden_size": 8, "num_attention_heads": 1}}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}
SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "image_size": 64, "window_size": 4}
PYRAMID = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}


def hf(kind, config, processor, settings, folder, *, extra=0, pooled=False, inner=None, **rest):
    """`inner` names the part whose `last_hidden_state` is the features."""
    architecture = getattr(transformers, kind)
    module = randomise(architecture(architecture.config_class(**config)))
    processor = getattr(transformers, f"{processor}ImageProcessor")(**settings)
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    inputs = rest.pop("inputs", lambda batch: {"pixel_values": batch})
    hidden = rest.pop("hidden", lambda _, found: found.last_hidden_state)

    def expected(batch):
        found = module.get_submodule(inner or "")(**inputs(batch))
        result = tokens(hidden(module, found), extra)
        if pooled:
            result["cls"] = found.pooler_output
        if "Classification" in kind:
            result["logits"] = module(**inputs(batch))[0]
        return result

    return Family(
        f"hf:{folder}",
        {},
        module,
        expected,
        lambda batch: [v for v in module(**inputs(batch)).values() if torch.is_tensor(v)],
        rest.pop("preprocess", lambda image: processor(image, return_tensors="pt").pixel_values[0]),
        **rest,
    )


def naflex(batch):
    """Through the processor's own patching, with its padding to a fixed length left out."""
    count = batch.shape[2] * batch.shape[3] // 16**2
    processor = transformers.Siglip2ImageProcessor(
        do_resize=False, do_rescale=False, do_normalize=False, max_num_patches=count
    )
    return dict(processor(list(batch), return_tensors="pt"))


def bgr(batch):
    """What a processor that reverses the channels makes of the same picture."""
    return {"pixel_values": batch.flip(1)}


def in_order(batch):
    return {"pixel_values": batch, "noise": torch.linspace(0, 1, 16).expand(len(batch), -1)}


NAFLEX = {name: value for name, value in VIT.items() if name != "image_size"} | {"num_patches": 16}
LEVIT = {
    "image_size": 64,
    "hidden_sizes": [8, 16, 16],
    "num_attention_heads": [1, 1, 1],
    "depths": [1, 1, 1],
    "key_dim": [4, 4, 4],
}
MOBILEVIT = {"image_size": 64, "hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 6 + [16]}
EFFICIENTNET = {"width_coefficient": 0.25, "depth_coefficient": 0.1, "hidden_dim": 320}

HF = {
    "vit": partial(hf, "ViTModel", VIT, "ViT", SQUASH, extra=1),
    "vit-classifier": partial(
        hf, "ViTForImageClassification", VIT, "ViT", SQUASH, extra=1, inner="vit"
    ),
    "vit-msn": partial(hf, "ViTMSNModel", VIT, "ViT", SQUASH, extra=1),
    "deit": partial(
        hf,
        "DeiTForImageClassificationWithTeacher",
        VIT,
        "DeiT",
        CROP | {"size": {"height": 73, "width": 73}},
        extra=2,
        inner="deit",
    ),
    "dinov2": partial(hf, "Dinov2Model", VIT, "Bit", CROP, extra=1, stride=16),
    "dinov2-registers": partial(
        hf,
        "Dinov2WithRegistersForImageClassification",
        VIT,
        "Bit",
        CROP,
        extra=5,
        inner="dinov2_with_registers",
        stride=16,
    ),
    "dinov3": partial(
        hf,
        "DINOv3ViTModel",
        VIT | {"num_register_tokens": 4},
        "DINOv3ViT",
        SQUASH,
        extra=5,
        stride=16,
    ),
    "dinov3-convnext": partial(
        hf, "DINOv3ConvNextModel", STAGES, "DINOv3ViT", SQUASH, extra=1, stride=8
    ),
    "ijepa": partial(hf, "IJepaModel", VIT, "ViT", SQUASH),
    "clip": partial(hf, "CLIPVisionModel", VIT, "CLIP", CROP, extra=1, pooled=True),
    "clip-classifier": partial(
        hf,
        "CLIPForImageClassification",
        TOWERS,
        "CLIP",
        CROP,
        extra=1,
        pooled=True,
        inner="vision_model",
    ),
    "siglip": partial(hf, "SiglipVisionModel", VIT, "Siglip", SQUASH, pooled=True),
    "siglip-classifier": partial(
        hf,
        "SiglipForImageClassification",
        TOWERS,
        "Siglip",
        SQUASH,
        pooled=True,
        inner="vision_model",
    ),
    "siglip2-naflex": partial(
        hf,
        "Siglip2VisionModel",
        NAFLEX,
        "Siglip2",
        {"max_num_patches": 16},
        pooled=True,
        inputs=naflex,
        preprocess=None,
        stride=16,
    ),
    "siglip2-classifier": partial(
        hf,
        "Siglip2ForImageClassification",
        TOWERS | {"vision_config": NAFLEX},
        "Siglip2",
        {"max_num_patches": 16},
        pooled=True,
        inner="vision_model",
        inputs=naflex,
        preprocess=None,
        stride=16,
    ),
    "aimv2": partial(hf, "Aimv2VisionModel", VIT, "CLIP", CROP, pooled=True),
    "mae": partial(
        hf, "ViTMAEModel", VIT | {"mask_ratio": 0.0}, "ViT", SQUASH, extra=1, inputs=in_order
    ),
    "beit": partial(
        hf, "BeitModel", VIT | {"use_relative_position_bias": True}, "Beit", SQUASH, extra=1
    ),
    "beit-classifier": partial(
        hf, "BeitForImageClassification", VIT, "Beit", SQUASH, extra=1, inner="beit"
    ),
    "beit-masked": partial(
        hf,
        "BeitForMaskedImageModeling",
        VIT | {"vocab_size": 8},
        "Beit",
        SQUASH,
        extra=1,
        inner="beit",
        hidden=lambda module, found: module.layernorm(found.last_hidden_state),
    ),
    "data2vec": partial(
        hf,
        "Data2VecVisionForImageClassification",
        VIT,
        "Beit",
        SQUASH,
        extra=1,
        inner="data2vec_vision",
    ),
    "swin": partial(hf, "SwinModel", SWIN, "ViT", SQUASH),
    "swinv2": partial(hf, "Swinv2ForImageClassification", SWIN, "ViT", SQUASH, inner="swinv2"),
    "focalnet": partial(
        hf,
        "FocalNetForImageClassification",
        {"embed_dim": 8, "depths": [1, 1], "hidden_sizes": [8, 16]},
        "Bit",
        CROP,
        inner="focalnet",
        stride=8,
    ),
    "hiera": partial(
        hf,
        "HieraForImageClassification",
        {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4, "image_size": [64, 64]},
        "Bit",
        CROP,
        inner="hiera",
    ),
    "pvt": partial(
        hf,
        "PvtForImageClassification",
        PYRAMID | {"image_size": 64},
        "Pvt",
        SQUASH,
        extra=1,
        inner="pvt",
    ),
    "segformer": partial(
        hf,
        "SegformerForImageClassification",
        PYRAMID,
        "Segformer",
        SQUASH,
        inner="segformer",
        stride=32,
    ),
    "poolformer": partial(
        hf,
        "PoolFormerForImageClassification",
        {"depths": [1] * 4, "hidden_sizes": [8] * 4},
        "PoolFormer",
        CROP | SQUASH,
        inner="poolformer",
        stride=32,
    ),
    "resnet": partial(
        hf, "ResNetForImageClassification", STAGES, "ConvNext", SHORT, inner="resnet", stride=8
    ),
    "regnet": partial(hf, "RegNetModel", STAGES | {"groups_width": 4}, "ConvNext", SHORT, stride=8),
    "convnext": partial(
        hf, "ConvNextModel", STAGES | {"num_stages": 2}, "ConvNext", SHORT, pooled=True, stride=8
    ),
    "convnextv2": partial(
        hf,
        "ConvNextV2ForImageClassification",
        STAGES | {"num_stages": 2},
        "ConvNext",
        SHORT,
        inner="convnextv2",
        stride=8,
    ),
    "mobilenet-v2": partial(
        hf,
        "MobileNetV2ForImageClassification",
        {"depth_multiplier": 0.1},
        "MobileNetV2",
        CROP,
        inner="mobilenet_v2",
        stride=32,
    ),
    "mobilevit": partial(
        hf,
        "MobileViTForImageClassification",
        MOBILEVIT,
        "MobileViT",
        CROP,
        inner="mobilevit",
        inputs=bgr,
    ),
    "levit": partial(
        hf, "LevitForImageClassificationWithTeacher", LEVIT, "Levit", CROP | SHORT, inner="levit"
    ),
    "efficientnet": partial(
        hf,
        "EfficientNetForImageClassification",
        EFFICIENTNET,
        "EfficientNet",
        SQUASH | {"rescale_offset": True, "rescale_factor": 1 / 127.5},
        inner="efficientnet",
    ),
}


def hf_whole(kind, config, read, folder, *, own):
    """`read` gives the backbone's last map, and `own` names the model's outputs."""
    architecture = getattr(transformers, kind)
    module = randomise(architecture(architecture.config_class(**config)))
    module.save_pretrained(folder)

    def output(batch):
        return [module(pixel_values=batch)[name] for name in own]

    def expected(batch):
        return read(module, batch) | {"others": dict(zip(own, output(batch), strict=True))}

    return Family(f"hf:{folder}", {"size": 64}, module, expected, output)


def inside(name, pick, extra=0):
    """The output of the part `name`, as `pick` finds it."""

    def read(module, batch):
        seen = []
        with module.get_submodule(name).register_forward_hook(lambda *call: seen.append(call[2])):
            module(batch)
        return tokens(pick(seen[0]), extra)

    return read


def last_state(found):
    return found.last_hidden_state


RESNET = {"model_type": "resnet", "embedding_size": 8, "layer_type": "basic", "depths": [1] * 3}
RESNET |= {"hidden_sizes": [8, 16, 16], "out_indices": [1, 2, 3]}
DETR = {
    "backbone_config": RESNET,
    "d_model": 32,
    "num_queries": 12,
    "num_labels": 3,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 16 for side in ("encoder", "decoder")},
}
RT_DETR = DETR | {
    "encoder_in_channels": [8, 16, 16],
    "decoder_in_channels": [32] * 3,
    "encoder_hidden_dim": 32,
    "feat_strides": [4, 8, 16],
}
DEPTH = {
    "backbone_config": VIT
    | {"model_type": "dinov2", "out_indices": [1, 2], "reshape_hidden_states": False},
    "patch_size": 16,
    "reassemble_hidden_size": 32,
    "reassemble_factors": [2, 1],
    "neck_hidden_sizes": [8, 8],
    "fusion_hidden_size": 16,
    "head_hidden_size": 16,
}
BOXES = ("logits", "pred_boxes")
HF |= {
    "detr": partial(
        hf_whole,
        "DetrForObjectDetection",
        DETR,
        inside("model.backbone.model.encoder", last_state),
        own=BOXES,
    ),
    "rt-detr": partial(
        hf_whole,
        "RTDetrForObjectDetection",
        RT_DETR,
        inside("model.backbone.model.encoder", last_state),
        own=BOXES,
    ),
    "yolos": partial(
        hf_whole,
        "YolosForObjectDetection",
        VIT | {"image_size": [64, 64], "num_detection_tokens": 6},
        inside("vit", lambda found: found.last_hidden_state[:, :-6], 1),
        own=BOXES,
    ),
    "segformer-segmenter": partial(
        hf_whole,
        "SegformerForSemanticSegmentation",
        PYRAMID | {"decoder_hidden_size": 8},
        inside("segformer", last_state),
        own=("logits",),
    ),
    "depth-anything": partial(
        hf_whole,
        "DepthAnythingForDepthEstimation",
        DEPTH,
        inside("backbone", lambda found: found.feature_maps[-1], 1),
        own=("predicted_depth",),
    ),
    "clip-projection": partial(
        hf_whole,
        "CLIPVisionModelWithProjection",
        VIT,
        lambda module, batch: (
            tokens((found := module.vision_model(batch)).last_hidden_state, 1)
            | {"cls": found.pooler_output}
        ),
        own=("image_embeds",),
    ),
}


def from_timm(name, args, read, folder, *, size=None, stride=None, pooled=False):
    """`read` gives the features and CLS token from the model and a batch."""
    module = randomise(timm.create_model(name, **args))
    data = timm.data.resolve_model_data_config(module)
    side = size or args.get("img_size") or data["input_size"][-1]

    def expected(batch):
        last = {"logits" if module.num_classes else "cls": module(batch)}
        return read(module, batch) | (last if module.num_classes or pooled else {})

    return Family(
        f"timm:{name}",
        {"args": args, "size": size, **checkpoint(module, folder)},
        module,
        expected,
        lambda batch: [module(batch)],
        timm.data.create_transform(**data | {"input_size": (3, side, side)}),
        stride,
    )


def plain(extra=0):
    return lambda module, batch: tokens(module.forward_features(batch), extra)


def no_class_token(module, batch):
    return {"features": module.forward_features(batch)[:, module.num_prefix_tokens :]}


def channels_last(module, batch):
    return {"features": module.forward_features(batch).flatten(1, 2)}


def pit(module, batch):
    grid = module.forward_intermediates(batch, indices=1, intermediates_only=True)[0]
    return {"features": patches(grid), "cls": module.forward_features(batch)[:, 0]}


def branch(index):
    return lambda module, batch: tokens(module.forward_features(batch)[index], 1)


SMALL = {"img_size": 64, "embed_dim": 32, "depth": 2, "num_heads": 2}
BACKBONE = {"num_classes": 0}
TIMM = {
    "vit": partial(from_timm, "vit_tiny_patch16_224", SMALL, plain(1)),
    "deit-distilled": partial(from_timm, "deit_tiny_distilled_patch16_224", SMALL, plain(2)),
    "dinov2-registers": partial(
        from_timm,
        "vit_small_patch14_reg4_dinov2",
        SMALL | {"img_size": 56, "dynamic_img_size": True},
        plain(5),
        stride=14,
    ),
    "dinov3": partial(from_timm, "vit_small_patch16_dinov3", SMALL, plain(5), stride=16),
    "dinov3-satellite": partial(
        from_timm, "vit_large_patch16_dinov3.sat493m", SMALL, plain(5), stride=16
    ),
    "siglip": partial(from_timm, "vit_base_patch16_siglip_224", SMALL, plain(), pooled=True),
    "registers-only": partial(from_timm, "vit_wee_patch16_reg1_gap_256", SMALL, no_class_token),
    "beit-backbone": partial(
        from_timm, "beit_base_patch16_224", SMALL | BACKBONE, plain(1), pooled=True
    ),
    "eva02": partial(
        from_timm, "eva02_tiny_patch14_224", SMALL | {"img_size": 56}, plain(1), pooled=True
    ),
    "swin": partial(
        from_timm,
        "swin_tiny_patch4_window7_224",
        {"img_size": 64, "embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4},
        channels_last,
    ),
    "pit": partial(from_timm, "pit_ti_224", {}, pit),
    "crossvit": partial(
        from_timm,
        "crossvit_9_240",
        {"embed_dim": [8, 16], "depth": [[1, 1, 0]], "num_heads": [1, 1]},
        branch(0),
    ),
    "coat": partial(
        from_timm,
        "coat_tiny",
        {"embed_dims": [8] * 4, "serial_depths": [1] * 4, "parallel_depth": 1},
        branch(-1),
    ),
    "resnet": partial(from_timm, "test_resnet", {}, plain(), size=64, stride=32),
    "efficientnet": partial(from_timm, "test_efficientnet", {}, plain(), size=64, stride=32),
    "convnext-backbone": partial(
        from_timm, "test_convnext", BACKBONE, plain(), size=64, stride=32, pooled=True
    ),
    "mobilenet-backbone": partial(
        from_timm, "mobilenetv3_small_050", BACKBONE, plain(), size=64, stride=32, pooled=True
    ),
}


def from_torchvision(name, args, features, folder, *, size=None, stride=None, published=None):
    """`published` has the arguments that the builder adds when it loads the published weights."""
    module = randomise(torchvision.models.get_model(name, **args, **published or {}))
    preset = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    if size:
        resize = round(size * preset.resize_size[0] / preset.crop_size[0])
        preset.crop_size, preset.resize_size = [size], [resize]

    def expected(batch):
        return {"logits": module(batch), **features(module, batch)}

    keys = {"args": args, "size": size, **checkpoint(module, folder)}
    return Family(
        f"torchvision:{name}", keys, module, expected, lambda b: [module(b)], preset, stride
    )


def node(name):
    def read(module, batch):
        seen = []
        with module.get_submodule(name).register_forward_hook(lambda *call: seen.append(call[2])):
            module(batch)
        return tokens(seen[0], 1)

    return read


def torchvision_vit(folder):
    """Its builders fix the width, so a tiny one can only be given in memory."""
    module = randomise(torchvision.models.VisionTransformer(224, 32, 2, 2, 32, 48))
    return Family(
        "torchvision:vit_b_32",
        {"module": module},
        module,
        lambda batch: {"logits": module(batch), **node("encoder.ln")(module, batch)},
        lambda batch: [module(batch)],
        torchvision.models.ViT_B_32_Weights.DEFAULT.transforms(),
    )


def torchvision_whole(name, args, part, folder):
    module = randomise(torchvision.models.get_model(name, weights_backbone=None, **args))

    def others(batch):
        found = module(batch)
        return (
            {k: [own[k] for own in found] for k in found[0]} if isinstance(found, list) else found
        )

    return Family(
        f"torchvision:{name}",
        {"args": args, "size": 64, **checkpoint(module, folder)},
        module,
        lambda batch: node(part)(module, batch) | {"others": others(batch)},
        lambda batch: [value[0] for value in others(batch).values()],
    )


FEW_BOXES = {"num_classes": 3, "min_size": 64, "max_size": 64, "rpn_post_nms_top_n_test": 10}
RENORMALISED = {"transform_input": True, "init_weights": False}
TORCHVISION = {
    "vit": torchvision_vit,
    "faster-rcnn": partial(
        torchvision_whole, "fasterrcnn_mobilenet_v3_large_320_fpn", FEW_BOXES, "backbone.body.16"
    ),
    "lraspp": partial(torchvision_whole, "lraspp_mobilenet_v3_large", {}, "backbone.16"),
    "resnet": partial(from_torchvision, "resnet18", {}, node("layer4"), size=56, stride=32),
    "mobilenet": partial(
        from_torchvision, "mobilenet_v3_small", {}, node("features"), size=56, stride=32
    ),
    "shufflenet": partial(from_torchvision, "shufflenet_v2_x0_5", {}, node("conv5"), size=56),
    "googlenet": partial(
        from_torchvision,
        "googlenet",
        {},
        node("inception5b"),
        size=56,
        published=RENORMALISED | {"aux_logits": False},
    ),
    "inception": partial(
        from_torchvision, "inception_v3", {}, node("Mixed_7c"), size=75, published=RENORMALISED
    ),
}


def from_lightly(name, args, folder, *, stride, size=64):
    from lightly_train._models import package_helpers

    wrapper = package_helpers.get_wrapped_model(name, 3, model_args=args, load_weights=False)
    module = randomise(wrapper.get_model())

    def expected(batch):
        if not name.startswith("dino"):
            return {"features": patches(wrapper.forward_features(batch)["features"])}
        found = module.forward_features(batch)
        return {"features": found["x_norm_patchtokens"], "cls": found["x_norm_clstoken"]}

    keys = {"args": args, "size": size, **checkpoint(module, folder)}
    return Family(
        f"lightly:{name}", keys, module, expected, lambda b: [*expected(b).values()], None, stride
    )


LIGHTLY = {
    "dinov2": partial(from_lightly, "dinov2/_vittest14", {}, stride=14, size=56),
    "dinov3": partial(from_lightly, "dinov3/_vittest16", {"patch_size": 16}, stride=16),
    "dinov3-convnext": partial(from_lightly, "dinov3/_convnexttest", {}, stride=32),
    "timm": partial(from_lightly, "timm/test_resnet", {}, stride=32),
    "torchvision": partial(from_lightly, "torchvision/shufflenet_v2_x0_5", {}, stride=32),
}


def from_ultralytics(name, folder):
    model = ultralytics._library().YOLO(f"{name}.yaml")
    module = randomise(model.model)
    torch.save({"model": module}, folder / "best.pt")
    source = f"ultralytics:{folder / 'best.pt'}"
    suite = vitcheck.make_suite({"images": "sample:chelsea", "models": {"m": {"source": source}}})

    def output(batch):
        found = module(batch)[0]
        return list(found) if isinstance(found, tuple) else [found]

    def expected(batch):
        others = {f"output{index}": value for index, value in enumerate(output(batch))}
        return node("model.10")(module, batch) | {"others": others}

    return Family(
        source, {"size": 64, "checks": suite.models["m"].checks}, module, expected, output
    )


DINOV2_TRANSFORM = transforms.Compose(
    [
        transforms.Resize(64, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(56),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


def from_python(folder):
    module = randomise(tiny.build())

    def expected(batch):
        found = module(batch)
        return {
            "features": patches(found["features"]),
            "cls": found["cls_token"],
            "logits": found["logits"],
        }

    return Family(
        f"python:{Path(tiny.__file__).as_posix()}:build",
        {"size": 56, **checkpoint(module, folder)},
        module,
        expected,
        lambda batch: [*module(batch).values()],
        DINOV2_TRANSFORM,
        8,
    )


class Tokens(torch.nn.Module):
    """A ViT as exporters write it: CLS and the patches in one output."""

    def __init__(self, channels=3):
        super().__init__()
        self.embed, self.norm = torch.nn.Conv2d(channels, 16, 8, 8), torch.nn.LayerNorm(16)
        self.head = torch.nn.Linear(16, 4)

    def forward(self, images):
        grid = self.embed(images).flatten(2).transpose(1, 2)
        hidden = self.norm(torch.cat([grid.mean(1, keepdim=True), grid], 1))
        return hidden, self.head(hidden[:, 0])


def export(module, path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.zeros(1, module.embed.in_channels, 56, 56),),
            path,
            input_names=["images"],
            output_names=["last_hidden_state", "logits"],
            dynamic_axes={"images": {2: "height", 3: "width"}},
            dynamo=False,
        )


def from_onnx(folder):
    module = randomise(Tokens())
    export(module, folder / "model.onnx")
    return Family(
        f"onnx:{folder / 'model.onnx'}",
        {"size": 56},
        module,
        lambda batch: {**tokens(module(batch)[0], 1), "logits": module(batch)[1]},
        module,
        DINOV2_TRANSFORM,
        8,
    )


FAMILIES = {
    f"{source}:{name}": build
    for source, builders in {
        "hf": HF,
        "timm": TIMM,
        "torchvision": TORCHVISION,
        "lightly": LIGHTLY,
        "ultralytics": {
            name: partial(from_ultralytics, name) for name in ("yolo11n-seg", "yolo26n")
        },
        "python": {"tiny": from_python},
        "onnx": {"tokens": from_onnx},
    }.items()
    for name, build in builders.items()
}
