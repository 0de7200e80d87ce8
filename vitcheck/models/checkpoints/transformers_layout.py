"""Renames the hub's layout into a transformers model's own, as `from_pretrained` does."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key

from vitcheck.errors import CheckpointError, describe
from vitcheck.models.checkpoints.parts import Convert


def converter(model: Any) -> Convert:
    """The `convert` of `load_into` for a `PreTrainedModel`. Unknown keys pass through."""
    transforms = get_model_conversion_mapping(model)
    own = set(model.state_dict())

    def convert(state: dict[str, Tensor]) -> dict[str, Tensor]:
        fresh = deepcopy(transforms)  # a transform remembers the keys that it has seen
        converters = [each for each in fresh if isinstance(each, WeightConverter)]
        renamings = [each for each in fresh if not isinstance(each, WeightConverter)]
        by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}

        result: dict[str, Tensor] = {}
        pending: dict[str, Any] = {}
        for key in sorted(state, key=dot_natural_key):
            name, pattern = rename_source_key(key, renamings, converters)
            if name not in own and key in own:
                name, pattern = key, None
            if name not in own and f"{model.base_model_prefix}.{name}" in own:
                name = f"{model.base_model_prefix}.{name}"
            if pattern is None:
                # Two keys that land on one name stay apart, so the second shows up as extra.
                result[key if name in result else name] = state[key]
            else:
                if name not in pending:
                    pending[name] = deepcopy(by_pattern[pattern])
                pending[name].add_tensor(name, key, pattern, state[key])

        for name, transform in pending.items():
            try:
                made = transform.convert(name, model=model, config=model.config)
            except (RuntimeError, ValueError, IndexError, KeyError) as error:
                raise CheckpointError(
                    f"The checkpoint's tensors for {name} cannot be brought into the model's "
                    f"layout: {describe(error)}"
                ) from error
            result |= {k: v[0] if isinstance(v, list) else v for k, v in made.items()}
        return result

    return convert


def hub_names(model: Any, layers: Iterable[str]) -> dict[str, str]:
    """What the hub's files call each of the model's layers."""
    reverse = [
        each.reverse_transform()
        for each in reversed(get_model_conversion_mapping(model))
        if not isinstance(each, WeightConverter)
    ]
    return {
        name: rename_source_key(f"{name}.weight", reverse, [])[0].removesuffix(".weight")
        for name in layers
    }
