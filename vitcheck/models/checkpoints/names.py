"""What a key's name says: which spellings mean one weight, and what serves only training."""

from __future__ import annotations

import re
from collections.abc import Iterable

# torch.compile, FSDP and activation checkpointing wrap inner modules too. At the start of a name
# a wrapper is a prefix like any other.
_WRAPPER = re.compile(r"(?<=\.)(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_CHUNKED = re.compile(r"\bblocks\.(\d+)\.(\d+)\.(?=[a-z])")
# torchvision's published ViT files use the first names, and its modules the second.
_RESPELLED = {".mlp.linear_1.": ".mlp.0.", ".mlp.linear_2.": ".mlp.3."}

# A list of what may be dropped, not of what may not: an unknown extra weight is a mismatch.
_TRAINING = re.compile(
    r"(^|_)(heads?|classifier|pooler|projectors?|predictor|prototypes|decoder|criterion|loss"
    r"|queue|optimizers?|ema|teacher|student|momentum)(_|\d*$)"
    r"|^(fc|logit_scale|n_averaged|center|local_cls_norm)$"
)

_HEAD = re.compile(r"heads?|head_dist|fc|last_linear|classif|(\w+_)?classifier")
POSITIONS = re.compile(r"pos_embed|position_embed")


def is_head(name: str) -> bool:
    """Whether a weight or layer belongs to a network's classifier."""
    return _HEAD.fullmatch(name.split(".")[0]) is not None


def plain_names(names: Iterable[str]) -> dict[str, str]:
    """Each name, under a spelling that is the same however the network was wrapped or chunked."""
    plain = {name: _WRAPPER.sub("", name) for name in names}
    # lightly-train's wrapper of torchvision's ConvNeXt.
    plain = {name: re.sub(r"^_features\.", "features.", spelled) for name, spelled in plain.items()}
    for old, new in _RESPELLED.items():
        plain = {name: spelled.replace(old, new) for name, spelled in plain.items()}

    # DINOv2 numbers its blocks straight through their chunks. The stages of other networks,
    # whose names look the same, each count from zero.
    places = {found.groups() for name in plain.values() if (found := _CHUNKED.search(name))}
    if len({block for _, block in places}) == len(places):
        plain = {name: _CHUNKED.sub(r"blocks.\2.", spelled) for name, spelled in plain.items()}
    return plain


def serves_training(name: str) -> bool:
    """Whether dropping this weight leaves the network's features as they were."""
    return _TRAINING.search(name.split(".")[0]) is not None
