"""Every source, held to its library's own pipeline or to the hub model's outputs."""

import re

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import vitcheck
from vitcheck.data import images
from vitcheck.errors import ModelError, UnavailableError
from vitcheck.inference import devices
from vitcheck.models.hub import HubRevision
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

VIT, SMALL, REGISTERS = (
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "facebook/dinov2-with-registers-small",
)
PHOTOS = ("chelsea", "rocket")


def load(source, **keys):
    with open_model(ModelSpec("model", source, **keys), torch.device("cpu")) as model:
        return model


def photo(name):
    return Image.open(images.sample_path(name)).convert("RGB")


def pixels(model, name):
    return torch.from_numpy(images.render(photo(name), model.view))[None]


def outputs(model, name="chelsea"):
    with devices.exact():
        return model.run(pixels(model, name))


def hub_weights(repo):
    return load_file(HubRevision.open(repo, None).weights())


def renamed(state, names, joined):
    """The hub's weights under another library's names, with q, k and v as one tensor."""
    result = {}
    for key, value in state.items():
        if ".query." in key:
            value = torch.cat(
                [state[key.replace("query", part)] for part in ("query", "key", "value")]
            )
            key = key.replace("attention.attention.query.", joined)
        elif ".key." in key or ".value." in key:
            continue
        for old, new in names.items():
            key = re.sub(old, new, key)
        result[key] = value
    return result


def predictions(folder, entry):
    data = {
        "images": [f"sample:{name}" for name in PHOTOS],
        "checks": {"topk": {}},
        "models": {"m": entry},
    }
    return {
        result.image: result.predictions
        for result in vitcheck.run(vitcheck.make_suite(data, base=folder)).results
    }


@pytest.fixture(scope="module")
def vit():
    return load(f"hf:{VIT}")


@pytest.mark.hub
def test_hf_topk_equals_the_transformers_pipeline(tmp_path, vit):
    pipeline = transformers.pipeline("image-classification", VIT, device="cpu")
    for name, ours in predictions(tmp_path, {"source": f"hf:{VIT}"}).items():
        from_file = {
            each["label"]: each["score"]
            for each in pipeline(str(images.sample_path(name)), top_k=20)
        }
        assert [each.probability for each in ours] == pytest.approx(
            [from_file[each.label] for each in ours], abs=0.02
        )
        batch = pipeline.image_processor(
            Image.fromarray(pixels(vit, name)[0].numpy()), do_resize=False, return_tensors="pt"
        )
        with torch.no_grad():
            same = pipeline.model(**batch).logits.softmax(1)[0].topk(5)
        assert [each.index for each in ours] == same.indices.tolist()
        assert [each.probability for each in ours] == pytest.approx(same.values.tolist(), abs=1e-4)


@pytest.mark.hub
def test_timm_topk_equals_its_documented_pipeline(tmp_path):
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    found = predictions(tmp_path, {"source": "timm:resnet18.a1_in1k"})
    for name, ours in found.items():
        with torch.no_grad():
            top = theirs(transform(photo(name))[None]).softmax(1)[0].topk(5)
        assert [each.index for each in ours] == top.indices.tolist()
        assert [each.probability for each in ours] == pytest.approx(top.values.tolist(), abs=1e-4)
    assert "cat" in " ".join(each.label for each in found["chelsea"])


@pytest.mark.hub
def test_torchvision_gives_the_hub_models_outputs_and_its_own_pipelines(tmp_path, vit):
    names = {
        r"vit.embeddings.cls_token": "class_token",
        r"vit.embeddings.position_embeddings": "encoder.pos_embedding",
        r"vit.embeddings.patch_embeddings.projection": "conv_proj",
        r"vit.encoder.layer.": "encoder.layers.encoder_layer_",
        r"layernorm_before": "ln_1",
        r"layernorm_after": "ln_2",
        r"attention.output.dense": "self_attention.out_proj",
        r"intermediate.dense": "mlp.0",
        r"output.dense": "mlp.3",
        r"vit.layernorm": "encoder.ln",
        r"classifier": "heads.head",
    }
    state, path = renamed(hub_weights(VIT), names, "self_attention.in_proj_"), tmp_path / "vit.pth"
    torch.save(state, path)
    ported = load(
        "torchvision:vit_b_16",
        checkpoint=path,
        preprocess={"fit": "squash", "mean": (0.5,) * 3, "std": (0.5,) * 3},
    )
    ours, hub = outputs(ported), outputs(vit)
    assert torch.allclose(ours.logits.softmax(1), hub.logits.softmax(1), atol=1e-4)
    # torchvision's LayerNorm eps is 1e-6, and the hub model's 1e-12.
    assert (ours.features - hub.features).norm() / hub.features.norm() < 1e-3
    assert ours.stages.shape == hub.stages.shape == (1, 13, 96)

    preset = torchvision.models.ViT_B_16_Weights.IMAGENET1K_V1
    entry = {"source": "torchvision:vit_b_16", "weights": "IMAGENET1K_V1", "checkpoint": str(path)}
    for name, found in predictions(tmp_path, entry).items():
        with torch.no_grad():
            top = (
                ported.network.module(preset.transforms()(photo(name))[None]).softmax(1)[0].topk(5)
            )
        assert [each.label for each in found] == [preset.meta["categories"][i] for i in top.indices]
        assert [each.probability for each in found] == pytest.approx(top.values.tolist(), abs=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize(("repo", "name"), [(SMALL, "vits14-noreg"), (REGISTERS, "vits14")])
def test_lightly_gives_the_hub_models_outputs(tmp_path, repo, name):
    try:
        state = hub_weights(repo)
    except UnavailableError:
        if repo == SMALL:
            raise
        pytest.skip(f"{repo} is out of reach")
    names = {
        r"embeddings.position_embeddings": "pos_embed",
        r"embeddings.patch_embeddings.projection": "patch_embed.proj",
        r"^embeddings.": "",
        r"encoder.layer": "blocks",
        r"attention.output.dense": "attn.proj",
        r"layer_scale(\d).lambda1": r"ls\1.gamma",
        r"^layernorm": "norm",
    }
    save_file(renamed(state, names, "attn.qkv."), tmp_path / "port.safetensors")
    # Without registers, the original code resizes its position embedding with an offset of 0.1.
    ported = load(
        f"lightly:dinov2/{name}",
        checkpoint=tmp_path / "port.safetensors",
        args={"interpolate_offset": 0.0},
    )
    ours, hub = outputs(ported), outputs(load(f"hf:{repo}"))
    assert ours.grid == hub.grid == (16, 16)
    for part in ("features", "cls", "stages", "norms"):
        assert (getattr(ours, part) - getattr(hub, part)).norm() / getattr(hub, part).norm() < 1e-4


@pytest.mark.hub
def test_hf_backbone_follows_its_processor_and_its_model():
    model, processor = load(f"hf:{SMALL}"), transformers.AutoImageProcessor.from_pretrained(SMALL)
    theirs = processor(photo("chelsea"), return_tensors="pt")["pixel_values"]
    levels = (model.normalise(pixels(model, "chelsea"), model.recipe) - theirs).abs() * 0.229 * 255
    assert levels.max() < 2.5 and levels.mean() < 0.1
    with torch.no_grad():
        ours, hidden = model.forward(theirs, "fp32"), model.network.module(theirs).last_hidden_state
    assert torch.equal(ours.features, hidden[:, 1:]) and torch.equal(ours.cls, hidden[:, 0])


TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "image_size": 64,
    "patch_size": 16,
}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}


@pytest.mark.parametrize(
    ("kind", "config", "shapes"),
    [
        ("ViTModel", TINY, {"features": [4, 4, 32], "cls_token": [32]}),
        (
            "ViTForImageClassification",
            TINY,
            {"features": [4, 4, 32], "cls_token": [32], "logits": [2]},
        ),
        ("DeiTModel", TINY, {"features": [4, 4, 32], "cls_token": [32]}),
        ("Dinov2WithRegistersModel", TINY, {"features": [4, 4, 32], "cls_token": [32]}),
        (
            "DINOv3ViTModel",
            TINY | {"num_register_tokens": 4},
            {"features": [4, 4, 32], "cls_token": [32]},
        ),
        ("CLIPVisionModel", TINY, {"features": [4, 4, 32], "cls_token": [32]}),
        ("SiglipVisionModel", TINY, {"features": [4, 4, 32], "cls_token": [32]}),
        ("ViTMAEModel", TINY | {"mask_ratio": 0.0}, {"features": [4, 4, 32], "cls_token": [32]}),
        (
            "SwinModel",
            {
                "embed_dim": 8,
                "depths": [1, 1],
                "num_heads": [1, 1],
                "image_size": 64,
                "window_size": 4,
            },
            {"features": [8, 8, 16]},
        ),
        ("ResNetForImageClassification", STAGES, {"features": [8, 8, 16], "logits": [2]}),
    ],
)
def test_hf_architectures_from_a_folder(tmp_path, kind, config, shapes):
    architecture = getattr(transformers, kind)
    architecture(architecture.config_class(**config)).save_pretrained(tmp_path)
    model = load(f"hf:{tmp_path}", size=64)
    first = outputs(model)
    assert first.shapes == shapes and len(model.blocks) == 2 and first.stages.shape[1] == 3
    assert torch.allclose(first.features, outputs(model).features, atol=1e-4)
    assert any("assumed" in note for note in model.notes)


@pytest.mark.parametrize(
    ("source", "build", "args", "grid", "blocks"),
    [
        ("timm:test_vit", lambda: timm.create_model("test_vit"), {}, (10, 10), 6),
        (
            "timm:vit_small_patch16_dinov3",
            lambda: timm.create_model("vit_small_patch16_dinov3", depth=1),
            {"depth": 1},
            (16, 16),
            1,
        ),
        ("torchvision:resnet18", torchvision.models.resnet18, {}, (7, 7), 8),
    ],
)
def test_a_checkpoint_gives_what_the_module_in_memory_gives(
    tmp_path, source, build, args, grid, blocks
):
    module = build()
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    from_file, in_memory = (
        load(source, checkpoint=tmp_path / "weights.pt", args=args),
        load(source, module=module),
    )
    module.eval()
    assert outputs(from_file).grid == grid and len(from_file.blocks) == blocks
    assert torch.equal(outputs(from_file).features, outputs(in_memory).features)


def test_a_weight_that_the_files_do_not_fill_is_an_error(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="would be random"):
        load(f"hf:{tmp_path}", args={"num_hidden_layers": 3})
    with pytest.raises(ModelError, match="would be random"):
        load("timm:resnet18.a1_in1k", args={"num_classes": 10})


def test_files_with_more_blocks_than_the_architecture_are_an_error(tmp_path):
    transformers.ViTModel(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(
        config.read_text().replace('"num_hidden_layers": 2', '"num_hidden_layers": 1')
    )
    with pytest.raises(ModelError, match="left unused"):
        load(f"hf:{tmp_path}")


def test_size_is_rounded_to_the_patch_and_a_fixed_size_is_kept(tmp_path):
    transformers.Dinov2Model(transformers.Dinov2Config(**TINY)).save_pretrained(tmp_path / "any")
    transformers.ViTModel(transformers.ViTConfig(**TINY)).save_pretrained(tmp_path / "fixed")
    assert outputs(load(f"hf:{tmp_path}/any", size=100)).grid == (6, 6)
    with pytest.raises(ModelError, match="64 px only"):
        load(f"hf:{tmp_path}/fixed", size=96)


@pytest.mark.parametrize(
    ("source", "keys", "nearest"),
    [
        ("torchvision:vit_b16", {}, "vit_b_16"),
        ("torchvision:vit_b_16", {"weights": "IMAGENET_V1"}, "IMAGENET1K_V1"),
        ("timm:resnet18.a1_1k", {}, "resnet18.a1_in1k"),
        ("lightly:dinov3/vit_s16", {}, "dinov3/vits16"),
    ],
)
def test_a_mistyped_name_gets_the_nearest_and_is_never_excused(source, keys, nearest):
    with pytest.raises(ModelError, match=nearest) as failure:
        load(source, **keys)
    assert not isinstance(failure.value, UnavailableError)


def test_the_crop_equals_torchvisions_at_every_shape():
    preset = torchvision.models.ViT_B_16_Weights.IMAGENET1K_V1.transforms()
    model = load("torchvision:resnet18", module=torchvision.models.resnet18())
    for width in range(300, 308):
        picture = photo("coffee").resize((width, 211))
        ours = model.normalise(
            torch.from_numpy(images.render(picture, model.view))[None], model.recipe
        )
        assert np.allclose(ours[0], preset(picture), atol=1e-5)
