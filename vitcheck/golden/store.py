"""Reading one model's goldens, and changing them all at once."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeAlias

import safetensors.numpy
from numpy.typing import NDArray

from vitcheck.errors import GoldenError
from vitcheck.files import storage
from vitcheck.files.names import CONTENT_NAMED, file_name
from vitcheck.golden import manifest
from vitcheck.golden.manifest import GoldenEntry, Manifest, RecordingConditions
from vitcheck.spec import Suite

log = logging.getLogger(__name__)

Arrays: TypeAlias = dict[str, NDArray[Any]]
Key: TypeAlias = tuple[str, str]
"""A check and an image id."""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


class GoldenStore:
    """One model's goldens. Changes are staged in memory until `commit`."""

    def __init__(self, suite: Suite, model: str) -> None:
        self.suite, self.model = suite.name, model
        self.folder = suite.golden / file_name(model)
        self.manifest = Manifest()
        self.staged: dict[Key, GoldenEntry] = {}
        self.renamed: dict[Key, Key] = {}
        """For a staged entry, the one that it replaces under the image's former id."""
        self._by_content: tuple[Manifest, dict[tuple[str, str | None], str]] | None = None
        self._origins: dict[str, RecordingConditions] = {}
        self._files: dict[str, bytes] = {}

    def load(self, *, discard_damaged: bool = False) -> GoldenStore:
        log.info("%s: reading goldens from %s", self.model, self.folder)
        try:
            self.manifest = manifest.read(self.folder / manifest.NAME)
        except GoldenError as error:
            if not discard_damaged or isinstance(error, manifest.ForeignManifestError):
                raise
        return self

    def entry(self, check: str, image: str) -> GoldenEntry | None:
        return self.manifest.checks.get(check, {}).get(image)

    def recorded_as(self, check: str, image: str, digest: str) -> str:
        """The id under which a file's entry is kept: its own, unless the file was renamed."""
        if (own := self.entry(check, image)) and own.image_sha256 == digest:
            return image
        if self._by_content is None or self._by_content[0] is not self.manifest:
            entries = self.manifest.entries().items()
            self._by_content = self.manifest, {(k[0], e.image_sha256): k[1] for k, e in entries}
        return self._by_content[1].get((check, digest), image)

    def origin(self, entry: GoldenEntry) -> RecordingConditions:
        return self.manifest.origins[entry.origin]

    def has_origin(self, entry: GoldenEntry) -> bool:
        return entry.origin in self.manifest.origins

    def content(self, name: str) -> bytes:
        """A file's bytes, verified against the digest in its name."""
        path = self.folder / name
        content = manifest.content_of(path)
        if _digest(content) != name.split(".")[-2]:
            raise GoldenError(f"the golden {path} is truncated or corrupt. {manifest.CURE}")
        return content

    def arrays(self, name: str) -> Arrays:
        return safetensors.numpy.load(self.content(name))

    def add_file(self, stem: str, content: bytes | Arrays) -> str:
        """Hold a PNG or arrays for an entry that is about to be staged; gives the file's name."""
        suffix = "png" if isinstance(content, bytes) else "safetensors"
        if not isinstance(content, bytes):
            content = safetensors.numpy.save(
                {name: array.copy() for name, array in content.items()}
            )
        name = f"{stem.lower()}.{_digest(content)}.{suffix}"
        self._files[name] = content
        return name

    def stage(
        self, check: str, image: str, entry: GoldenEntry, origin: RecordingConditions
    ) -> None:
        self._origins[entry.origin] = origin
        self.staged[check, image] = entry

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One recorder at a time, and however it ends, no file is left that nothing names.

        The lock lives in the cache, to stay out of the user's git.
        """
        from filelock import FileLock

        path = storage.lock_file(self.folder)
        with ExitStack() as held:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(path, is_singleton=True))
            except OSError as error:
                raise GoldenError(
                    f"cannot lock {path}: {error.strerror}. Set VITCHECK_CACHE to a folder that "
                    "can be written."
                ) from error
            held.callback(self._tidy)
            yield

    def commit(self, *, remove: Collection[Key] = ()) -> None:
        """Write the staged entries. New files come first; replacing the manifest switches all."""
        with self.locked():
            # It may have changed since it was read. Only new goldens may replace a damaged one.
            new = self._merged(self.load(discard_damaged=bool(self.staged)).manifest, remove)
            try:
                self._write(new)
            except OSError as error:
                raise GoldenError(
                    f"cannot write to {self.folder}: {error.strerror}. "
                    "The goldens are as they were."
                ) from error
        self.manifest, self.staged, self._files = new, {}, {}

    def _write(self, new: Manifest) -> None:
        if not new.checks:
            (self.folder / manifest.NAME).unlink(missing_ok=True)
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        names = sorted(new.files() & self._files.keys())
        storage.write_each_whole({self.folder / name: self._files[name] for name in names})
        storage.write_whole(self.folder / manifest.NAME, new.encode())

    def _merged(self, old: Manifest, remove: Collection[Key]) -> Manifest:
        remove = {*remove, *(self.renamed[key] for key in self.staged if key in self.renamed)}
        entries = {
            key: entry for key, entry in old.entries().items() if key not in remove
        } | self.staged
        checks: dict[str, dict[str, GoldenEntry]] = {}
        for check, image in sorted(entries):
            checks.setdefault(check, {})[image] = entries[check, image]
        known = old.origins | self._origins
        used = {entry.origin for entry in entries.values()}
        latest = next((known[entry.origin] for entry in self.staged.values()), None)
        return Manifest(
            # No suite may prune a folder that several of them write.
            suite=self.suite if old.suite == self.suite or entries == self.staged else "",
            model=self.model,
            outputs=sorted(latest.outputs) if latest else old.outputs,
            origins={key: known[key] for key in sorted(used & known.keys())},
            checks=checks,
        )

    def _tidy(self) -> None:
        """Remove our own files that the manifest on disk does not name.

        Leftovers do no harm, so a failure here is none. Beside a damaged manifest all files stay:
        it may yet be mended.
        """
        with suppress(OSError, GoldenError):
            named = manifest.read(self.folder / manifest.NAME).files()
            for path in self.folder.iterdir():
                ours = CONTENT_NAMED.fullmatch(path.name) or path.match(f"*{storage.PARTIAL_GLOB}")
                if ours and path.name not in named:
                    path.unlink()
            self.folder.rmdir()  # only if that left it empty
