"""One set of DINO weights in Meta's, timm's and transformers' layouts.

The right values are the features that the weights give in the library that saved them.
"""

from __future__ import annotations

import itertools
import os
from functools import partial

import pytest
import timm
import torch
import torch.distributed.checkpoint as dcp
import transformers

from vitcheck.errors import CheckpointError
from vitcheck.models.checkpoints import load_into
from vitcheck.models.checkpoints.transformers_layout import converter
from vitcheck.models.loading import open_model
from vitcheck.spec import ModelSpec

os.environ.setdefault("LIGHTLY_TRAIN_EVENTS_DISABLED", "1")

LAYOUTS = {"meta": "Meta's layout", "timm": "timm's layout", "hf": "transformers' layout"}
DIRECTIONS = list(itertools.permutations(LAYOUTS, 2))
SIZES = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def dinov2(library, registers=0, swiglu=False, **meta_options):
    if library == "hf":
        name = "Dinov2WithRegistersModel" if registers else "Dinov2Model"
        kind = getattr(transformers, name)
        options = {"num_register_tokens": registers, "use_swiglu_ffn": swiglu}
        return kind(kind.config_class(image_size=32, patch_size=8, **SIZES, **options))
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 2}
    if library == "timm":
        name = f"vit_{'giant' if swiglu else 'small'}_patch14{'_reg4' * bool(registers)}_dinov2"
        return timm.create_model(name, **sizes)
    from lightly_train._models.dinov2_vit.dinov2_vit_src.models import vision_transformer

    return vision_transformer.DinoVisionTransformer(
        **sizes,
        init_values=1.0,
        block_chunks=2 if swiglu else 0,
        num_register_tokens=registers,
        ffn_layer="swiglu" if swiglu else "mlp",
        **meta_options,
    )


def dinov3(library, registers=4, gated=False, bias=True, theta=100.0):
    if library == "hf":
        config = transformers.DINOv3ViTConfig(
            **SIZES,
            patch_size=8,
            intermediate_size=128 if gated else 192,
            num_register_tokens=registers,
            use_gated_mlp=gated,
            hidden_act="silu" if gated else "gelu",
            query_bias=bias,
            value_bias=bias,
            rope_theta=theta,
        )
        return transformers.DINOv3ViTModel(config)
    sizes = {"patch_size": 8, "embed_dim": 48, "depth": 2, "num_heads": 2, "qkv_bias": bias}
    if library == "timm":
        return timm.create_model(
            f"vit_small{'_plus' * gated}_patch16_dinov3",
            **sizes,
            mlp_ratio=128.5 / 48 if gated else 4,
            num_reg_tokens=registers,
            rope_temperature=theta,
        )
    from lightly_train._models.dinov3.dinov3_src.models import vision_transformer

    model = vision_transformer.DinoVisionTransformer(
        **sizes,
        layerscale_init=1.0,
        norm_layer="layernormbf16",
        ffn_layer="swiglu" if gated else "mlp",
        n_storage_tokens=registers,
        mask_k_bias=True,
        pos_embed_rope_base=theta,
        pos_embed_rope_dtype="fp32",
    )
    model.init_weights()
    return model


def convnext(library):
    depths, widths = [1, 1, 2, 1], [8, 8, 16, 16]
    if library == "hf":
        config = transformers.DINOv3ConvNextConfig(depths=depths, hidden_sizes=widths)
        return transformers.DINOv3ConvNextModel(config)
    if library == "timm":
        return timm.create_model("convnext_tiny.dinov3_lvd1689m", depths=depths, dims=widths)
    from lightly_train._models.dinov3.dinov3_src.models.convnext import ConvNeXt

    return ConvNeXt(depths=depths, dims=widths)


FAMILIES = {
    "dinov2": dinov2,
    "dinov2 registers": partial(dinov2, registers=4),
    "dinov2 swiglu": partial(dinov2, swiglu=True),
    "dinov2 swiglu registers": partial(dinov2, registers=4, swiglu=True),
    "dinov3": dinov3,
    "dinov3 gated": partial(dinov3, gated=True),
    "dinov3 no bias": partial(dinov3, bias=False),
    "dinov3 no registers": partial(dinov3, registers=0),
    "convnext": convnext,
}


def randomised(module, seed=0):
    dice = torch.Generator().manual_seed(seed)
    for weight in module.parameters():
        scale = weight[0].numel() ** -0.5 if weight.ndim in (2, 4) else 0.5
        weight.data = scale * torch.randn(weight.shape, generator=dice)
    return module.eval()


@torch.no_grad()
def tokens(module, images=IMAGES):
    """The library's own normed tokens: class, registers, patches."""
    if isinstance(module, transformers.PreTrainedModel):
        return module(images).last_hidden_state
    found = module.forward_features(images)
    if isinstance(found, dict):
        registers = found.get("x_norm_regtokens", found.get("x_storage_tokens"))
        parts = [found["x_norm_clstoken"][:, None], registers, found["x_norm_patchtokens"]]
        return torch.cat(parts, 1)
    if found.ndim == 4:  # timm's ConvNeXt norms only the pooled token
        patches = module.head.norm(found).flatten(2).mT
        return torch.cat([module.forward_head(found)[:, None], patches], 1)
    return found


def load(module, path):
    is_hf = isinstance(module, transformers.PreTrainedModel)
    return load_into(module, path, convert=converter(module) if is_hf else None).note


def saved(module, folder, **changes):
    torch.save(module.state_dict() | changes, folder / "weights.pt")
    return folder / "weights.pt"


def refusal(module, path):
    with pytest.raises(CheckpointError) as caught:
        load(module, path)
    return str(caught.value)


@pytest.mark.parametrize(("origin", "library"), DIRECTIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_converted_weights_give_their_own_library_s_features(tmp_path, family, origin, library):
    source = randomised(FAMILIES[family](origin))
    paths = [saved(source, tmp_path)]
    if origin == "hf":
        source.save_pretrained(tmp_path / "hub")
        paths.append(tmp_path / "hub")
    for path in paths:
        module = randomised(FAMILIES[family](library), seed=1)
        note = load(module, path)
        torch.testing.assert_close(tokens(module), tokens(source), rtol=0, atol=1e-4)
        if (family, origin, library) != ("dinov2", "meta", "timm"):  # there the names are the same
            assert f"converted from {LAYOUTS[origin]}" in note
        assert "rounded" not in note


@pytest.mark.parametrize(
    ("origin", "sources"),
    [
        (
            "dinov3/vitt16-notpretrained",
            {"timm:vit_small_patch16_dinov3_qkvb": {"embed_dim": 192, "num_heads": 3}},
        ),
        (
            "dinov2/_vittest14",
            {
                "timm:vit_small_patch14_dinov2": {
                    "embed_dim": 8,
                    "num_heads": 2,
                    "depth": 3,
                    "img_size": 224,
                    "mlp_ratio": 1,
                }
            },
        ),
    ],
)
def test_one_checkpoint_gives_the_same_features_through_every_source(tmp_path, origin, sources):
    from lightly_train._models.package_helpers import get_wrapped_model

    source = randomised(get_wrapped_model(origin, 3, load_weights=False).get_model())
    sizes = {
        "hidden_size": source.embed_dim,
        "num_hidden_layers": len(source.blocks),
        "num_attention_heads": source.num_heads,
    }
    if origin.startswith("dinov3"):
        config = transformers.DINOv3ViTConfig(**sizes, intermediate_size=768, num_register_tokens=4)
    else:
        config = transformers.Dinov2Config(**sizes, mlp_ratio=1)
    config.save_pretrained(tmp_path / "hf")
    images = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    expected, path = tokens(source, images), saved(source, tmp_path)

    for name, args in {f"lightly:{origin}": {}, f"hf:{tmp_path / 'hf'}": {}, **sources}.items():
        spec = ModelSpec("model", name, args=args, checkpoint=path)
        with open_model(spec, torch.device("cpu")) as model, torch.no_grad():
            raw = model.network.forward(model.network.module, images)
        patches = raw["features"].flatten(2).mT
        torch.testing.assert_close(patches, expected[:, -patches.shape[1] :], rtol=0, atol=1e-4)
        torch.testing.assert_close(raw["cls_token"], expected[:, 0], rtol=0, atol=1e-4)


def test_the_note_names_the_setting_that_makes_dinov2_agree_at_other_sizes(tmp_path):
    source, small = randomised(dinov2("hf")), IMAGES[..., :24, :24]
    default, agreeing = dinov2("meta").eval(), dinov2("meta", interpolate_offset=0.0).eval()
    assert "args: {interpolate_offset: 0.0}" in load(default, saved(source, tmp_path))
    assert "interpolate_offset" not in load(agreeing, saved(source, tmp_path))
    assert (tokens(default, small) - tokens(source, small)).abs().max() > 1e-3
    torch.testing.assert_close(tokens(agreeing, small), tokens(source, small), rtol=0, atol=1e-4)


@pytest.mark.parametrize("library", ["timm", "hf"])
def test_a_bias_with_no_place_is_an_error_unless_it_is_zero_or_masked(tmp_path, library):
    source, module = randomised(dinov3("meta")), dinov3(library, bias=False).eval()
    assert "attention biases and the model does not" in refusal(module, saved(source, tmp_path))

    unmasked = saved(source, tmp_path, **{"blocks.1.attn.qkv.bias_mask": torch.ones(144)})
    assert "1 extra: blocks.1.attn.qkv.bias (k)" in refusal(dinov3(library), unmasked)

    source.blocks[0].attn.qkv.bias_mask.zero_()
    source.blocks[1].attn.qkv.bias.data.zero_()
    load(module, saved(source, tmp_path))
    torch.testing.assert_close(tokens(module), tokens(source), rtol=0, atol=1e-4)


@pytest.mark.parametrize("library", ["timm", "hf"])
def test_other_rotary_periods_are_an_error_and_rounded_ones_are_named(tmp_path, library):
    other = saved(dinov3("meta", theta=200.0), tmp_path)
    assert "not the rotary periods that the model computes" in refusal(dinov3(library), other)
    source = dinov3("meta")
    source.rope_embed.periods = source.rope_embed.periods.bfloat16()
    assert "rotary periods are rounded" in load(dinov3(library), saved(source, tmp_path))


@pytest.mark.parametrize(("origin", "library"), DIRECTIONS)
def test_a_conversion_makes_up_no_weight_that_matters(tmp_path, origin, library):
    state, module = randomised(dinov3(origin)).state_dict(), dinov3(library)
    for name in [name for name in state if ".0." not in name]:
        if not name.endswith(("mask_token", "periods", "bias_mask")):
            torch.save({key: state[key] for key in state if key != name}, tmp_path / "less.pt")
            assert "does not fit" in refusal(module, tmp_path / "less.pt"), name


@pytest.mark.parametrize("library", LAYOUTS)
def test_training_only_keys_are_named_and_others_are_an_error(tmp_path, library):
    source, module = randomised(dinov3("meta")), dinov3(library).eval()
    norm = {"weight": torch.ones(48), "bias": torch.ones(48)}
    path = saved(source, tmp_path, **{f"local_cls_norm.{k}": v for k, v in norm.items()})
    assert "local_cls_norm" in load(module, path).partition("ignored")[2]
    torch.testing.assert_close(tokens(module), tokens(source), rtol=0, atol=1e-4)
    path = saved(source, tmp_path, **{f"cls_norm.{k}": v for k, v in norm.items()})
    assert "2 extra: cls_norm.weight" in refusal(module, path)


@pytest.mark.parametrize(
    ("source", "module", "cause"),
    [
        (partial(dinov2, "hf", registers=4), partial(dinov2, "meta"), "file has register tokens"),
        (partial(dinov2, "meta"), partial(dinov2, "timm", 4), "model has register tokens"),
        (partial(dinov2, "timm", swiglu=True), partial(dinov2, "meta"), "mlp.fc1.weight (gate)"),
        (partial(dinov2, "hf", registers=4), partial(dinov3, "meta"), "position_embeddings"),
        (partial(dinov3, "timm"), partial(dinov2, "meta", 4), "1 missing: pos_embed"),
    ],
)
def test_another_variant_is_refused_with_its_cause(tmp_path, source, module, cause):
    assert cause in refusal(module(), saved(source(), tmp_path))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_converts_by_its_values(tmp_path):
    source, module = randomised(dinov3("meta")), dinov3("hf").eval()
    dcp.save({"model": {"teacher": source.state_dict()}}, checkpoint_id=tmp_path)
    assert "converted from Meta's" in load(module, tmp_path)
    torch.testing.assert_close(tokens(module), tokens(source), rtol=0, atol=1e-4)
    assert "attention biases" in refusal(dinov3("timm", bias=False), tmp_path)


@pytest.mark.parametrize("family", ["CLIP", "Siglip", "Siglip2"])
def test_a_whole_image_and_text_model_fills_its_vision_tower(tmp_path, family):
    kind, sizes = getattr(transformers, f"{family}Model"), SIZES | {"intermediate_size": 8}
    config = kind.config_class(
        text_config=sizes | {"vocab_size": 8}, vision_config=sizes | {"image_size": 64}
    )
    source = randomised(kind(config))
    source.save_pretrained(tmp_path / "hub")
    # Files from transformers 4 also hold the position_ids, which are no longer saved.
    old = saved(source, tmp_path, **dict(source.named_buffers()))
    expected = source.vision_model.state_dict()
    torch.save({f"vision_model.{k}": v for k, v in expected.items()}, tmp_path / "tower.pt")
    for path in (tmp_path / "hub", old, tmp_path / "tower.pt"):
        module = transformers.AutoModel.from_config(config.vision_config)
        assert ("text_model" in load(module, path)) == (path.name != "tower.pt")
        torch.testing.assert_close(module.state_dict(), expected, rtol=0, atol=0)
