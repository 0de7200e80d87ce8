"""How Meta, timm and transformers each name the weights of DINOv2 and DINOv3."""

from __future__ import annotations

import re
from collections.abc import Collection

from torch import Tensor

# For each library, sets of keys that only its layout holds. The first that matches counts: a
# plain DINOv2 differs between Meta and timm in nothing but the mask token.
_MARKERS = (
    ("transformers", "embeddings.cls_token", "encoder.layer.0.layer_scale1.lambda1"),
    ("transformers", "embeddings.cls_token", "model.layer.0.layer_scale1.lambda1"),
    ("transformers", "embeddings.cls_token", "layer.0.layer_scale1.lambda1"),
    ("transformers", "stages.0.layers.0.depthwise_conv.weight"),
    ("transformers", "model.stages.0.layers.0.depthwise_conv.weight"),
    ("Meta", "downsample_layers.0.0.weight", "stages.0.0.dwconv.weight"),
    ("Meta", "blocks.0.ls1.gamma", "mask_token"),
    ("Meta", "blocks.0.ls1.gamma", "register_tokens"),
    ("Meta", "blocks.0.ls1.gamma", "rope_embed.periods"),
    ("Meta", "blocks.0.ls1.gamma", "blocks.0.mlp.w12.weight"),
    ("timm", "cls_token", "blocks.0.ls1.gamma"),
    ("timm", "cls_token", "blocks.0.gamma_1"),
    ("timm", "stem.0.weight", "stages.0.blocks.0.conv_dw.weight"),
)

# Applied in order, these give each weight one name, whichever library's name they start from.
_RENAMES = (
    # ViT
    (r"^embeddings\.", ""),
    (r"^(register_tokens|storage_tokens|reg_token)$", "registers"),
    (r"^position_embeddings$", "pos_embed"),
    (r"^patch_embeddings\.(projection\.)?", "patch_embed.proj."),
    (r"^(encoder\.|model\.)?layer\.", "blocks."),
    (r"\.(?:layer_scale(\d)\.lambda1|gamma_(\d))$", r".ls\1\2.gamma"),
    (r"\.attention\.(output\.dense|o_proj)\.", ".attn.proj."),
    (r"\.attention\.(?:attention\.)?([qkv])(uery|ey|alue|_proj)\.", r".attn.\1."),
    (r"\.attn\.([qkv])_proj\.", r".attn.\1."),
    (r"\.attn\.([qv])_bias$", r".attn.\1.bias"),
    (r"\.mlp\.(w12|weights_in)\.", ".mlp.gate_up."),
    (r"\.mlp\.(w1|fc1_g|gate_proj)\.", ".mlp.gate."),
    (r"\.mlp\.(w2|fc1_x|up_proj|fc1)\.", ".mlp.up."),
    (r"\.mlp\.(w3|weights_out|down_proj|fc2)\.", ".mlp.down."),
    (r"^(layernorm|layer_norm|head\.norm|norms\.3)\.", "norm."),
    # ConvNeXt
    (r"^model\.stages\.", "stages."),
    (r"^stem\.", "downsample_layers.0."),
    (r"^stages\.(\d+)\.downsample(_layers)?\.", r"downsample_layers.\1."),
    (r"^stages\.(\d+)\.(blocks|layers)\.", r"stages.\1."),
    (r"\.(conv_dw|depthwise_conv)\.", ".dwconv."),
    (r"\.layer_norm\.", ".norm."),
    (r"\.(pwconv1|pointwise_conv1)\.", ".mlp.up."),
    (r"\.(pwconv2|pointwise_conv2)\.", ".mlp.down."),
)
_JOINED = {".attn.qkv.": ("q", "k", "v"), ".mlp.gate_up.": ("gate", "up")}


def library_of(names: Collection[str]) -> str | None:
    """Whose layout these keys are in; None if they are not a DINO backbone's."""
    return next((library for library, *keys in _MARKERS if all(k in names for k in keys)), None)


def common_names(state: dict[str, Tensor]) -> dict[str, list[str]]:
    """For each key, the weights that it holds: several where they are joined along axis 0."""
    common = {name: _rename(name) for name in state}
    sized = {common[name]: tensor.shape for name, tensor in state.items()}
    result = {}
    for name, renamed in common.items():
        # timm's packed SwiGLU has the names of a plain feed-forward, and twice the rows.
        block, is_up, _ = renamed.partition(".mlp.up.")
        up, down = (sized.get(f"{block}.mlp.{side}.weight", ()) for side in ("up", "down"))
        if is_up and len(up) == len(down) == 2 and up[0] == 2 * down[1]:
            renamed = renamed.replace(".mlp.up.", ".mlp.gate_up.")
        result[name] = _split(renamed)
    return result


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _split(name: str) -> list[str]:
    for joined, pieces in _JOINED.items():
        if joined in name:
            return [name.replace(joined, f".{joined.split('.')[1]}.{piece}.") for piece in pieces]
    return [name]
