"""Finding the images that a file names, as they were typed, perhaps on another machine."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from vitcheck.data import probes
from vitcheck.data.datasets import files
from vitcheck.data.datasets.sample import Split
from vitcheck.errors import ImageError
from vitcheck.files import names

_SERVED = re.compile(r"://|\?d=|\bupload[\\/]|\b[0-9a-f]{8}(-|__)")
"""An address, or a path of Label Studio's. Its folders are the server's, and say nothing here."""
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_DOWNLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}__")


class ImageFinder:
    def __init__(self, root: Path, images: Mapping[Path, Path] | None = None) -> None:
        """`images` saves listing those below `root`."""
        self.root, self._given = root, images

    @classmethod
    def around(cls, file: Path) -> ImageFinder:
        """For the images below a label file's folder, or beside its `annotations/`."""
        apart = file.parent.name.casefold() == "annotations"
        return cls(file.parent.parent if apart else file.parent)

    @functools.cached_property
    def images(self) -> Mapping[Path, Path]:
        return files.images_in(self.root) if self._given is None else self._given

    @functools.cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], Path]]]:
        found = defaultdict(list)
        for path, name in self.images.items():
            *parents, last = _parts(name.as_posix())
            for spelling in (last, last.rpartition(".")[0]):
                found[spelling].append((tuple(parents), path))
        return found

    @functools.cached_property
    def _by_upload_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.images:
            found[_as_uploaded(path.name)].append(path)
        return found

    def exact(self, name: str) -> list[Path]:
        if not files.is_image_name(name):
            return []
        path = probes.resolve(name.strip(), self.root)
        return [path] if os.path.isfile(path) else []  # noqa: PTH113 (it raises on a long name)

    def matches(self, name: str) -> list[Path]:
        """The files whose path ends as `name` does, or is its end. It may lack the extension."""
        found = self.exact(name) or self._ending_as(name)
        if found or not _SERVED.search(name):
            return found
        path = unquote(name.partition("?d=")[2] or name.partition("?")[0])
        last = _as_uploaded(re.split(r"[\\/]", path)[-1])
        return (
            self._ending_as(path)
            or self._by_upload_name.get(last)
            or self._by_upload_name.get(_UPLOAD_PREFIX.sub("", last), [])
        )

    def one(self, name: str, split: Split | None, where: object) -> Path | None:
        """Of several that match, the one in a folder of that split."""
        found = self.matches(name)
        if len(found) > 1:
            own = [p for p in found if split in map(files.split_in, self.images[p].parent.parts)]
            if len(own) != 1 or not split:
                raise ImageError(f"{where}: {name} could be {found[0]} or {found[1]}")
            return own[0]
        return found[0] if found else None

    def name_of(self, image: Path) -> str:
        return files.from_root(image, self.root).as_posix()

    def _ending_as(self, name: str) -> list[Path]:
        *typed, last = _parts(name) or [""]
        shared: dict[int, list[Path]] = defaultdict(list)
        for parents, path in self._by_name.get(last, ()):
            if all(a == b for a, b in zip(reversed(typed), reversed(parents), strict=False)):
                shared[min(len(typed), len(parents))].append(path)
        return shared[max(shared)] if shared else []


def _parts(name: str) -> list[str]:
    parts = re.split(r"[\\/]", names.normal(name).strip().casefold())
    return [part for part in parts if part not in ("", ".", "..")]


def _as_uploaded(name: str) -> str:
    """Label Studio stores `my photo (1).jpg` as `my_photo_1.jpg`, after a prefix."""
    plain = re.sub(r"[^-\w.]", "", names.normal(name).strip().casefold().replace(" ", "_"))
    return _DOWNLOAD_PREFIX.sub("", plain)
