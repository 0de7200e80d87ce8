"""Merges a PEFT adapter into a module, strictly: peft itself only warns of what does not fit."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vitcheck.errors import CheckpointError, ModelError, UnavailableError, VitcheckError, describe
from vitcheck.models.checkpoints.adapter_names import match_layers, rename_config, rename_key
from vitcheck.models.checkpoints.files import read
from vitcheck.models.checkpoints.locate import ADAPTER_CONFIG, ADAPTER_NAMES
from vitcheck.models.checkpoints.names import serves_training
from vitcheck.text import counted, listed

_PREFIX = "base_model.model."


def apply_adapter(module: nn.Module, path: Path) -> tuple[nn.Module, str]:
    """`module` with the adapter at `path` merged into its weights, and the report's note.

    Raises `UnavailableError` if the adapter is not there yet, else `ModelError`.
    """
    file = _locate(path)
    try:
        import peft
    except ImportError as error:
        raise ModelError("`adapter:` needs peft: pip install 'vitcheck[peft]'") from error

    try:
        config = peft.PeftConfig.from_pretrained(str(file.parent))
        config.peft_type = peft.PeftType(config.peft_type)
    except Exception as error:  # peft checks little, so a damaged file can raise anything
        raise CheckpointError(
            f"{file.with_name(ADAPTER_CONFIG)} is not a PEFT configuration: {describe(error)}"
        ) from error
    try:
        # peft draws initial values for the layers that it adds.
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            return _merge(module, file, config, peft)
    except VitcheckError:
        raise
    except Exception as error:
        raise CheckpointError(f"{file} could not be applied: {describe(error)}") from error


def _locate(path: Path) -> Path:
    if not path.exists() and not path.is_symlink():
        raise UnavailableError(f"The adapter {path} does not exist.")
    folder = path.parent if path.is_file() else path
    named = [path] if path.is_file() and path.name != ADAPTER_CONFIG else []
    files = named or [folder / name for name in ADAPTER_NAMES if (folder / name).is_file()]
    if not files or not (folder / ADAPTER_CONFIG).is_file():
        raise CheckpointError(
            f"{path} is not a PEFT adapter: {folder} has no "
            f"{ADAPTER_CONFIG if files else ' or '.join(ADAPTER_NAMES)}."
        )
    return files[0]


def _merge(module: nn.Module, file: Path, config: Any, peft: Any) -> tuple[nn.Module, str]:
    kind = config.peft_type.value
    if config.is_prompt_learning:
        raise CheckpointError(f"{file} is a {kind} adapter, which cannot be merged into weights.")
    config.task_type = None  # peft's tasks are all for text
    config.megatron_config = None  # it would import a module that the file names

    stored = {name.removeprefix(_PREFIX): value for name, value in read(file).tensors.items()}
    layers = match_layers(module, stored)
    rename_config(config, layers)
    state = {rename_key(name, layers): value for name, value in stored.items()}
    branches = {name.split(".")[0] for name in module.state_dict()}
    ignored = {name.split(".")[0] for name in state if serves_training(name)} - branches
    state = {name: value for name, value in state.items() if name.split(".")[0] not in ignored}
    remarks = _resize_heads(module, state)

    frozen = {name for name, weight in module.named_parameters() if not weight.requires_grad}
    model = peft.PeftModel(module, config)
    wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    _check_fit(file, state, {name.removeprefix(_PREFIX): value for name, value in wanted.items()})
    peft.set_peft_model_state_dict(model, {_PREFIX + name: value for name, value in state.items()})
    count = len(model.base_model.targeted_module_names)
    merged: nn.Module = model.eval().merge_and_unload()
    for name, weight in merged.named_parameters():
        weight.requires_grad_(name not in frozen)

    note = f"merged the {kind} adapter {file.parent.name} into {counted(count, 'layer')}"
    remarks += [f"ignored {listed(sorted(ignored), 3)}"] if ignored else []
    return merged, "; ".join([note, *remarks])


def _resize_heads(module: nn.Module, state: dict[str, Tensor]) -> list[str]:
    """An adapter that was trained for other classes brings its own classifier."""
    remarks = []
    for name, layer in list(module.named_modules()):
        weight = state.get(f"{name}.weight")
        if weight is None or not isinstance(layer, nn.Linear) or not serves_training(name):
            continue
        if weight.shape[1:] == (layer.in_features,) and len(weight) != layer.out_features:
            head = nn.Linear(layer.in_features, len(weight), bias=layer.bias is not None)
            module.set_submodule(name, head.to(layer.weight))
            remarks.append(f"its {name} has {len(weight)} classes, not {layer.out_features}")
    return remarks


def _check_fit(file: Path, state: dict[str, Tensor], wanted: dict[str, Tensor]) -> None:
    problems = {
        "match no layer of the model": [name for name in state if name not in wanted],
        "are missing from the file": [name for name in wanted if name not in state],
        "have another shape": [
            f"{name} is {tuple(state[name].shape)} in the file and {tuple(own.shape)} in the model"
            for name, own in wanted.items()
            if name in state and state[name].shape != own.shape
        ],
    }
    lines = [
        f"{len(keys)} weights {what}: {listed(keys, 3)}." for what, keys in problems.items() if keys
    ]
    if lines:
        raise CheckpointError("\n".join([f"The adapter {file} does not fit the model.", *lines]))
