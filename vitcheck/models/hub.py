"""Files from the Hugging Face hub, with no long wait when it is out of reach."""

from __future__ import annotations

import json
import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from vitcheck.errors import ModelError, UnavailableError, describe
from vitcheck.models.checkpoints.locate import PRETRAINED_NAMES

log = logging.getLogger(__name__)

CACHED_TIMEOUT = 3
"""Seconds to wait for the hub's answer where the cache could serve instead."""
RETRY_AFTER = 300
"""Seconds for which a hub that gave no answer is not asked again about what is cached."""

_CONFIG = "config.json"
_unanswered_at: dict[str, float] = {}

Lookup = tuple[str, str | None, str]
"""A repository, the revision that was asked for, and its commit."""
_listeners: list[list[Lookup]] = []


@contextmanager
def lookups() -> Iterator[list[Lookup]]:
    """Yields a list that receives each revision that is opened meanwhile."""
    seen: list[Lookup] = []
    _listeners.append(seen)
    try:
        yield seen
    finally:
        _listeners.pop()


@dataclass(frozen=True)
class HubRevision:
    """One revision of a repository. Whatever is cached of a commit costs no request."""

    repo: str
    revision: str

    @classmethod
    def open(cls, repo: str, revision: str | None) -> HubRevision:
        """The commit that `revision` names. A branch may have moved, so the hub is asked first."""
        found = cls._find(repo, revision)
        for seen in _listeners:
            if (lookup := (repo, revision, found.revision)) not in seen:
                seen.append(lookup)
        return found

    @classmethod
    def _find(cls, repo: str, revision: str | None) -> HubRevision:
        wanted = cls(repo, revision or "main")
        try:
            # timm's own downloads leave the weights in the cache without their config.
            cached = next(filter(None, map(wanted.cached, (_CONFIG, *PRETRAINED_NAMES))), None)
        except errors.HFValidationError as error:
            raise ModelError(f"{repo!r} is not the name of a repository: {error}") from error
        if cached and (wanted.pinned or not wanted._has_moved(cached.parent.name)):
            return cls(repo, cached.parent.name)
        # By the revision's name, so that the cache learns its commit.
        if not (config := wanted.fetch(_CONFIG)):
            raise ModelError(f"{repo} has no {_CONFIG} at {wanted.revision}")
        return cls(repo, config.parent.name)

    @property
    def pinned(self) -> bool:
        return bool(re.fullmatch(r"[0-9a-f]{40}", self.revision))

    def cached(self, name: str) -> Path | None:
        found = hub.try_to_load_from_cache(self.repo, name, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def fetch(self, name: str) -> Path | None:
        """The local copy of a file; None if the repository has no such file."""
        known = hub.try_to_load_from_cache(self.repo, name, revision=self.revision)
        if known is not None and self.pinned:
            return self.cached(name)
        try:
            # The download would try a dead connection again for minutes. A refusal it handles well.
            with suppress(errors.HfHubHTTPError):
                self._commit(name, hub.constants.HF_HUB_ETAG_TIMEOUT)
            return Path(hub.hf_hub_download(self.repo, name, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.RevisionNotFoundError as error:
            raise ModelError(f"the hub has no revision {self.revision} of {self.repo}") from error
        except Exception as error:  # refusals, and every failure of the HTTP client
            raise UnavailableError(
                f"{name} of {self.repo} is not cached and could not be downloaded "
                f"({describe(error)[:160]}). Check the name and the connection; for a gated model, "
                "accept its licence and run `hf auth login`."
            ) from error

    def weights(self) -> Path:
        """Fetch the weights, with any shards, and give their main file."""
        for name in sorted(PRETRAINED_NAMES, key=lambda name: self.cached(name) is None):
            if path := self.fetch(name):
                if path.suffix == ".json":
                    for shard in set(json.loads(path.read_bytes())["weight_map"].values()):
                        self.fetch(shard)
                log.info("the weights of %s are in %s", self.repo, path)
                return path
        raise ModelError(f"{self.repo} holds no PyTorch weights")

    def _commit(self, name: str, timeout: float) -> str | None:
        url = hub.hf_hub_url(self.repo, name, revision=self.revision)
        return hub.get_hf_file_metadata(url, timeout=timeout).commit_hash

    def _has_moved(self, commit: str) -> bool:
        """False also where the hub does not say."""
        endpoint = hub.constants.ENDPOINT
        if time.monotonic() - _unanswered_at.get(endpoint, -math.inf) < RETRY_AFTER:
            return False
        try:
            return self._commit(_CONFIG, CACHED_TIMEOUT) not in (commit, None)
        except errors.HfHubHTTPError:
            return False
        except Exception:  # every failure of the HTTP client
            _unanswered_at[endpoint] = time.monotonic()
            return False
