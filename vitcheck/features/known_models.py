"""Reference models that an earlier run has met, which load only if the cache lacks an answer."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import BaseModel

from vitcheck.data import images, probes
from vitcheck.errors import ModelError, VitcheckError
from vitcheck.features.cache import LIBRARY_SOURCES, DiskCache
from vitcheck.features.store import FeatureStore
from vitcheck.files.storage import file_digest
from vitcheck.inference import devices
from vitcheck.inference.outputs import Outputs
from vitcheck.models import hub
from vitcheck.models.checkpoints.locate import is_index
from vitcheck.models.model import Model
from vitcheck.models.network import Network
from vitcheck.results import Note
from vitcheck.spec import ModelSpec, Precision, Recipe

T = TypeVar("T")
_LIBRARIES = (
    "lightly-train",
    "pillow",
    "rfdetr",
    "timm",
    "torch",
    "torchvision",
    "transformers",
    "ultralytics",
)


class _Record(BaseModel, ser_json_inf_nan="constants"):
    recipe: Recipe
    precision: Precision
    notes: tuple[Note, ...]
    checkpoint_file: Path | None
    commits: list[hub.Lookup]
    facts: dict[str, Any]

    def is_current(self) -> bool:
        """Whether no branch on the hub has moved."""
        try:
            return all(hub.HubRevision.open(r, name).revision == c for r, name, c in self.commits)
        except VitcheckError:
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
            loaded = self._load()
        if self.facts.get("parts", loaded.parts) != loaded.parts:
            self.facts.clear()  # so the next run loads it
            raise ModelError("its weights are not those that the cache knew; run this again")
        return loaded.network

    def fact(self, name: str, find: Callable[[], T]) -> T:
        known: T = self.facts[name] if name in self.facts else super().fact(name, find)
        return known


@contextmanager
def recalled(
    spec: ModelSpec,
    device: torch.device,
    precision: Precision,
    load: Callable[[], Model],
    twin: str | None = None,
) -> Iterator[Model]:
    """`load()`, put off for as long as the cache serves. Never use it for a model under test.

    For an untrained network, `twin` is the `untrained.identity` of the checkpoint that it names.
    """
    disk = DiskCache()
    if not disk.limit or (key := _key(spec, device, precision, twin)) is None:
        yield load()
        return
    canaries, content = FeatureStore(disk), disk.read(key)
    record = _Record.model_validate_json(content) if content else None
    model: Model
    if (
        record
        and "parts" in record.facts
        and record.is_current()
        and canaries.find(f"{key} canary")
    ):
        model, commits = _KnownModel(spec, device, record, load), record.commits
        model.canary = Outputs.from_maps(canaries.get([f"{key} canary"], device))
    else:
        with hub.lookups() as commits:
            model = load()
    notes = model.note_details
    yield model
    if key == _key(spec, device, precision, twin):  # else a file was rewritten meanwhile
        with devices.exact(), suppress(VitcheckError, RuntimeError, ValueError):
            canaries.add([f"{key} canary"], model.canary.to_maps())
            record = _Record(
                recipe=model.recipe,
                precision=model.precision,
                notes=notes,
                checkpoint_file=model.checkpoint_file,
                commits=commits,
                facts=model.facts,
            )
            disk.write(key, record.model_dump_json().encode())


def _key(
    spec: ModelSpec, device: torch.device, precision: Precision, twin: str | None
) -> str | None:
    """All that decides what would load. None where that cannot be told without loading."""
    if spec.prefix not in LIBRARY_SOURCES or spec.module is not None or spec.adapter:
        return None
    if (libraries := _libraries()) is None:
        return None
    if spec.untrained and spec.checkpoint:
        if twin is None:
            return None
        spec = replace(spec, checkpoint=None)
    if spec.checkpoint and (is_index(spec.checkpoint) or not spec.checkpoint.is_file()):
        return None
    named = [text for text in (spec.target, *spec.args.values()) if isinstance(text, str)]
    paths = [spec.checkpoint, *(probes.resolve(text, spec.base) for text in named)]
    paths += (Path.cwd() / text for text in named)  # where a library reads its arguments from
    try:
        files = [
            file_digest(path) for path in dict.fromkeys(paths) if path and os.path.lexists(path)
        ]
    except OSError:  # a folder, whose weights may lie in any of its files
        return None
    own = replace(spec, name="", checks=(), base=Path(), started_from=None, required=False)
    return repr((own, twin, files, devices.label(device), precision, libraries, own_code()))


@functools.cache
def _libraries() -> list[tuple[str, str]] | None:
    """Each one's version and any commit. None if one is editable, since its code may change."""
    installed = (each for name in _LIBRARIES for each in distributions(name=name))
    found = [(each.version, each.read_text("direct_url.json") or "{}") for each in installed]
    editable = (json.loads(origin).get("dir_info", {}).get("editable") for _, origin in found)
    return None if any(editable) else found


@functools.cache
def own_code() -> list[str]:
    """An install from git changes under one version number."""
    return [version("vitcheck"), *map(file_digest, sorted(Path(__file__).parents[1].rglob("*.py")))]
