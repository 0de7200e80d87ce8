"""Files from the Hugging Face hub, with no long wait when it is out of reach."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from vitcheck.errors import ModelError, UnavailableError, describe

PATIENCE = 5
"""Seconds to wait for the hub's first answer before the cache is used alone."""


@dataclass(frozen=True)
class Snapshot:
    """One revision of a repository. Whatever is cached already costs no request."""

    repo: str
    revision: str

    @classmethod
    def open(cls, repo: str, revision: str | None) -> Snapshot:
        wanted = cls(repo, revision or "main")
        if not (re.fullmatch(r"[0-9a-f]{40}", wanted.revision) and wanted.cached("config.json")):
            # A branch may have moved, so it is looked up whenever the hub answers.
            try:
                url = hub.hf_hub_url(repo, "config.json", revision=wanted.revision)
                commit = hub.get_hf_file_metadata(url, timeout=PATIENCE).commit_hash
            except (errors.RevisionNotFoundError, errors.HFValidationError) as error:
                raise ModelError(
                    f"the hub has no {repo} at {wanted.revision}: {describe(error)}"
                ) from error
            except Exception as error:  # refusals, and every failure of the HTTP client
                if not (config := wanted.cached("config.json")):
                    raise wanted._out_of_reach(error) from error
                commit = config.parent.name
            else:
                wanted.fetch("config.json")  # by name, so that the cache learns the branch's commit
            return cls(repo, commit or wanted.revision)
        return wanted

    def cached(self, name: str) -> Path | None:
        found = hub.try_to_load_from_cache(self.repo, name, revision=self.revision)
        return Path(found) if isinstance(found, str) else None

    def fetch(self, name: str) -> Path | None:
        """The local copy of a file; None if the repository has no such file."""
        known = hub.try_to_load_from_cache(self.repo, name, revision=self.revision)
        if known is not None and re.fullmatch(r"[0-9a-f]{40}", self.revision):
            return self.cached(name)
        try:
            return Path(hub.hf_hub_download(self.repo, name, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            raise self._out_of_reach(error) from error

    def weights(self) -> Path:
        """Fetch the weights, with any shards, and give their main file."""
        names = [
            f"{n}{i}"
            for n in ("model.safetensors", "pytorch_model.bin")
            for i in ("", ".index.json")
        ]
        for name in sorted(names, key=lambda name: self.cached(name) is None):
            if path := self.fetch(name):
                if path.suffix == ".json":
                    for shard in set(json.loads(path.read_bytes())["weight_map"].values()):
                        self.fetch(shard)
                return path
        raise ModelError(f"{self.repo} holds no PyTorch weights")

    def _out_of_reach(self, error: Exception) -> UnavailableError:
        return UnavailableError(
            f"{self.repo} could not be downloaded ({describe(error)[:160]}). Check the name and the "
            "connection; for a gated model, accept its licence and run `hf auth login`."
        )
