"""Recognises files that hold only part of a model: one rank's shard, or an adapter."""

from __future__ import annotations

import re
from pathlib import Path

from vitcheck.models.checkpoints.files import CheckpointContents
from vitcheck.models.checkpoints.locate import ADAPTER_NAMES
from vitcheck.models.checkpoints.matching import WeightMatch
from vitcheck.models.checkpoints.unpickle import ShardPlaceholder

_DEEPSPEED_STATE = re.compile(r"fp32_flat_groups|single_partition_of_fp32_groups")
_DEEPSPEED = (
    "Consolidate it with the script that DeepSpeed saves beside its checkpoints, "
    "`python zero_to_fp32.py CHECKPOINT_FOLDER OUTPUT_FOLDER`, and name the output."
)
_FSDP = (
    "Consolidate it in the training job: save get_model_state_dict(model, "
    "options=StateDictOptions(full_state_dict=True)), or save with torch.distributed.checkpoint "
    "and name that folder."
)
_DINOV2 = "DINOv2's trainer also writes whole weights, to eval/<iteration>/teacher_checkpoint.pth."


def explain_partial(file: Path, contents: CheckpointContents, match: WeightMatch) -> str | None:
    """Why a file does not fit, if it is of either kind."""
    names = contents.tensors.keys()
    has_lora = any(re.search(r"\.lora_(embedding_)?[AB]\b", name) for name in names)
    if has_lora and file.name not in ADAPTER_NAMES and any(".base_layer." in n for n in names):
        return (
            f"{file} holds a model with a PEFT adapter that is not merged. Save the state dict "
            "of model.merge_and_unload(), or use model.save_pretrained and name that folder "
            "with `adapter:`."
        )
    if has_lora or file.name in ADAPTER_NAMES:
        return (
            f"{file} is a PEFT adapter, not a whole model. Name the folder from its "
            "save_pretrained with `adapter:` in place of `checkpoint:`."
        )

    shard = f"{file} is one rank's part of a sharded run, not the whole model."
    tensors = contents.tensors.values()
    flattened = any("flat_param" in name for name in names)
    sharded = flattened or any(isinstance(tensor, ShardPlaceholder) for tensor in tensors)
    deepspeed = any(map(_DEEPSPEED_STATE.search, names))
    emptied = 2 * sum(not tensor.numel() for tensor in tensors) > len(tensors)
    if not (sharded or emptied or _is_cut(match) or deepspeed):
        return None
    if re.search(r"\.rank_\d+\.pth$", file.name):
        return f"{shard} {_FSDP} {_DINOV2}"
    if re.search(r"(zero_pp|mp)_rank_", file.name) or deepspeed:
        return f"{shard} {_DEEPSPEED}"
    if emptied and not sharded:
        return f"{shard} From DeepSpeed ZeRO-3: {_DEEPSPEED} From FSDP: {_FSDP}"
    return f"{shard} {_FSDP}"


def _is_cut(match: WeightMatch) -> bool:
    """Most weights are flattened or lack rows. A narrower network would lack columns too."""
    shapes = match.misshapen.values()
    return (
        len(shapes) > len(match.found)
        and any(len(ours) > 1 for _, ours in shapes)
        and all(
            len(theirs) == 1 or (theirs[1:] == ours[1:] and theirs < ours)
            for theirs, ours in shapes
        )
    )
