"""Finds the one file, or distributed-checkpoint folder, that a path stands for."""

from __future__ import annotations

from pathlib import Path

from vitcheck.errors import CheckpointError, UnavailableError
from vitcheck.models.checkpoints.distributed import METADATA, is_metadata, metadata_files
from vitcheck.models.checkpoints.lightly_folder import EXPORT, run_files
from vitcheck.models.checkpoints.lightly_log import read_log
from vitcheck.text import listed

PRETRAINED_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
_USUAL_NAMES = (
    EXPORT,
    "checkpoints/last.ckpt",
    "exported_last.pt",
    "last.ckpt",
    *PRETRAINED_NAMES,
    *ADAPTER_NAMES,
)
_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".pth.tar", ".safetensors")
_LIGHTLY_TRACES = ("train.log", "checkpoints", "exported_models")


def locate(path: Path) -> Path:
    if path.is_file():
        if path.suffix == ".distcp":
            raise CheckpointError(
                f"{path} is one rank's part of a sharded run, not the whole model. Name the "
                f"folder that holds {METADATA} and every rank's file; vitcheck consolidates them."
            )
        return path.parent if is_metadata(path) else path
    if path.is_dir():
        return _in_folder(path)
    if path.exists():
        raise CheckpointError(f"{path} is neither a file nor a folder.")
    if path.is_symlink():
        raise CheckpointError(f"{path} is a broken link to {path.readlink()}.")
    raise UnavailableError(f"The checkpoint {path} does not exist.")


def is_index(file: Path) -> bool:
    """It only lists shards, which lie beside it."""
    return file.name.endswith((".json", METADATA))


def _in_folder(folder: Path) -> Path:
    log = read_log(folder)
    if log and log.since and not log.exported(Path(EXPORT).name):  # the usual ones are stale
        if current := run_files(folder, log).current:
            return current[-1]
        raise UnavailableError(f"The training run in {folder} has not written a checkpoint yet.")
    for name in _USUAL_NAMES:
        if (folder / name).is_file() or (folder / name).is_symlink():
            return locate(folder / name)

    if metadata_files(folder):
        return folder
    if any(folder.glob("*.distcp")):
        raise CheckpointError(
            f"{folder} is a distributed checkpoint without its {METADATA} file. Saving has not "
            "finished, or the copy left out hidden files."
        )

    files = [file for file in (*folder.iterdir(), *folder.glob("checkpoints/*")) if file.is_file()]
    indexes = [file for file in files if file.name.endswith(".index.json")]
    found = sorted(indexes or [file for file in files if file.name.endswith(_SUFFIXES)])
    # DINOv3's trainer writes ckpt/<iteration>/.
    nested = (*folder.glob(f"*/*{METADATA}"), *folder.glob(f"ckpt/*/*{METADATA}"))
    found = found or sorted({file.parent for file in nested if is_metadata(file)})
    if len(found) == 1:
        return found[0]
    if found:
        names = listed((str(file.relative_to(folder)) for file in found), 8)
        raise CheckpointError(f"{folder} holds {len(found)} checkpoints. Name one: {names}.")
    if any((folder / name).exists() for name in _LIGHTLY_TRACES):
        raise UnavailableError(f"The training run in {folder} has not written a checkpoint yet.")
    raise CheckpointError(
        f"{folder} holds no checkpoint. Name a weights file, lightly-train's output folder, "
        "a folder from save_pretrained, or one from torch.distributed.checkpoint."
    )
