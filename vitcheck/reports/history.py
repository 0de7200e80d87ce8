"""`--history`: one JSON line for each model of each run."""

from __future__ import annotations

import hashlib
import json
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from vitcheck.files import outputs, storage
from vitcheck.reports import summary
from vitcheck.results import HistoryEntry, Report
from vitcheck.scoring import cards


def entries(report: Report) -> list[HistoryEntry]:
    """One for each model that was checked, or that should have been."""
    infos = {(info.suite, info.name): info for info in report.models}
    found = report.graded or [
        cards.card(model, results, infos.get((suite, model)))
        for (suite, model), results in summary.by(
            report.results, lambda r: (r.suite, r.model)
        ).items()
        if any(result.status != "skip" for result in results)
    ]
    when = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "commit": _git_commit()}
    return [
        HistoryEntry.model_validate(
            dict(card)
            | when
            | {"model": card.checkpoint_of or card.model}
            | {"checkpoint_sha256": sha256(Path(card.checkpoint)) if card.checkpoint else None}
        )
        for card in found
    ]


def sha256(path: Path) -> str | None:
    """Of a file, as `sha256sum` gives it; of a folder, over its files. None if it is gone."""
    with suppress(OSError):
        if path.is_dir():
            parts = (sha256(file) or "" for file in sorted(path.rglob("*")) if file.is_file())
            return hashlib.sha256("".join(parts).encode()).hexdigest()
        return storage.file_digest(path)
    return None


def _git_commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(
            ["git", "rev-parse", "HEAD"], text=True, stderr=subprocess.DEVNULL
        ).strip()
    return None


def append(path: Path, new: Iterable[HistoryEntry]) -> None:
    """On a line of its own, even after a writer that was killed."""
    # A line that was cut short is known by its first key.
    fields = ({"time": entry.time} | entry.model_dump(mode="json") for entry in new)
    lines = "".join(f"{json.dumps(each, separators=(',', ':'))}\n" for each in fields).encode()
    outputs.write(outputs.HISTORY, path, lines, separator=b"\n")


def read(path: Path) -> list[HistoryEntry]:
    """Every whole line. A file that holds something else is refused, so that it is not spoilt."""
    outputs.verify(outputs.HISTORY, path)
    text = path.read_text("utf-8-sig", errors="replace") if outputs.holds_data(path) else ""
    found = []
    for line in text.split("\n"):
        with suppress(ValidationError):
            found.append(HistoryEntry.model_validate_json(line))
    return found
