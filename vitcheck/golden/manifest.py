"""The manifest's format."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
)

from vitcheck.errors import GoldenError
from vitcheck.files import names
from vitcheck.files.storage import LFS_POINTER
from vitcheck.spec import Precision, Recipe

FORMAT = 1
NAME = names.MANIFEST
ALL_IMAGES = ""
"""The image id under which a check over all images keeps its entry. No real id is empty."""
CURE = "Restore it from git, or run `vitcheck record --force` on a model that you trust."

FileName = Annotated[str, Field(pattern=f"^{names.CONTENT_NAMED.pattern}$")]


class ForeignManifestError(GoldenError):
    """A newer vitcheck or another program wrote it, so even `--force` leaves it alone."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class RecordingConditions(_Record):
    """The conditions of one recording. A filtered `record` leaves a manifest with several."""

    source: str
    revision: str | None
    weights_sha256: str
    weight_parts: dict[str, str]
    preprocessing: Recipe
    libraries: dict[str, str]
    device: str
    precision: Precision
    outputs: dict[str, list[int]]
    canary: FileName | None = None

    @field_serializer("preprocessing")
    def _without_unset(self, recipe: Recipe) -> dict[str, Any]:
        """A setting that a golden does not use must not change its bytes or its key."""
        return {
            key: value for key, value in dataclasses.asdict(recipe).items() if value is not None
        }

    @property
    def key(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]


class GoldenEntry(_Record):
    """What one check keeps for one image."""

    origin: str
    image_sha256: str | None = None
    pixels_sha256: str | None = None
    data: dict[str, Any] = {}
    files: dict[str, FileName] = {}


class Manifest(_Record):
    format: Annotated[int, Field(ge=1)] = FORMAT
    suite: str = ""
    model: str = ""
    outputs: list[str] = []
    """What the model gave when last recorded, so that a plan needs no torch."""
    origins: dict[str, RecordingConditions] = {}
    checks: dict[str, dict[str, GoldenEntry]] = {}
    """After a git merge, an entry may name an origin that the other branch removed."""

    @property
    def kinds(self) -> list[str]:
        """The model's `Outputs.kinds`, as far as they are recorded."""
        return [*self.outputs, "outputs"] if "outputs" in self.checks else self.outputs

    def entries(self) -> dict[tuple[str, str], GoldenEntry]:
        return {
            (check, image): entry
            for check, images in self.checks.items()
            for image, entry in images.items()
        }

    def files(self) -> set[str]:
        named = {name for entry in self.entries().values() for name in entry.files.values()}
        return named | {origin.canary for origin in self.origins.values() if origin.canary}

    def encode(self) -> bytes:
        text = json.dumps(
            self.model_dump(mode="json"), indent=1, ensure_ascii=False, allow_nan=False
        )
        return f"{text}\n".encode()


def content_of(path: Path) -> bytes:
    """The bytes of any file of a golden."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GoldenError(f"cannot read the golden {path}: {error.strerror}. {CURE}") from error
    if content.startswith(LFS_POINTER):
        raise GoldenError(f"the golden {path} is a Git LFS pointer. Run `git lfs pull`.")
    return content


def read(path: Path) -> Manifest:
    """An absent manifest is an empty one."""
    try:
        content = content_of(path)
    except GoldenError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return Manifest()
        raise
    if re.search(rb"^(<{7} |={7}\r?$|>{7} )", content, re.MULTILINE):
        raise GoldenError(
            f"the golden {path} has an unresolved merge conflict. Take one side's whole folder, "
            f"as with `git checkout HEAD -- {path.parent}`, then run `vitcheck record`."
        )
    try:
        data = json.loads(content, parse_constant=int)  # which refuses NaN and Infinity
        if (
            data
            and isinstance(data, dict | list)
            and not re.search(rb'"(format|origins)"', content)
        ):
            raise ForeignManifestError(
                f"{path} is not a manifest that vitcheck wrote. Give the suite another `golden:`."
            )
        if data["format"] > FORMAT:
            raise ForeignManifestError(
                f"the golden {path} has format {data['format']}, and this vitcheck reads up to "
                f"{FORMAT}. Upgrade vitcheck."
            )
        return Manifest.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        why = ": ".join(filter(None, (".".join(map(str, first["loc"])), first["msg"])))
        raise GoldenError(f"the golden {path} is corrupt ({why}). {CURE}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise GoldenError(f"the golden {path} is truncated or corrupt. {CURE}") from error
