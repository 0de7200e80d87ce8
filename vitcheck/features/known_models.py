"""Reference models that an earlier run has met, which load only if the cache lacks an answer."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel

from vitcheck.core import devices
from vitcheck.core.outputs import Outputs
from vitcheck.core.spec import ModelSpec, Precision, Recipe
from vitcheck.core.storage import file_digest
from vitcheck.data import images, probes
from vitcheck.errors import VitcheckError
from vitcheck.features.cache import LIBRARY_SOURCES, DiskCache
from vitcheck.features.store import FeatureStore
from vitcheck.models import hub
from vitcheck.models.model import Model
from vitcheck.models.network import Network
from vitcheck.results import Note

T = TypeVar("T")


class _Record(BaseModel, ser_json_inf_nan="constants"):
    recipe: Recipe
    precision: Precision
    notes: tuple[Note, ...]
    checkpoint_file: Path | None
    commits: list[hub.Lookup]
    facts: dict[str, Any]

    def holds(self) -> bool:
        """Whether the libraries are the same, and no branch on the hub has moved."""
        try:
            return all(
                version(name) == known for name, known in self.facts["libraries"].items()
            ) and all(hub.HubRevision.open(r, name).revision == c for r, name, c in self.commits)
        except (PackageNotFoundError, VitcheckError):
            return False


class _KnownModel(Model):
    def __init__(
        self, spec: ModelSpec, device: torch.device, record: _Record, load: Callable[[], Model]
    ) -> None:
        self.spec, self.device, self._load, self.original_shapes = spec, device, load, {}
        self.recipe, self.precision, self.facts = record.recipe, record.precision, record.facts
        self.note_details, self.checkpoint_file = record.notes, record.checkpoint_file
        self.render, self.most = images.render, None

    @functools.cached_property
    def network(self) -> Network:  # type: ignore[override]
        # Importing a model's library may change either setting, and these put it back.
        with devices.exact(), images.whole_files_only():
            return self._load().network

    def fact(self, name: str, find: Callable[[], T]) -> T:
        known: T = self.facts[name] if name in self.facts else super().fact(name, find)
        return known


@contextmanager
def recalled(
    spec: ModelSpec,
    device: torch.device,
    precision: Precision,
    load: Callable[[], Model],
    architecture: str | None = None,
) -> Iterator[Model]:
    """`load()`, put off for as long as the cache serves. Never use it for a model under test.

    An untrained network takes only its `architecture` from its checkpoint.
    """
    disk = DiskCache()
    if not disk.limit or (key := _key(spec, device, precision, architecture)) is None:
        yield load()
        return
    canaries, content = FeatureStore(disk), disk.read(key)
    record = _Record.model_validate_json(content) if content else None
    model: Model
    if record and record.holds() and canaries.find(f"{key} canary"):
        model, commits = _KnownModel(spec, device, record, load), record.commits
        model.canary = Outputs.from_maps(canaries.get([f"{key} canary"], device))
    else:
        with hub.lookups() as commits:
            model = load()
    notes = model.note_details
    yield model
    if key == _key(spec, device, precision, architecture):  # else a file was rewritten meanwhile
        with devices.exact(), suppress(VitcheckError, RuntimeError):
            canaries.add([f"{key} canary"], model.canary.to_maps())
            record = _Record(
                recipe=model.recipe,
                precision=model.precision,
                notes=notes,
                checkpoint_file=model.checkpoint_file,
                commits=commits,
                facts=model.facts | {"libraries": model.libraries},
            )
            disk.write(key, record.model_dump_json().encode())


def _key(
    spec: ModelSpec, device: torch.device, precision: Precision, architecture: str | None
) -> str | None:
    """All that decides what would load. None where that cannot be told without loading."""
    if spec.prefix not in LIBRARY_SOURCES or spec.module is not None or spec.adapter:
        return None
    if spec.untrained and spec.checkpoint:
        if architecture is None:
            return None
        spec = replace(spec, checkpoint=None)
    named = [text for text in (spec.target, *spec.args.values()) if isinstance(text, str)]
    paths = [spec.checkpoint, *(probes.resolve(text, spec.base) for text in named)]
    paths += map(Path, named)  # a library reads its arguments from the working folder
    try:
        files = [file_digest(path) for path in paths if path and os.path.lexists(path)]
    except OSError:  # a folder, whose weights may lie in any of its files
        return None
    if spec.checkpoint and not _is_whole(spec.checkpoint):
        return None
    own = replace(spec, name="", checks=(), base=Path(), started_from=None, required=False)
    return repr((own, architecture, files, devices.label(device), precision, _own_code()))


def _is_whole(checkpoint: Path) -> bool:
    """Not the index of some shards."""
    return checkpoint.is_file() and not checkpoint.name.endswith((".json", ".metadata"))


@functools.cache
def _own_code() -> list[str]:
    """An install from git changes under one version number."""
    return [*map(file_digest, sorted(Path(__file__).parents[1].rglob("*.py")))]
