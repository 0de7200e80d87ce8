"""Translates the layer names that an adapter was trained with into the module's own.

An adapter from transformers 4 has the hub's names, some of which transformers 5 changes. One
that was trained on a classifier has a prefix that the backbone lacks, or the reverse.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from torch import nn


def match_layers(module: nn.Module, keys: Collection[str]) -> dict[str, str]:
    """The adapter's name for a layer -> the module's, in the spelling that suits most `keys`."""
    own = {name: name for name, _ in module.named_modules() if name}
    prefix = getattr(module, "base_model_prefix", None)
    if prefix is None:
        return own
    from vitcheck.models.checkpoints.transformers_layout import hub_names

    spellings = [own, {hub: name for name, hub in hub_names(module, own).items()}]
    for layers in list(spellings):
        spellings.append({f"{prefix}.{theirs}": ours for theirs, ours in layers.items()})
        spellings.append({key.removeprefix(f"{prefix}."): ours for key, ours in layers.items()})
    weighted = {name.rpartition(".")[0] for name in module.state_dict()}
    return max(
        spellings, key=lambda layers: sum(layers.get(_layer(k, layers)) in weighted for k in keys)
    )


def rename_key(key: str, layers: dict[str, str]) -> str:
    layer = _layer(key, layers)
    return layers.get(layer, "") + key.removeprefix(layer)


def _layer(key: str, layers: dict[str, str]) -> str:
    """The innermost layer that a key lies in."""
    while key and key not in layers:
        key = key.rpartition(".")[0]
    return key


def rename_config(config: Any, layers: dict[str, str]) -> None:
    """Resolve the config's patterns against the adapter's names, and list the module's."""
    from peft.tuners.tuners_utils import check_target_module_exists
    from peft.utils.other import get_pattern_key

    if all(theirs == ours for theirs, ours in layers.items()):
        return
    if config.target_modules != "all-linear":
        targets = {ours for key, ours in layers.items() if check_target_module_exists(config, key)}
        config.target_modules = targets or config.target_modules
        config.layers_to_transform = config.layers_pattern = config.exclude_modules = None
    if saved := tuple(config.modules_to_save or ()):
        config.modules_to_save = [ours for key, ours in layers.items() if key.endswith(saved)]
    for option in ("rank_pattern", "alpha_pattern"):
        if values := getattr(config, option, None):
            keys = {ours: get_pattern_key(list(values), key) for key, ours in layers.items()}
            renamed = {re.escape(ours): values[key] for ours, key in keys.items() if key in values}
            setattr(config, option, renamed)
