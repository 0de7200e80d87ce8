"""What the shards of one run must have in common, in a form that is alike on every machine."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from vitcheck.files.storage import file_digest
from vitcheck.runner.settings import Settings
from vitcheck.spec import ModelSpec, Suite

_END = 1 << 20


def of_run(suites: Sequence[Suite], settings: Settings) -> dict[str, str]:
    """A file that this machine lacks has no entry, so each shard may fetch only its own."""
    found = {
        "vitcheck's version": version("vitcheck"),
        "--precision": settings.precision,
        "--strict": str(settings.strict),
    }
    digest = functools.cache(file_digest)
    for suite in suites:
        for model in suite.models.values():
            name = f"{model.name} in {suite.name}"
            found[f"the settings of {name}"] = _short(_settings(model))
            for key, path in (("checkpoint", model.checkpoint), ("adapter", model.adapter)):
                with suppress(OSError):
                    if path:
                        content = _folder(path) if path.is_dir() else digest(path)
                        found[f"the {key} of {name}"] = _short(content)
            with suppress(OSError):
                if not any(check.problem for check in model.checks):
                    images = [[digest(p.path) for p in check.probes] for check in model.checks]
                    found[f"the images of {name}"] = _short(images)
    return found


def _settings(model: ModelSpec) -> object:
    """Without whole paths, which differ between machines."""
    limits = [(check.name, check.teacher, check.options.limits()) for check in model.checks]
    weights = model.prefix, Path(model.target).name, model.revision, model.checkpoint_key
    return weights, model.size, dict(model.preprocess), model.tolerance, limits


def _folder(folder: Path) -> list[tuple[str, int, str]]:
    """Only the ends of each file: a training run's folder may hold many gigabytes."""
    found = []
    for path in sorted(folder.rglob("*"), key=Path.as_posix):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            with path.open("rb") as file:
                ends, size = hashlib.sha256(file.read(_END)), file.seek(0, os.SEEK_END)
                file.seek(max(0, size - _END))
                ends.update(file.read())
            found.append((name.as_posix(), size, ends.hexdigest()))
    return found


def _short(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
