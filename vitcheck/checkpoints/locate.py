"""Finds the one file that a path stands for."""

from __future__ import annotations

from pathlib import Path

from vitcheck.errors import CheckpointError, UnavailableError

PRETRAINED_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_USUAL_NAMES = (
    "exported_models/exported_last.pt",
    "checkpoints/last.ckpt",
    "exported_last.pt",
    "last.ckpt",
    *PRETRAINED_NAMES,
)
_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".pth.tar", ".safetensors")
_LIGHTLY_TRACES = ("train.log", "checkpoints", "exported_models")


def locate(path: Path) -> Path:
    if path.is_file():
        return path
    if path.is_dir():
        return _in_folder(path)
    if path.exists():
        raise CheckpointError(f"{path} is neither a file nor a folder.")
    if path.is_symlink():
        raise CheckpointError(f"{path} is a broken link to {path.readlink()}.")
    raise UnavailableError(f"The checkpoint {path} does not exist.")


def _in_folder(folder: Path) -> Path:
    for name in _USUAL_NAMES:
        if (folder / name).is_file() or (folder / name).is_symlink():
            return locate(folder / name)

    files = [file for file in (*folder.iterdir(), *folder.glob("checkpoints/*")) if file.is_file()]
    indexes = [file for file in files if file.name.endswith(".index.json")]
    found = sorted(indexes or [file for file in files if file.name.endswith(_SUFFIXES)])
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(str(file.relative_to(folder)) for file in found[:8])
        more = ", ..." if len(found) > 8 else "."
        raise CheckpointError(f"{folder} holds {len(found)} checkpoints. Name one: {names}{more}")
    if any((folder / name).exists() for name in _LIGHTLY_TRACES):
        raise UnavailableError(f"The training run in {folder} has not written a checkpoint yet.")
    raise CheckpointError(
        f"{folder} holds no checkpoint. Name a weights file, lightly-train's output folder, "
        "or a folder from save_pretrained."
    )
