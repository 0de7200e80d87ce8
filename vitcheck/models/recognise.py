"""Finds the source of a bare path, where the file or folder says what it is."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from vitcheck.models.checkpoints.files import read
from vitcheck.models.checkpoints.lightly_folder import EXPORT
from vitcheck.models.checkpoints.locate import PRETRAINED_NAMES, locate
from vitcheck.models.sources._lightly_fine_tuned import why_not
from vitcheck.models.sources._ultralytics_export import runtime_of
from vitcheck.models.sources.lightly import FINE_TUNED

Entry = dict[str, Any]


def entry_of(path: Path) -> Entry | None:
    """A suite's keys for the model at `path`. Nothing in the file is run."""
    if not path.exists():
        return None
    return next(filter(None, (recognise(path) for recognise in _RECOGNISERS)), None)


def _by_name(path: Path) -> Entry | None:
    if runtime_of(path.name):
        return {"source": f"ultralytics:{path}"}
    if path.is_file() and path.suffix.lower() == ".onnx":
        return {"source": f"onnx:{path}"}
    # transformers' files are JSON too, and stand for no detector.
    if path.suffix.lower() == ".json" and not path.name.endswith((".index.json", "config.json")):
        return {"source": f"predictions:{path}"}
    return None


def _transformers(path: Path) -> Entry | None:
    config = path / "config.json"
    if config.is_file() and any((path / name).is_file() for name in PRETRAINED_NAMES):
        # timm's folders have the same two files.
        return (
            {"source": f"hf:{path.absolute()}"} if b'"model_type"' in config.read_bytes() else None
        )
    return None


def _ultralytics(path: Path) -> Entry | None:
    """A model, its run's folder, or that run's `weights`."""
    places = path, path / "weights" / "best.pt", path / "best.pt"
    file = next((place for place in places if place.is_file() and place.suffix == ".pt"), None)
    model = file and read(file).model
    if model and model.kind.startswith("ultralytics."):
        return {"source": f"ultralytics:{file}"}
    return None


def _lightly(path: Path) -> Entry | None:
    """A model that lightly-train fine-tuned, or its run's folder."""
    is_run = any((path / name).is_file() for name in (EXPORT, "checkpoints/last.ckpt"))
    if not (is_run or (path.is_file() and path.suffix in (".pt", ".ckpt"))):
        return None
    if why_not(read(locate(path))):
        return None
    return {"source": f"lightly:{FINE_TUNED}", "checkpoint": str(path)}


_RECOGNISERS: tuple[Callable[[Path], Entry | None], ...] = (
    _by_name,
    _transformers,
    _ultralytics,
    _lightly,
)
